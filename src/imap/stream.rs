//! The stream that the `imap` crate is given. It shows all traffic to the session's dialogue.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use imap::extensions::idle::SetReadTimeout;
use parking_lot::Mutex;

use super::socket::{Mode, SharedLink, Socket};
use super::tls::TlsStream;

/// The most lines that one drain reads, so that a server that never stops cannot hold a caller.
const MAX_DRAINED_LINES: usize = 1000;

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

/// The crate owns one clone and gives no access to it, so the pool keeps another.
#[derive(Clone)]
pub(super) struct Stream {
    transport: Arc<Mutex<BufReader<Box<dyn Transport>>>>,
    pub(super) link: SharedLink,
}

impl Stream {
    pub(super) fn new(transport: BufReader<Box<dyn Transport>>, link: SharedLink) -> Self {
        let transport = Arc::new(Mutex::new(transport));
        Self { transport, link }
    }

    /// Reads and drops what the server has sent unasked, without waiting for more.
    ///
    /// A peek would not do: a `BYE`, a harmless notice and a TLS session ticket all look alike.
    pub(super) fn drain(&self) -> io::Result<()> {
        self.set_mode(Mode::Drain)?;
        let mut line = [0; 512];
        let end = (0..MAX_DRAINED_LINES).find_map(|_| self.read_line_piece(&mut line).err());
        self.set_mode(Mode::Borrower)?;
        match end {
            Some(error) if error.kind() != ErrorKind::WouldBlock => Err(self.fail(error)),
            _ => Ok(()),
        }
    }

    fn set_mode(&self, mode: Mode) -> io::Result<()> {
        self.link.lock().mode = mode;
        let transport = self.transport.lock();
        (transport.get_ref().socket()).set_nonblocking(matches!(mode, Mode::Drain))
    }

    fn fail(&self, error: io::Error) -> io::Error {
        self.transport.lock().get_ref().socket().fail(error)
    }

    /// Reads one line at most. Given more, the crate would buffer lines that the dialogue counts as
    /// read.
    fn read_line_piece(&self, buf: &mut [u8]) -> io::Result<usize> {
        let mut transport = self.transport.lock();
        let mut lines = transport.fill_buf()?.split_inclusive(|&byte| byte == b'\n');
        let Some(mut line) = lines.next() else {
            let message = "the IMAP server closed the connection";
            return Err(io::Error::new(ErrorKind::UnexpectedEof, message));
        };
        let length = line.read(buf)?;
        transport.consume(length);
        self.link.lock().dialogue.on_read(&buf[..length]);
        Ok(length)
    }

    /// The crate fails a command that worked if it cannot parse a line of the reply. So it is shown
    /// the text of a status in ASCII, and only the last line of a reply to the pool's own command.
    fn read_for_crate(&self, buf: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.read_line_piece(buf)?;
            let link = self.link.lock();
            if !link.dialogue.is_data() {
                let beyond_ascii = buf[..length].iter_mut().filter(|byte| !byte.is_ascii());
                beyond_ascii.for_each(|byte| *byte = b'?');
            }
            if !matches!(link.mode, Mode::Pool(_)) {
                return Ok(length);
            }
            if link.dialogue.has_ended() {
                let message = link.dialogue.last_response().trim_ascii().escape_ascii();
                let message = format!("the IMAP server ended the session: {message}");
                return Err(io::Error::new(ErrorKind::ConnectionAborted, message));
            }
            if !link.dialogue.is_untagged() {
                return Ok(length);
            }
        }
    }

    /// Shows the dialogue what is about to be written.
    fn announce_write(&self, buf: &[u8]) -> io::Result<()> {
        let mut link = self.link.lock();
        link.require_no_failure()?;
        if !link.dialogue.allows_write(buf) {
            let message = "the reply to an earlier IMAP command was not read to its end";
            return Err(io::Error::new(ErrorKind::InvalidData, message));
        }
        link.dialogue.on_write(buf);
        Ok(())
    }
}

impl Read for Stream {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        self.read_for_crate(buf).map_err(|error| self.fail(error))
    }
}

impl Write for Stream {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        self.announce_write(buf).map_err(|error| self.fail(error))?;
        // The crate checks only some arguments for line breaks.
        if self.link.lock().dialogue.hides_command() {
            let message = "an argument holds a line break, which would start another IMAP command";
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        // After a short write the dialogue would be shown the rest again.
        let written = self.transport.lock().get_mut().write_all(buf);
        written
            .map(|()| buf.len())
            .map_err(|error| self.fail(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.link.lock().dialogue.on_flush();
        let flushed = self.transport.lock().get_mut().flush();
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
