//! The protocol's messages, as far as the wire reads and writes them.
//!
//! The wire passes most bytes on as they are, so it looks into them in place.

use bytes::{BufMut, BytesMut};
use postgres_protocol::message::backend::{ERROR_RESPONSE_TAG, READY_FOR_QUERY_TAG};

/// A tag and a length.
pub(super) const HEADER: usize = 5;

/// The tags of the client's messages.
pub(super) mod request {
    pub(crate) const BIND: u8 = b'B';
    pub(crate) const CLOSE: u8 = b'C';
    pub(crate) const COPY_DATA: u8 = b'd';
    pub(crate) const COPY_DONE: u8 = b'c';
    pub(crate) const COPY_FAIL: u8 = b'f';
    pub(crate) const DESCRIBE: u8 = b'D';
    pub(crate) const EXECUTE: u8 = b'E';
    pub(crate) const FLUSH: u8 = b'H';
    pub(crate) const PARSE: u8 = b'P';
    pub(crate) const QUERY: u8 = b'Q';
    pub(crate) const SYNC: u8 = b'S';
    pub(crate) const TERMINATE: u8 = b'X';
}

/// The whole size of the message that `bytes` start with, once its header is there.
pub(super) fn size(bytes: &[u8]) -> Option<usize> {
    let length = u32::from_be_bytes(*bytes.get(1..)?.first_chunk()?);
    Some((length as usize).saturating_add(1))
}

/// The body of the first message, and the messages behind it.
pub(super) fn split_first(bytes: &[u8]) -> (&[u8], &[u8]) {
    let end = size(bytes).map_or(0, |size| size.min(bytes.len()));
    (bytes.get(HEADER..end).unwrap_or_default(), &bytes[end..])
}

/// The string that `bytes` start with, and what follows its terminator.
pub(super) fn split_string(bytes: &[u8]) -> (&[u8], &[u8]) {
    match bytes.iter().position(|&byte| byte == 0) {
        Some(end) => (&bytes[..end], &bytes[end + 1..]),
        None => (bytes, &[]),
    }
}

/// The size of the request that `bytes` start with, if all of it is there. A request is what the
/// driver sends at once: messages up to a Sync, or one that stands alone.
pub(super) fn request_size(bytes: &[u8]) -> Option<usize> {
    use request::{COPY_DATA, QUERY, SYNC, TERMINATE};
    let mut end = 0;
    loop {
        let rest = &bytes[end..];
        end += size(rest).filter(|size| *size <= rest.len())?;
        if matches!(rest[0], SYNC | QUERY | COPY_DATA | TERMINATE) {
            return Some(end);
        }
    }
}

pub(super) fn put(buffer: &mut BytesMut, tag: u8, body: &[&[u8]]) {
    let length = 4 + body.iter().map(|part| part.len()).sum::<usize>();
    buffer.put_u8(tag);
    // The server refuses a message that is too long.
    buffer.put_u32(length.try_into().unwrap_or(u32::MAX));
    body.iter().for_each(|part| buffer.extend_from_slice(part));
}

/// Runs `sql` as the unnamed statement, with no Sync. If it fails, the server skips what follows.
pub(super) fn put_statement(buffer: &mut BytesMut, sql: &str) {
    put(buffer, request::PARSE, &[&[0], sql.as_bytes(), &[0; 3]]);
    put(buffer, request::BIND, &[&[0; 8]]);
    put(buffer, request::EXECUTE, &[&[0; 5]]);
}

/// Ends a reply that the wire gives by itself. The driver does not read the status.
pub(super) fn put_ready(buffer: &mut BytesMut) {
    put(buffer, READY_FOR_QUERY_TAG, &[b"I"]);
}

pub(super) fn put_error(buffer: &mut BytesMut, code: &str, text: &str) {
    let fields = format!("SERROR\0VERROR\0C{code}\0M{text}\0\0");
    put(buffer, ERROR_RESPONSE_TAG, &[fields.as_bytes()]);
}

/// The body of an ErrorResponse.
#[derive(Clone, Copy)]
pub(super) struct ServerError<'a>(pub(super) &'a [u8]);

impl<'a> ServerError<'a> {
    fn field(self, name: u8) -> Option<&'a [u8]> {
        let mut fields = self.0.split(|&byte| byte == 0);
        fields.find_map(|field| field.strip_prefix(&[name]))
    }

    /// Whether the SQLSTATE starts with one of these.
    pub(super) fn is_in(self, classes: &[&str]) -> bool {
        let code = self.field(b'C').unwrap_or_default();
        (classes.iter()).any(|class| code.starts_with(class.as_bytes()))
    }

    /// Whether the server closes the connection after it.
    pub(super) fn is_fatal(self) -> bool {
        // PgBouncer sends only the field that PostgreSQL translates.
        let severity = self.field(b'V').or_else(|| self.field(b'S'));
        matches!(severity, Some(b"FATAL" | b"PANIC"))
    }

    pub(super) fn text(self) -> String {
        String::from_utf8_lossy(self.field(b'M').unwrap_or_default()).into_owned()
    }
}

/// A column of a RowDescription, without where it comes from.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Column {
    name: Box<[u8]>,
    pub(super) type_oid: u32,
    type_modifier: [u8; 4],
}

/// The columns of a RowDescription's body. That of NoData has none.
pub(super) fn columns(body: &[u8]) -> impl Iterator<Item = Column> {
    let mut rest = body.get(2..).unwrap_or_default();
    std::iter::from_fn(move || {
        let (name, after_name) = split_string(rest);
        let (fields, next) = after_name.split_at_checked(18)?;
        rest = next;
        Some(Column {
            name: name.into(),
            type_oid: u32::from_be_bytes(*fields[6..].first_chunk()?),
            type_modifier: *fields[12..].first_chunk()?,
        })
    })
}
