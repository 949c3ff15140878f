//! The wire's I/O: what the driver reads and writes in place of its socket.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::{Buf, BytesMut};
use postgres::tls::{ChannelBinding, TlsStream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep_until};
use tokio_util::io::{poll_read_buf, poll_write_buf};

use super::timers::Alarm;
use super::{State, Wire, Work};
use crate::postgres::cancel::Canceller;
use crate::postgres::error::TIMEOUT;
use crate::postgres::transport::Transport;

/// A buffer that has grown beyond this is given back once it is empty.
const LARGEST_IDLE_BUFFER: usize = 256 << 10;

pub(crate) struct Stream {
    wire: Wire,
    link: Link,
}

struct Link {
    /// `None` once the session has failed. Dropping it closes the socket.
    transport: Option<Transport>,
    canceller: Arc<Canceller>,
    sleep: Option<Pin<Box<Sleep>>>,
}

impl Stream {
    pub(crate) fn new(wire: Wire, transport: Transport, canceller: Arc<Canceller>) -> Self {
        let link = Link {
            transport: Some(transport),
            canceller,
            sleep: None,
        };
        Self { wire, link }
    }

    /// Runs `step` once the timers have had their turn. Any error closes the socket.
    fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        step: impl FnOnce(&mut Transport, &mut State, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let (state, link) = (&mut *self.wire.lock(), &mut self.link);
        let result = match (link.run_timers(state, cx), &mut link.transport) {
            (_, None) => Err(io::ErrorKind::NotConnected.into()),
            (Err(error), _) => Err(error),
            (Ok(()), Some(transport)) => ready!(step(transport, state, cx)),
        };
        if result.is_err() {
            link.transport = None;
        }
        Poll::Ready(result)
    }
}

impl Link {
    fn run_timers(&mut self, state: &mut State, cx: &mut Context<'_>) -> io::Result<()> {
        (state.timers).watch_reset(state.protocol.awaits_reset(), Instant::now);
        while let Some(next) = state.timers.next() {
            match state.timers.fire(Instant::now()) {
                Some(Alarm::Deadline) => state.protocol.is_expired = true,
                Some(Alarm::Cancel) if state.protocol.work() == Work::Nothing => {}
                Some(Alarm::Cancel) => self.canceller.cancel_in_background(),
                Some(Alarm::Close) => {
                    return Err(io::Error::new(io::ErrorKind::TimedOut, TIMEOUT));
                }
                Some(Alarm::ResetOverdue) => {}
                Some(Alarm::ResetStalled) => {
                    let why = "timeout waiting for the session's reset";
                    return Err(io::Error::new(io::ErrorKind::TimedOut, why));
                }
                None => {
                    // Setting a timer costs a system call, so one that expires too early is kept.
                    let next = next.into();
                    self.sleep.take_if(|sleep| sleep.deadline() > next);
                    let sleep = (self.sleep).get_or_insert_with(|| Box::pin(sleep_until(next)));
                    if sleep.as_mut().poll(cx).is_pending() {
                        break;
                    }
                    self.sleep = None;
                }
            }
        }
        Ok(())
    }
}

/// Writes all that waits for the server.
fn poll_send(to: &mut Transport, state: &mut State, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
    let protocol = &mut state.protocol;
    while !protocol.to_server.is_empty() {
        if ready!(poll_write_buf(to.io(), cx, &mut protocol.to_server))? == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        shrink(&mut protocol.to_server);
        shrink(&mut protocol.from_driver);
    }
    Poll::Ready(Ok(()))
}

fn shrink(buffer: &mut BytesMut) {
    if buffer.is_empty() && buffer.try_reclaim(LARGEST_IDLE_BUFFER) {
        *buffer = BytesMut::new();
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.get_mut().poll(cx, |transport, state, cx| {
            let protocol = &mut state.protocol;
            // Nothing is read while the driver has bytes to take, which bounds them.
            while protocol.to_driver.is_empty() {
                let room = protocol.from_server.room();
                if ready!(poll_read_buf(transport.io(), cx, room))? == 0 {
                    return Poll::Ready(Ok(()));
                }
                protocol.read()?;
            }
            let length = protocol.to_driver.len().min(buffer.remaining());
            buffer.put_slice(&protocol.to_driver[..length]);
            protocol.to_driver.advance(length);
            shrink(&mut protocol.to_driver);
            Poll::Ready(Ok(()))
        })
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll(cx, |transport, state, cx| {
            ready!(poll_send(transport, state, cx))?;
            let unread = state.protocol.to_driver.len();
            state.protocol.write(bytes);
            if state.protocol.to_driver.len() > unread {
                // The wire has answered, and no socket will wake the driver to read that.
                cx.waker().wake_by_ref();
            }
            Poll::Ready(Ok(bytes.len()))
        })
    }

    /// The driver flushes after every read, so this also sends what a reply has set free.
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if !this.wire.0.is_flushed.load(Relaxed) {
            let has_timer = ready!(this.poll(cx, |transport, state, cx| {
                ready!(poll_send(transport, state, cx))?;
                ready!(transport.io().poll_flush(cx))?;
                Poll::Ready(Ok(state.timers.next().is_some()))
            }))?;
            this.wire.0.is_flushed.store(!has_timer, Relaxed);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll(cx, |transport, state, cx| {
            ready!(poll_send(transport, state, cx))?;
            transport.io().poll_shutdown(cx)
        })
    }
}

impl TlsStream for Stream {
    fn channel_binding(&self) -> ChannelBinding {
        (self.link.transport.as_ref()).map_or_else(ChannelBinding::none, Transport::channel_binding)
    }
}
