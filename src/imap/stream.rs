//! The stream that the `imap` crate is given. It shows all traffic to the session's dialogue.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::time::Duration;

use imap::extensions::idle::SetReadTimeout;

use super::socket::{SharedLink, Socket};
use super::tls::TlsStream;

/// A socket, with or without TLS.
pub(super) trait Transport: Read + Write + Send {
    fn socket(&self) -> &Socket;
}

impl Transport for Socket {
    fn socket(&self) -> &Socket {
        self
    }
}

impl Transport for TlsStream {
    fn socket(&self) -> &Socket {
        &self.sock
    }
}

pub(super) struct Stream {
    transport: BufReader<Box<dyn Transport>>,
    link: SharedLink,
}

impl Stream {
    pub(super) fn new(transport: BufReader<Box<dyn Transport>>, link: SharedLink) -> Self {
        Self { transport, link }
    }

    fn fail(&self, error: io::Error) -> io::Error {
        self.transport.get_ref().socket().fail(error)
    }

    /// Hands over one line at most. The crate reads whole lines, so it then buffers nothing that
    /// the dialogue takes as read.
    fn read_line_piece(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let available = self.transport.fill_buf()?;
        let mut lines = available.split_inclusive(|&byte| byte == b'\n');
        let Some(mut line) = lines.next() else {
            let message = "the IMAP server closed the connection";
            return Err(io::Error::new(ErrorKind::UnexpectedEof, message));
        };
        let length = line.read(buf)?;
        self.transport.consume(length);
        let mut link = self.link.lock();
        link.dialogue.on_read(&buf[..length]);
        if link.logging_in {
            let beyond_ascii = buf[..length].iter_mut().filter(|byte| !byte.is_ascii());
            beyond_ascii.for_each(|byte| *byte = b'?');
        }
        Ok(length)
    }

    fn write_in_turn(&mut self, buf: &[u8]) -> io::Result<usize> {
        let mut link = self.link.lock();
        link.require_intact()?;
        if link.dialogue.is_waiting() {
            let message = "the reply to an earlier IMAP command was not read to its end";
            return Err(io::Error::new(ErrorKind::InvalidData, message));
        }
        link.dialogue.on_write(buf);
        drop(link);
        self.transport.get_mut().write(buf)
    }
}

impl Read for Stream {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        self.read_line_piece(buf).map_err(|error| self.fail(error))
    }
}

impl Write for Stream {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        self.write_in_turn(buf).map_err(|error| self.fail(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.link.lock().dialogue.on_flush();
        let flushed = self.transport.get_mut().flush();
        flushed.map_err(|error| self.fail(error))
    }
}

/// The crate calls this only around an `IDLE`, and passes `None` afterwards. Neither call lifts
/// the limit on a reply that the server owes.
impl SetReadTimeout for Stream {
    fn set_read_timeout(&mut self, timeout: Option<Duration>) -> imap::Result<()> {
        if timeout == Some(Duration::ZERO) {
            let message = "the timeout of an IDLE must be above zero";
            return Err(io::Error::new(ErrorKind::InvalidInput, message).into());
        }
        self.link.lock().idle_timeout = timeout;
        Ok(())
    }
}
