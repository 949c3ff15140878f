//! Cancel requests, which must reach the borrower that they were meant for and no other.
//!
//! A request travels on a connection of its own, so it can arrive late. The server closes that
//! connection once it has signalled the session. Until then the session is not lent again.

use std::error::Error as _;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use bytes::BytesMut;
use parking_lot::{Condvar, Mutex};
use postgres::tls::{MakeTlsConnect, NoTlsStream};
use postgres::{Config, Error, Socket};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::endpoint::Endpoint;
use super::transport::{LinkError, Transport};
use super::wire::Key;

/// How long a cancel request may take.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Cancels the running query of one loan, like [`postgres::CancelToken`]. After that loan it does
/// nothing.
#[derive(Clone)]
pub struct CancelToken(Token);

#[derive(Clone)]
enum Token {
    Loan(Arc<Canceller>, u64),
    Unpooled(postgres::CancelToken),
}

impl CancelToken {
    pub(super) fn unpooled(token: postgres::CancelToken) -> Self {
        Self(Token::Unpooled(token))
    }

    /// Asks the server to cancel the query that is running, if one is. A pooled connection uses
    /// its manager's TLS connector, and ignores `tls`.
    ///
    /// # Errors
    ///
    /// The request could not be delivered. The server does not say whether it had any effect.
    pub fn cancel_query<T: MakeTlsConnect<Socket>>(&self, tls: T) -> Result<(), Error> {
        match &self.0 {
            Token::Loan(canceller, loan) => {
                (canceller.begin(|state| state.loan == *loan)).map_or(Ok(()), Attempt::deliver)
            }
            Token::Unpooled(token) => token.cancel_query(tls),
        }
    }
}

impl fmt::Debug for CancelToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelToken").finish_non_exhaustive()
    }
}

/// Sends one session's cancel requests, and knows which of them may still arrive.
pub(super) struct Canceller {
    endpoint: Endpoint,
    pub(super) key: OnceLock<Key>,
    state: Mutex<State>,
    attempt_ended: Condvar,
}

#[derive(Default)]
struct State {
    loan: u64,
    /// Whether a request was made since the last [`Canceller::settle`].
    was_used: bool,
    under_way: usize,
    /// A request ended without the server's confirmation, and may arrive at any time.
    is_in_doubt: bool,
}

impl Canceller {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            key: OnceLock::new(),
            state: Mutex::default(),
            attempt_ended: Condvar::new(),
        }
    }

    pub(super) fn token(self: &Arc<Self>) -> CancelToken {
        CancelToken(Token::Loan(self.clone(), self.state.lock().loan))
    }

    /// Disarms the tokens. Returns whether a request was made, which calls for [`Self::settle`].
    pub(super) fn end_loan(&self) -> bool {
        let mut state = self.state.lock();
        state.loan += 1;
        state.was_used
    }

    /// Waits for the requests under way. Returns whether none can reach the session any more.
    pub(super) fn settle(&self, timeout: Duration) -> bool {
        let mut state = self.state.lock();
        (self.attempt_ended).wait_while_for(&mut state, |state| state.under_way > 0, timeout);
        state.was_used = false;
        state.under_way == 0 && !state.is_in_doubt
    }

    /// Sends a request from a thread of its own, unless one is under way.
    pub(super) fn cancel_in_background(self: &Arc<Self>) {
        if let Some(attempt) = self.begin(|state| state.under_way == 0) {
            // If either step fails, the time limit that asked for this closes the socket.
            let thread = thread::Builder::new().name("ebbpool-cancel".into());
            let _ = thread.spawn(|| attempt.deliver());
        }
    }

    fn begin(self: &Arc<Self>, is_wanted: impl FnOnce(&State) -> bool) -> Option<Attempt> {
        let mut state = self.state.lock();
        is_wanted(&state).then(|| {
            state.was_used = true;
            state.under_way += 1;
            Attempt {
                canceller: self.clone(),
                is_confirmed: false,
            }
        })
    }
}

/// A request under way.
struct Attempt {
    canceller: Arc<Canceller>,
    is_confirmed: bool,
}

/// Stops the driver from logging in on the connection that carried a request.
#[derive(Debug, thiserror::Error)]
#[error("the cancel request was delivered")]
struct Delivered;

impl Attempt {
    fn deliver(mut self) -> Result<(), Error> {
        let key = self.canceller.key.get().copied().unwrap_or_default();
        let deadline = Some(Instant::now() + TIMEOUT);
        let ending = (self.canceller.endpoint).dial(Config::new(), deadline, move |transport| {
            Box::pin(async move {
                send(transport, key).await.map_err(LinkError)?;
                Err::<NoTlsStream, _>(Delivered.into())
            })
        });
        match ending {
            Err(error) if error.source().is_some_and(|why| why.is::<Delivered>()) => {
                self.is_confirmed = true;
                Ok(())
            }
            ending => ending.map(drop),
        }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        let mut state = self.canceller.state.lock();
        state.under_way -= 1;
        state.is_in_doubt |= !self.is_confirmed;
        self.canceller.attempt_ended.notify_all();
    }
}

/// Sends the request, and waits until the server closes the connection.
async fn send(mut transport: Transport, key: Key) -> io::Result<()> {
    let mut request = BytesMut::new();
    frontend::cancel_request(key.process_id, key.secret, &mut request);
    transport.io().write_all(&request).await?;
    transport.io().flush().await?;
    match transport.io().read_u8().await {
        // This is also how TLS reports a close that was not announced.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
        Err(error) => Err(error),
        Ok(_) => Err(io::Error::other("the server answered a cancel request")),
    }
}
