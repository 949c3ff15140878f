//! Errors and other untrusted text, made fit for one line of a log.

use std::error::Error;
use std::fmt::{self, Write};
use std::iter;

/// An error and its sources. It displays them on one line, whatever a server put in them.
pub(crate) struct Chain<'a>(pub(crate) &'a dyn Error);

impl Chain<'_> {
    /// The message of each error, the outermost first. Many errors quote their source, so a message
    /// that is part of an earlier one is left out.
    pub(crate) fn messages(&self) -> Vec<String> {
        #[expect(deprecated, reason = "older drivers implement only `cause`")]
        let errors = iter::successors(Some(self.0), |&error| match error.source() {
            Some(source) => Some(source),
            None => error.cause(),
        });
        let mut messages = Vec::<String>::new();
        for message in errors.map(ToString::to_string) {
            if !messages.iter().any(|earlier| earlier.contains(&message)) {
                messages.push(message);
            }
        }
        messages
    }
}

impl fmt::Display for Chain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        OneLine(&self.messages().join(": ")).fmt(f)
    }
}

/// Displays text with its line breaks and control characters escaped.
pub(crate) struct OneLine<'a>(pub(crate) &'a str);

impl fmt::Display for OneLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            match c.is_control() || matches!(c, '\u{2028}' | '\u{2029}') {
                true => c.escape_debug().fmt(f),
                false => f.write_char(c),
            }
        })
    }
}
