//! A TCP socket on which every call has a time limit, and the first failure is final.
//!
//! It lies beneath TLS, so a deadline also holds against a record that arrives byte by byte.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::dialogue::Dialogue;

/// A time limit that can be as long as [`Duration::MAX`].
#[derive(Clone, Copy)]
pub(super) struct Deadline {
    start: Instant,
    length: Duration,
}

impl Deadline {
    pub(super) fn after(length: Duration) -> Self {
        let start = Instant::now();
        Self { start, length }
    }

    fn remaining(self) -> io::Result<Duration> {
        match self.length.saturating_sub(self.start.elapsed()) {
            Duration::ZERO => Err(ErrorKind::TimedOut.into()),
            remaining => Ok(remaining),
        }
    }
}

/// Who is using a session, and within what time.
#[derive(Clone, Copy)]
pub(super) enum Mode {
    /// The pool, for a command of its own.
    Pool(Deadline),
    /// The user's `setup`, as part of a connect.
    Setup(Deadline),
    /// The pool, which reads what has already arrived and must not block.
    Drain,
    /// A borrower, whose limit is the silence that `io_timeout` allows.
    Borrower,
}

/// A session's state, which is shared because the `imap` crate gives no access to its stream.
pub(super) type SharedLink = Arc<Mutex<Link>>;

pub(super) struct Link {
    pub(super) dialogue: Dialogue,
    pub(super) mode: Mode,
    /// How long the borrower's `IDLE` is meant to wait.
    pub(super) idle_timeout: Option<Duration>,
    io_timeout: Duration,
    failure: Option<ErrorKind>,
}

impl Link {
    pub(super) fn new(deadline: Deadline, io_timeout: Duration) -> SharedLink {
        Arc::new(Mutex::new(Self {
            dialogue: Dialogue::default(),
            mode: Mode::Pool(deadline),
            idle_timeout: None,
            io_timeout,
            failure: None,
        }))
    }

    /// Whether a read or a write has failed.
    pub(super) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Whether the session can take another command.
    pub(super) fn is_usable(&self) -> bool {
        !self.has_failed() && !self.dialogue.has_ended() && self.dialogue.is_in_sync()
    }

    pub(super) fn require_no_failure(&self) -> io::Result<()> {
        self.failure.map_or(Ok(()), |kind| {
            let message = format!("the IMAP session has failed: {kind}");
            Err(io::Error::new(kind, message))
        })
    }

    fn idle_wait(&self) -> Option<Duration> {
        self.idle_timeout.filter(|_| self.dialogue.is_idling())
    }

    /// How long the next read or write may block.
    fn time_limit(&self) -> io::Result<Duration> {
        self.require_no_failure()?;
        match self.mode {
            Mode::Pool(deadline) | Mode::Setup(deadline) => deadline.remaining(),
            Mode::Drain | Mode::Borrower => Ok(self.idle_wait().unwrap_or(self.io_timeout)),
        }
    }
}

pub(super) struct Socket {
    tcp: TcpStream,
    link: SharedLink,
    /// The timeouts now set on `tcp`, to spare a system call for each read and write.
    read_timeout: Option<Duration>,
    write_timeout: Option<Duration>,
}

impl Socket {
    /// Gives each address a share of the time left, so that a silent one cannot use it all.
    pub(super) fn connect(addresses: &[SocketAddr], link: &SharedLink) -> io::Result<Self> {
        let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
        for (tried, address) in addresses.iter().enumerate() {
            let untried = u32::try_from(addresses.len() - tried).unwrap_or(u32::MAX);
            let share = link.lock().time_limit()? / untried;
            outcome = TcpStream::connect_timeout(address, share);
            if outcome.is_ok() {
                break;
            }
        }
        let tcp = outcome?;
        tcp.set_nodelay(true)?;
        Ok(Self {
            tcp,
            link: Arc::clone(link),
            read_timeout: None,
            write_timeout: None,
        })
    }

    pub(super) fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        let outcome = self.tcp.set_nonblocking(nonblocking);
        outcome.map_err(|error| self.fail(error))
    }

    /// Ends the session because of `error`, unless that is a signal, or the end of a drain or of
    /// an `IDLE`.
    pub(super) fn fail(&self, error: io::Error) -> io::Error {
        let mut link = self.link.lock();
        let harmless = match error.kind() {
            ErrorKind::Interrupted => true,
            ErrorKind::WouldBlock => matches!(link.mode, Mode::Drain) || link.idle_wait().is_some(),
            _ => false,
        };
        if harmless {
            return error;
        }
        let error = match error.kind() {
            ErrorKind::WouldBlock => ErrorKind::TimedOut.into(),
            _ => error,
        };
        link.failure.get_or_insert(error.kind());
        // Frees the server's side now, however long the borrower keeps the session.
        let _ = self.tcp.shutdown(Shutdown::Both);
        error
    }

    fn read_in_time(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let timeout = Some(self.link.lock().time_limit()?);
        if self.read_timeout != timeout {
            self.tcp.set_read_timeout(timeout)?;
            self.read_timeout = timeout;
        }
        self.tcp.read(buf).map_err(|error| match error.kind() {
            // Windows' word for what Unix calls `WouldBlock`.
            ErrorKind::TimedOut if cfg!(windows) => ErrorKind::WouldBlock.into(),
            _ => error,
        })
    }

    fn write_in_time(&mut self, buf: &[u8]) -> io::Result<usize> {
        let timeout = Some(self.link.lock().time_limit()?);
        if self.write_timeout != timeout {
            self.tcp.set_write_timeout(timeout)?;
            self.write_timeout = timeout;
        }
        self.tcp.write(buf)
    }
}

impl Read for Socket {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        self.read_in_time(buf).map_err(|error| self.fail(error))
    }
}

impl Write for Socket {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        self.write_in_time(buf).map_err(|error| self.fail(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
