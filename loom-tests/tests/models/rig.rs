//! A pool on a fake server, and what must hold at the end of every model of it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use loom_tests::model::{Latch, Shared, Task, race, settle, spawn};
use loom_tests::runtime::{Role, role};
use loom_tests::{Builder, Error, Limit, Manager, Pool, Pooled, Release};

pub const FOREVER: Duration = Duration::MAX;
/// How long a waiter may be overtaken.
pub const OVERTAKE: Duration = Duration::from_millis(1);
/// A timeout that ends while a waiter may still be overtaken, and before any other timer.
pub const MOMENT: Duration = Duration::from_micros(100);

pub type Loan = Pooled<Fake>;
pub type Answer = Result<Loan, Error<io::Error>>;

/// What the server has seen.
#[derive(Clone, Default)]
pub struct Server {
    connects: usize,
    pub open: usize,
    pub most_open: usize,
    /// Whether code that may block has run on a thread that must not.
    misplaced: bool,
    /// How many connects it is yet to refuse.
    refusals: usize,
    /// Makes the next call hang before it returns.
    hang: Option<Arc<Latch>>,
}

pub struct Conn {
    /// From 1, in the order of opening.
    pub id: usize,
    pub pings: usize,
    /// What the manager says when it is next returned.
    pub release: Release,
    pub looks_alive: bool,
}

pub struct Fake(Arc<Shared<Server>>);

impl Fake {
    fn call<R>(&self, request: impl FnOnce(&mut Server) -> R) -> R {
        let misplaced = role() != Role::Call;
        let (reply, hang) = self.0.with(|server| {
            server.misplaced |= misplaced;
            (request(server), server.hang.take())
        });
        if let Some(latch) = hang {
            latch.wait();
        }
        reply
    }
}

impl Drop for Fake {
    fn drop(&mut self) {
        let misplaced = role() == Role::Shared;
        self.0.with(|server| server.misplaced |= misplaced);
    }
}

impl Manager for Fake {
    type Connection = Conn;
    type Error = io::Error;

    fn connect(&self, _: Duration) -> Result<Conn, io::Error> {
        self.call(|server| {
            if let Some(left) = server.refusals.checked_sub(1) {
                server.refusals = left;
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            server.connects += 1;
            server.open += 1;
            server.most_open = server.most_open.max(server.open);
            Ok(Conn {
                id: server.connects,
                pings: 0,
                release: Release::Reuse,
                looks_alive: true,
            })
        })
    }

    fn check(&self, conn: &mut Conn, _: Duration) -> Result<(), io::Error> {
        self.call(|_| conn.pings += 1);
        Ok(())
    }

    fn close(&self, _: Conn, _: Duration) {
        self.call(|server| server.open -= 1);
    }

    fn looks_alive(&self, conn: &mut Conn, _: Duration) -> bool {
        conn.looks_alive
    }

    fn on_release(&self, conn: &mut Conn) -> Release {
        std::mem::replace(&mut conn.release, Release::Reuse)
    }
}

pub struct Rig {
    pub pool: Pool<Fake>,
    server: Arc<Shared<Server>>,
}

impl Rig {
    /// A pool of a fixed size, so that the sizer has no say, with no timed upkeep.
    pub fn new(size: usize) -> Self {
        Self::with(size, |builder| builder)
    }

    pub fn with(size: usize, adjust: impl FnOnce(Builder<Fake>) -> Builder<Fake>) -> Self {
        Self::on(Arc::default(), size, adjust)
    }

    /// Two pools on one server, which share a limit of `size`.
    pub fn pair(size: usize) -> (Limit, [Self; 2]) {
        let (limit, server) = (Limit::new(size), Arc::default());
        let rig = |()| Self::on(Arc::clone(&server), size, |pool| pool.limit(&limit));
        let rigs = [(); 2].map(rig);
        (limit, rigs)
    }

    /// A pool of one connection, on a server of its own.
    pub fn under(limit: &Limit) -> Self {
        Self::with(1, |pool| pool.limit(limit))
    }

    fn on(
        server: Arc<Shared<Server>>,
        size: usize,
        adjust: impl FnOnce(Builder<Fake>) -> Builder<Fake>,
    ) -> Self {
        let builder = Pool::builder(Fake(Arc::clone(&server)))
            .min_size(size)
            .max_size(size)
            .congestion_guard(false)
            .acquire_timeout(FOREVER)
            .check_after(FOREVER)
            .keepalive(None)
            .max_lifetime(None);
        let pool = adjust(builder).build().unwrap();
        Self { pool, server }
    }

    pub fn lend<const N: usize>(&self) -> [Loan; N] {
        std::array::from_fn(|_| self.pool.get().unwrap())
    }

    /// Runs `body` on another thread.
    pub fn spawn<T: Send + 'static>(
        &self,
        body: impl FnOnce(&Pool<Fake>) -> T + Send + 'static,
    ) -> Task<T> {
        let pool = self.pool.clone();
        spawn(move || body(&pool))
    }

    /// Calls `get` on another thread.
    pub fn caller(&self) -> Task<Answer> {
        self.spawn(Pool::get)
    }

    /// Runs `body` on another thread until it falls asleep.
    pub fn waiter<T: Send + 'static>(
        &self,
        body: impl FnOnce(&Pool<Fake>) -> T + Send + 'static,
    ) -> Task<T> {
        let waiter = self.spawn(body);
        assert!(!waiter.is_done());
        waiter
    }

    /// Has the server drop a connection that has left the pool.
    pub fn hang_up(&self, _detached: Conn) {
        self.server.with(|server| server.open -= 1);
    }

    pub fn refuse_next_connect(&self) {
        self.server.with(|server| server.refusals = 1);
    }

    pub fn hang_next_call(&self) -> Arc<Latch> {
        let latch = Arc::default();
        let hang = Some(Arc::clone(&latch));
        self.server.with(|server| server.hang = hang);
        latch
    }

    /// Returns `conn` into a reset that hangs.
    pub fn hang_reset(&self, conn: Loan) -> Arc<Latch> {
        let latch = self.hang_next_call();
        release(conn, Release::Reset);
        settle();
        latch
    }

    /// What the server has seen once nothing moves.
    pub fn server(&self) -> Server {
        settle();
        self.server.with(|server| server.clone())
    }

    /// Checks that the pool can still lend `max_size` at once, and leaves nothing when dropped.
    pub fn end(self) {
        let slots = 0..self.pool.status().max_size;
        let answers: Vec<_> = slots.map(|_| self.pool.get()).collect();
        assert!(
            answers
                .into_iter()
                .all(|answer| outcome(answer) == "served")
        );
        self.end_with(drop);
    }

    /// Races `close` with a loan, and checks that it leaves nothing. Returns what the caller got.
    pub fn end_by_closing_on_a_caller(self) -> &'static str {
        let (caller, left) = race(|| {
            let caller = self.spawn(|pool| outcome(pool.get()));
            (caller, self.pool.close(FOREVER))
        });
        assert_eq!((left.size, self.server().open), (0, 0));
        self.end_with(drop);
        caller.finish()
    }

    /// Checks that nothing is left once `dispose` has dropped the pool.
    pub fn end_with(self, dispose: impl FnOnce(Pool<Fake>)) {
        dispose(self.pool);
        settle();
        let server = self.server.with(|server| server.clone());
        assert!(server.open == 0, "a connection was never closed");
        assert!(!server.misplaced, "the manager ran on the wrong thread");
        assert!(Arc::strong_count(&self.server) == 1, "the manager leaked");
    }
}

pub fn release(mut conn: Loan, how: Release) {
    conn.release = how;
}

/// Names an answer, and returns its connection.
pub fn outcome(answer: Answer) -> &'static str {
    match answer {
        Ok(_) => "served",
        Err(Error::Timeout(_)) => "timed out",
        Err(Error::Cancelled) => "cancelled",
        Err(Error::Closed) => "closed",
        Err(Error::Shed(_)) => "shed",
        Err(Error::Connect(_)) => "refused",
        Err(other) => panic!("{other}"),
    }
}
