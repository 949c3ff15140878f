//! The two pools behind one face.

use std::error::Error;
use std::ops::DerefMut;
use std::time::Duration;

use ebbpool::imap::{Connection, ImapManager};
use ebbpool::{Call, Limit, Manager, Observer, Pool, Release};

use super::report;
use crate::eventually;
use crate::faults::protocol::{Event, Span, now};
use crate::faults::{
    ACQUIRE_TIMEOUT, CHECK_TIMEOUT, CONNECT_TIMEOUT, Contender, LARGEST_SIZE, MAX_SIZE,
};

pub(super) trait Lender: Send + Sync + 'static {
    type Connection;

    fn lend(
        &self,
        borrower: u64,
    ) -> Result<impl DerefMut<Target = Self::Connection>, Box<dyn Error>>;

    fn open(&self) -> usize;

    /// Resizes or invalidates a pool, or resizes the limit.
    fn disturb(&self, rng: &mut fastrand::Rng);

    /// Returns once every connection is closed.
    fn empty(&self);
}

/// One pool, or several under a limit.
pub(super) struct Ebbpools<M: Manager> {
    pools: Vec<Pool<M>>,
    limit: Option<Limit>,
}

pub(super) fn build_ebbpool<M: Manager>(
    manager: impl Fn() -> M,
    contender: Contender,
) -> Ebbpools<M> {
    let limit = matches!(contender, Contender::Sharing { .. }).then(|| Limit::new(MAX_SIZE));
    let build = |_| {
        let mut builder = Pool::builder(manager())
            .max_size(MAX_SIZE)
            .acquire_timeout(ACQUIRE_TIMEOUT)
            .check_timeout(CHECK_TIMEOUT)
            .connect_timeout(CONNECT_TIMEOUT)
            .observer(Reporter);
        if contender == Contender::Strict {
            builder = builder.max_abandoned(0);
        }
        if let Some(limit) = &limit {
            builder = builder.limit(limit);
        }
        builder.build().unwrap()
    };
    let pools = (0..contender.pools()).map(build).collect();
    Ebbpools { pools, limit }
}

struct Reporter;

impl Observer for Reporter {
    fn on_open(&self, _: &str, _: u64, took: Duration) {
        let until = now();
        report(Event::Login(Span {
            from: until - took,
            until,
        }));
    }

    fn on_abandon(&self, _: &str, call: Call) {
        report(Event::Abandoned);
        if call == Call::Connect {
            let until = now();
            let from = until - CONNECT_TIMEOUT;
            report(Event::OverdueLogin(Span { from, until }));
        }
    }
}

impl<M: Manager> Lender for Ebbpools<M> {
    type Connection = M::Connection;

    fn lend(&self, borrower: u64) -> Result<impl DerefMut<Target = M::Connection>, Box<dyn Error>> {
        Ok(self.pools[borrower as usize % self.pools.len()].get()?)
    }

    fn open(&self) -> usize {
        self.pools.iter().map(|pool| pool.status().open).sum()
    }

    fn disturb(&self, rng: &mut fastrand::Rng) {
        let pool = rng.choice(&self.pools).unwrap();
        match (rng.u8(..4), &self.limit) {
            (0, _) => pool.invalidate(),
            (1, Some(limit)) => limit.resize(rng.usize(1..=MAX_SIZE)).unwrap(),
            _ => {
                let max = rng.usize(1..=LARGEST_SIZE);
                pool.resize(rng.usize(..=max), max).unwrap();
            }
        }
    }

    fn empty(&self) {
        for pool in &self.pools {
            pool.invalidate();
            eventually("the pool is empty", || {
                let status = pool.status();
                status.size + status.abandoned == 0
            });
        }
        if let Some(limit) = &self.limit {
            eventually("the limit has every slot back", || {
                let status = limit.status();
                status.size + status.abandoned == 0
            });
        }
    }
}

pub(super) fn build_r2d2<M: r2d2::ManageConnection>(manager: M) -> r2d2::Pool<M> {
    r2d2::Pool::builder()
        .max_size(MAX_SIZE as u32)
        .connection_timeout(ACQUIRE_TIMEOUT)
        .build_unchecked(manager)
}

impl<M: r2d2::ManageConnection> Lender for r2d2::Pool<M> {
    type Connection = M::Connection;

    fn lend(&self, _: u64) -> Result<impl DerefMut<Target = M::Connection>, Box<dyn Error>> {
        Ok(self.get()?)
    }

    fn open(&self) -> usize {
        self.state().connections as usize
    }

    fn disturb(&self, _: &mut fastrand::Rng) {
        unreachable!("r2d2 can neither resize nor invalidate");
    }

    fn empty(&self) {
        unreachable!("r2d2 cannot invalidate");
    }
}

/// IMAP for r2d2, which has no manager of its own: it pings with NOOP, and gets ebbpool's socket
/// timeouts and its test for a broken session.
pub(super) struct NoopManager(pub(super) ImapManager);

impl r2d2::ManageConnection for NoopManager {
    type Connection = Connection;
    type Error = ebbpool::imap::Error;

    fn connect(&self) -> Result<Connection, Self::Error> {
        self.0.connect(CONNECT_TIMEOUT)
    }

    fn is_valid(&self, conn: &mut Connection) -> Result<(), Self::Error> {
        conn.noop().map_err(ebbpool::imap::Error::Check)
    }

    fn has_broken(&self, conn: &mut Connection) -> bool {
        matches!(self.0.on_release(conn), Release::Broken | Release::Retire)
    }
}
