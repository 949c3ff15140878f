//! What a server says that it can do.
//!
//! The `imap` crate's own list heeds letter case, and its parser refuses stray spaces and a list
//! without `IMAP4rev1`.

use super::framing::{has_status, is, response_code, words};

/// The newest list from the server. It is empty if the server has given none.
#[derive(Default)]
pub(super) struct Capabilities(Vec<u8>);

impl Capabilities {
    /// Keeps the list in this response, if it has one.
    pub(super) fn note(&mut self, response: &[u8]) {
        let mut code = response_code(response);
        if has_status(response, "*", "CAPABILITY") {
            self.0 = Vec::from_iter(words(response).skip(2)).join(&b' ');
        } else if code.next().is_some_and(|word| is(word, "CAPABILITY")) {
            self.0 = Vec::from_iter(code).join(&b' ');
        }
    }

    pub(super) fn has(&self, name: &str) -> bool {
        words(&self.0).any(|word| is(word, name))
    }
}
