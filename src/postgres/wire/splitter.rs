//! Cuts the server's bytes into messages, in bounded memory.

use std::io;

use bytes::{Buf, BytesMut};
use postgres_protocol::message::backend::DATA_ROW_TAG;

use super::message::{self, HEADER};

/// The most of one message that is kept. Every message whose whole body the wire needs is shorter.
pub(super) const LONGEST_HEAD: usize = 512 << 10;

/// The least room that a read is given.
const READ_SIZE: usize = 16 << 10;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Piece<'a> {
    /// A message from its tag on: all of it, or its first [`LONGEST_HEAD`] bytes.
    Head(&'a [u8]),
    /// More of the last message or, after a row, the whole rows that follow it.
    Tail(&'a [u8]),
}

#[derive(Default)]
pub(super) struct Splitter {
    buffer: BytesMut,
    /// The length of the last piece, which is still at the start of the buffer.
    taken: usize,
    /// What is yet to come of the last message.
    tail: usize,
    is_after_row: bool,
}

impl Splitter {
    /// Where the next bytes from the server go.
    pub(super) fn room(&mut self) -> &mut BytesMut {
        self.drop_taken();
        self.buffer.reserve(READ_SIZE);
        &mut self.buffer
    }

    pub(super) fn is_mid_message(&self) -> bool {
        self.tail > 0
    }

    pub(super) fn next(&mut self) -> io::Result<Option<Piece<'_>>> {
        self.drop_taken();
        if self.is_mid_message() {
            self.taken = self.tail.min(self.buffer.len());
            self.tail -= self.taken;
            return Ok((self.taken > 0).then(|| Piece::Tail(&self.buffer[..self.taken])));
        }
        if std::mem::take(&mut self.is_after_row) {
            self.taken = whole_rows(&self.buffer);
            return Ok(Some(Piece::Tail(&self.buffer[..self.taken])));
        }
        let Some(size) = message::size(&self.buffer) else {
            return Ok(None);
        };
        if size < HEADER {
            let why = "the server sent a message with an impossible length";
            return Err(io::Error::new(io::ErrorKind::InvalidData, why));
        }
        let Some(head) = self.buffer.get(..size.min(LONGEST_HEAD)) else {
            return Ok(None);
        };
        (self.taken, self.tail) = (head.len(), size - head.len());
        self.is_after_row = head[0] == DATA_ROW_TAG && self.tail == 0;
        Ok(Some(Piece::Head(head)))
    }

    fn drop_taken(&mut self) {
        self.buffer.advance(std::mem::take(&mut self.taken));
    }
}

/// The length of the whole rows that `bytes` start with.
fn whole_rows(bytes: &[u8]) -> usize {
    let mut rest = bytes;
    while let (Some(&DATA_ROW_TAG), Some(size @ HEADER..)) = (rest.first(), message::size(rest)) {
        let Some(next) = rest.get(size..) else { break };
        rest = next;
    }
    bytes.len() - rest.len()
}
