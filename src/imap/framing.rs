//! Finds where a command or a response ends, and reads its words.
//!
//! A line that ends in `{n}` announces a literal: `n` bytes of any content, after which the same
//! command or response goes on (RFC 9051, 4.3).

/// How much memory a long message may leave allocated.
const KEPT_CAPACITY: usize = 1024;

const STATUSES: [&str; 5] = ["OK", "NO", "BAD", "BYE", "PREAUTH"];

/// The newest message in one direction of a session.
#[derive(Default)]
pub(super) struct Frame {
    /// The message so far, without the contents of its literals.
    text: Vec<u8>,
    /// The bytes of a literal that are still to come.
    literal_left: usize,
    complete: bool,
}

impl Frame {
    /// Takes bytes from the client, with no line break but at their end.
    pub(super) fn push_command(&mut self, piece: &[u8]) {
        self.push(piece, |_| true);
    }

    /// Takes bytes from the server, with no line break but at their end.
    ///
    /// Only data has literals. A status ends in free text, which can itself end in `{n}`.
    pub(super) fn push_response(&mut self, piece: &[u8]) {
        self.push(piece, is_data);
    }

    fn push(&mut self, piece: &[u8], allows_literals: impl Fn(&[u8]) -> bool) {
        if self.complete {
            self.clear();
        }
        let (literal, rest) = piece.split_at(self.literal_left.min(piece.len()));
        self.literal_left -= literal.len();
        self.text.extend(rest);
        if rest.ends_with(b"\n") {
            match announced_length(&self.text).filter(|_| allows_literals(&self.text)) {
                Some(length) => self.literal_left = length,
                None => self.complete = true,
            }
        }
    }

    pub(super) fn clear(&mut self) {
        self.text.clear();
        self.text.shrink_to(KEPT_CAPACITY);
        self.literal_left = 0;
        self.complete = false;
    }

    pub(super) fn text(&self) -> &[u8] {
        &self.text
    }

    pub(super) fn is_complete(&self) -> bool {
        self.complete
    }

    /// Whether a message has begun and not ended.
    pub(super) fn is_partial(&self) -> bool {
        !self.complete && !self.text.is_empty()
    }
}

/// Whether a response is untagged, and no status.
pub(super) fn is_data(text: &[u8]) -> bool {
    text.starts_with(b"*") && !STATUSES.iter().any(|word| has_status(text, "*", word))
}

/// The `n` of a closing `{n}`, or of `{n+}`, which needs no continuation request (RFC 7888).
fn announced_length(text: &[u8]) -> Option<usize> {
    let text = text.strip_suffix(b"}\r\n")?;
    let text = text.strip_suffix(b"+").unwrap_or(text);
    let brace = text.iter().rposition(|byte| !byte.is_ascii_digit())?;
    let digits = text[brace..].strip_prefix(b"{")?;
    std::str::from_utf8(digits).ok()?.parse().ok()
}

/// Splits at white space, and drops the brackets around lists and response codes.
pub(super) fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| byte.is_ascii_whitespace() || b"()[]".contains(byte))
        .filter(|word| !word.is_empty())
}

/// Which of `names` this word is. IMAP's keywords ignore case.
pub(super) fn one_of(names: &[&'static str], word: &[u8]) -> Option<&'static str> {
    (names.iter().copied()).find(|name| word.eq_ignore_ascii_case(name.as_bytes()))
}

/// Whether a response starts with this tag and word, such as `*` and `OK`.
pub(super) fn has_status(text: &[u8], tag: impl AsRef<[u8]>, status: &'static str) -> bool {
    let mut words = words(text);
    words.next() == Some(tag.as_ref()) && words.next().is_some_and(|word| is(word, status))
}

/// The words between the brackets that follow a status, such as `CLOSED` in `* OK [CLOSED] Done`.
pub(super) fn response_code(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut parts = text.split(|byte| b"[]".contains(byte));
    let follows_status = parts.next().is_some_and(|start| {
        let mut after_tag = words(start).skip(1);
        let status = after_tag.next().and_then(|word| one_of(&STATUSES, word));
        status.is_some() && after_tag.next().is_none()
    });
    words(parts.next().filter(|_| follows_status).unwrap_or_default())
}

pub(super) fn is(word: &[u8], name: &str) -> bool {
    word.eq_ignore_ascii_case(name.as_bytes())
}
