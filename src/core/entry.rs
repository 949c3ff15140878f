//! A connection, with what the pool knows about it.

use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::{Clock, Host, Now, Slot};
use crate::config::Config;
use crate::insight::Holder;
use crate::policy::Time;
use crate::sync::Gauge;

/// The most that the rough clock lags: a tick is 1 to 10 ms on Unix, and 16 ms on Windows.
pub(super) const ROUGHNESS: Duration = Duration::from_millis(20);
/// Lifetimes, use limits and keepalives are cut at random by up to this share, so that connections
/// that opened together are not all away at once.
const JITTER: f64 = 0.25;
/// How long a connection stays idle before it gets a reset that was put off.
const RESET_AFTER: Duration = Duration::from_millis(100);
/// How many loans in a row are timed before only a sample is.
const TIMED_IN_A_ROW: u64 = 64;
/// How many of a connection's first loans are timed, however short they are.
const ALWAYS_TIMED: u64 = 4;
/// Timing a shorter loan could cost as much as the loan. While the timed loans are this short on
/// average, only a sample is timed.
const TINY_HOLD: Duration = Duration::from_micros(5);

/// Where in a program a connection was asked for.
pub(crate) type Caller = &'static Location<'static>;

/// Whoever has the box owns the connection. Only its metadata is shared.
pub(crate) struct Entry<H: Host> {
    pub(crate) conn: H::Connection,
    metadata: Arc<Metadata<H>>,
    verified: Verified,
    expires: Time,
    max_loans: u64,
    /// The number of the next loan to time. A timed loan ends under the lock.
    next_timed: u64,
    /// By how much its recent timed loans have outlasted `TINY_HOLD`, less what the shorter ones
    /// fell short of it.
    over_tiny: Duration,
    /// Its count of loans when it was last parked or verified.
    loans_when_idle: u64,
    /// When this loan began, if it is timed.
    timed_from: Option<Time>,
    /// An untimed loan that lasts this many nanoseconds ends under the lock too.
    long_from: u64,
    /// `NEVER` if the core has not seen it since its last loan began.
    idle_since: Time,
    owes_reset: bool,
}

/// The last evidence that a connection is alive.
#[derive(Clone, Copy, Default)]
struct Verified {
    epoch: u64,
    /// From then on it is not lent without a ping, or not at all if its life has ended.
    good_until: Time,
    /// By the rough clock, a time that is surely before `good_until`.
    surely_good_until: Time,
    keepalive_at: Time,
}

/// The part of an entry that the pool can see while it is lent.
///
/// A borrower reaches the pool through it, so borrowers of different connections share no reference
/// count.
#[repr(align(64))]
pub(crate) struct Metadata<H: Host> {
    pub(crate) pool: H::Pool,
    /// Goes up by one when a loan begins and when it ends, so it is odd while lent.
    changes: Gauge<u64>,
    /// By the rough clock.
    lent_since: Gauge<Time>,
    borrower: Gauge<Caller>,
    pub(super) identity: Identity,
}

#[derive(Clone, Copy)]
pub(super) struct Identity {
    pub(super) slot: Slot,
    /// As users see it: from 1, in the order of opening.
    pub(super) number: u64,
    pub(super) opened: Time,
    /// The epoch in which its connect began.
    pub(super) connect_epoch: u64,
}

impl<H: Host> Metadata<H> {
    #[inline]
    pub(super) fn loans_begun(&self) -> u64 {
        self.changes.load().div_ceil(2)
    }

    pub(super) fn loans_ended(&self) -> u64 {
        self.changes.load() / 2
    }

    pub(super) fn holder(&self, now: Now) -> Option<Holder> {
        let is_lent = self.changes.load() % 2 == 1;
        is_lent.then(|| self.holder_for(now.rough - self.lent_since.load()))
    }

    pub(super) fn holder_for(&self, held: Duration) -> Holder {
        Holder {
            connection: self.identity.number,
            location: self.borrower.load(),
            held,
        }
    }
}

/// The length of a loan.
#[derive(Clone, Copy)]
pub(crate) struct Hold {
    /// By the clock that [`Metadata::holder`] uses, so that the two agree.
    pub(super) rough: Duration,
    pub(super) exact: Option<Duration>,
}

impl Hold {
    pub(super) fn length(self) -> Duration {
        self.exact.unwrap_or(self.rough)
    }
}

impl<H: Host> Entry<H> {
    /// It must be [verified](Self::verify) before it is lent.
    pub(super) fn new(
        (conn, pool): (H::Connection, H::Pool),
        identity: Identity,
        config: &Config,
        rng: &mut Rng,
    ) -> Box<Self> {
        let long_from = config.long_hold.map_or(ROUGHNESS, |t| t.min(ROUGHNESS));
        Box::new(Self {
            conn,
            metadata: Arc::new(Metadata {
                pool,
                changes: Gauge::new(0),
                lent_since: Gauge::new(Time::ZERO),
                borrower: Gauge::new(Location::caller()),
                identity,
            }),
            verified: Verified::default(),
            expires: jittered(identity.opened, config.max_lifetime, rng),
            max_loans: config.max_uses.map_or(u64::MAX, |uses| cut(uses, rng)),
            next_timed: 0,
            over_tiny: Duration::ZERO,
            loans_when_idle: 0,
            timed_from: None,
            long_from: (Time::ZERO + long_from).0,
            idle_since: identity.opened,
            owes_reset: false,
        })
    }

    #[inline]
    pub(crate) fn metadata(&self) -> &Arc<Metadata<H>> {
        &self.metadata
    }

    pub(super) fn identity(&self) -> Identity {
        self.metadata.identity
    }

    pub(super) fn slot(&self) -> Slot {
        self.identity().slot
    }

    /// Notes that a call which began in `epoch` has just shown it to be alive and clean.
    pub(super) fn verify(&mut self, epoch: u64, now: Now, config: &Config, rng: &mut Rng) {
        let good_until = self.expires.min(now.exact + config.check_after);
        self.verified = Verified {
            epoch,
            good_until,
            surely_good_until: now.rough + (good_until - now.exact).saturating_sub(ROUGHNESS),
            keepalive_at: jittered(now.exact, config.keepalive, rng),
        };
        self.owes_reset = false;
        self.mark_idle(now.exact, config);
    }

    /// Notes that nobody is using it. Its next loan is timed.
    pub(super) fn mark_idle(&mut self, now: Time, config: &Config) {
        self.idle_since = self.idle_since.min(now);
        self.loans_when_idle = self.metadata.loans_begun();
        self.next_timed = match config.times_loans {
            true => self.loans_when_idle + 1,
            false => self.max_loans,
        };
    }

    /// The epoch in which it was last verified.
    #[inline]
    pub(super) fn epoch(&self) -> u64 {
        self.verified.epoch
    }

    pub(super) fn good_until(&self) -> Time {
        self.verified.good_until
    }

    /// Reads the exact clock only when the rough one cannot tell.
    #[inline]
    pub(super) fn is_fresh(&self, rough: Time, clock: &impl Clock) -> bool {
        rough < self.verified.surely_good_until || clock.exact() < self.verified.good_until
    }

    pub(super) fn is_expired(&self, now: Time) -> bool {
        now >= self.expires
    }

    pub(super) fn is_used_up(&self) -> bool {
        self.metadata.loans_begun() >= self.max_loans
    }

    pub(super) fn idle_since(&self) -> Time {
        self.idle_since
    }

    pub(super) fn owes_reset(&self) -> bool {
        self.owes_reset
    }

    /// When it is due for a close or a ping, if it stays idle.
    pub(super) fn upkeep_at(&self) -> Time {
        let reset_at = match self.owes_reset {
            true => self.idle_since + RESET_AFTER,
            false => Time::NEVER,
        };
        self.expires.min(self.verified.keepalive_at).min(reset_at)
    }

    #[inline]
    pub(super) fn begin_loan(&mut self, caller: Caller, rough: Time, clock: &impl Clock) {
        let metadata = &*self.metadata;
        let changes = metadata.changes.load() + 1;
        metadata.borrower.store(caller);
        metadata.lent_since.store(rough);
        metadata.changes.store(changes);
        self.timed_from = (changes.div_ceil(2) >= self.next_timed).then(|| clock.exact());
        self.idle_since = Time::NEVER;
    }

    /// Whether this loan is neither timed nor long, so that it may end without the lock.
    #[inline]
    pub(super) fn is_routine(&self, rough: Time) -> bool {
        let held = rough.0.saturating_sub(self.metadata.lent_since.load().0);
        self.timed_from.is_none() && held < self.long_from
    }

    /// How long this loan has lasted.
    pub(super) fn hold(&self, now: Now) -> Hold {
        Hold {
            rough: now.rough - self.metadata.lent_since.load(),
            exact: self.timed_from.map(|start| now.exact - start),
        }
    }

    #[inline]
    pub(super) fn end_loan(&mut self, owes_reset: bool) {
        let changes = &self.metadata.changes;
        changes.store(changes.load() + 1);
        self.owes_reset = owes_reset;
    }

    /// Picks the next loan to time, after one has ended under the lock. The longer a connection
    /// stays in use, the smaller the sample, so about a hundred are timed between two sweeps.
    pub(super) fn plan_timing(&mut self, now: Time, rng: &mut Rng) {
        self.idle_since = now;
        if let Some(start) = self.timed_from {
            let loans = self.metadata.loans_begun();
            // One tiny loan among longer ones must not come to stand for those that follow it.
            let total = (self.over_tiny + (now - start)).min(ROUGHNESS);
            let is_tiny = total < TINY_HOLD && loans > ALWAYS_TIMED;
            self.over_tiny = total.saturating_sub(TINY_HOLD);
            let head_start = if is_tiny { 4 * TIMED_IN_A_ROW } else { 0 };
            let skip = match loans - self.loans_when_idle + head_start {
                ..TIMED_IN_A_ROW => 0,
                in_a_row => rng.u64(..in_a_row / 4),
            };
            // The last loan must end under the lock.
            self.next_timed = (loans + 1 + skip).min(self.max_loans);
        }
    }
}

/// The end of a span that starts `now`, less its jitter.
fn jittered(now: Time, span: Option<Duration>, rng: &mut Rng) -> Time {
    let Some(span) = span else { return Time::NEVER };
    now + Duration::from_nanos(cut((Time::ZERO + span).0, rng))
}

/// Never cuts a limit to zero.
fn cut(limit: u64, rng: &mut Rng) -> u64 {
    limit - (limit as f64 * JITTER * rng.f64()) as u64
}
