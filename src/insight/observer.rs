//! What a pool tells its observers.

use std::error::Error;
use std::fmt;
use std::panic::Location;
use std::time::Duration;

use crate::manager::Failure;
use crate::policy::Decision;

/// Receives a pool's connection events and sizing decisions. Add one with
/// [`Builder::observer`](crate::Builder::observer).
///
/// A pool's events arrive in order, one at a time, on a worker and under no lock, shortly after
/// they happen. An observer must not block: once 4,096 events wait, later ones are dropped. One
/// that panics does no harm.
///
/// `pool` is the pool's name. Connections are numbered from 1 in each pool.
///
/// ```
/// use ebbpool::{Decision, Observer};
///
/// struct PrintDecisions;
///
/// impl Observer for PrintDecisions {
///     fn on_decision(&self, pool: &str, decision: &Decision) {
///         eprintln!("{pool}: {decision}");
///     }
/// }
/// ```
#[expect(unused_variables, reason = "the names document the parameters")]
pub trait Observer: Send + Sync + 'static {
    /// A connection opened.
    fn on_open(&self, pool: &str, connection: u64, took: Duration) {}

    /// A connect failed or panicked.
    fn on_connect_error(&self, pool: &str, error: &(dyn Error + 'static), kind: Failure) {}

    /// A check or a reset failed or panicked.
    fn on_check_error(&self, pool: &str, connection: u64, error: &(dyn Error + 'static)) {}

    /// A connection left the pool. Its close may still be under way.
    fn on_close(&self, pool: &str, connection: u64, reason: CloseReason, age: Duration) {}

    /// A call overran its timeout.
    fn on_abandon(&self, pool: &str, call: Call) {}

    /// The target size or the congestion guard's ceiling moved.
    fn on_decision(&self, pool: &str, decision: &Decision) {}

    /// A loan passed the [`long_hold`](crate::Builder::long_hold) threshold.
    fn on_long_hold(&self, pool: &str, holder: &Holder) {}

    /// Such a loan ended.
    fn on_long_hold_end(&self, pool: &str, holder: &Holder) {}
}

/// A method of [`Manager`](crate::Manager) that runs on a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Call {
    /// [`Manager::connect`](crate::Manager::connect)
    Connect,
    /// [`Manager::check`](crate::Manager::check)
    Check,
    /// [`Manager::reset`](crate::Manager::reset)
    Reset,
    /// [`Manager::close`](crate::Manager::close)
    Close,
}

/// Why a connection left its pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CloseReason {
    /// The pool shrank, by itself or through `resize`.
    Drained,
    /// It reached `max_lifetime`.
    MaxLifetime,
    /// It reached `max_uses`.
    MaxUses,
    /// The manager answered [`Release::Broken`](crate::Release::Broken), or found that it no
    /// longer [`looks_alive`](crate::Manager::looks_alive).
    Broken,
    /// The manager answered [`Release::Retire`](crate::Release::Retire), or a check or a reset
    /// failed with an error that [`is_isolated`](crate::Manager::is_isolated).
    Retired,
    /// A check or a reset failed or panicked.
    CheckFailed,
    /// A check or a reset overran its timeout, and came back later.
    Abandoned,
    /// Its borrower panicked, or the manager did in `on_release`.
    Panicked,
    /// [`Pooled::discard`](crate::Pooled::discard)
    Discarded,
    /// [`Pooled::detach`](crate::Pooled::detach)
    Detached,
    /// [`Pool::invalidate`](crate::Pool::invalidate)
    Invalidated,
    /// The pool was closed or dropped.
    PoolClosed,
}

impl CloseReason {
    /// Every reason.
    pub const ALL: &[Self] = &[
        Self::Drained,
        Self::MaxLifetime,
        Self::MaxUses,
        Self::Broken,
        Self::Retired,
        Self::CheckFailed,
        Self::Abandoned,
        Self::Panicked,
        Self::Discarded,
        Self::Detached,
        Self::Invalidated,
        Self::PoolClosed,
    ];
}

/// The name in snake case, as in logs and metrics.
impl fmt::Display for CloseReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Drained => "drained",
            Self::MaxLifetime => "max_lifetime",
            Self::MaxUses => "max_uses",
            Self::Broken => "broken",
            Self::Retired => "retired",
            Self::CheckFailed => "check_failed",
            Self::Abandoned => "abandoned",
            Self::Panicked => "panicked",
            Self::Discarded => "discarded",
            Self::Detached => "detached",
            Self::Invalidated => "invalidated",
            Self::PoolClosed => "pool_closed",
        })
    }
}

/// Who holds a connection, and for how long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The connection's number in its pool.
    pub connection: u64,
    /// Where it was borrowed. Mark a wrapper of `get` with `#[track_caller]` to see past it.
    pub location: &'static Location<'static>,
    /// How long it has been held, to within a few milliseconds.
    pub held: Duration,
}

/// Such as `2.5s at src/jobs.rs:40:18`.
impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1?} at {}", self.held, self.location)
    }
}
