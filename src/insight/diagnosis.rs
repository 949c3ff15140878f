//! A verdict on how a pool has behaved lately.

use std::fmt;
use std::ops::Add;
use std::time::Duration;

use super::{Holder, Status};
use crate::manager::Failure;
use crate::policy::Load;

/// A pool is in trouble once more than this share of callers miss the target wait.
const LATE_SHARE: f64 = 0.05;
/// It is full if, while callers waited, at least this share of what it may lend was lent.
const FULL: f64 = 0.6;
/// The server is slow once holds are this many times the usual.
const SLOWDOWN: u32 = 2;
/// Without a `long_hold` setting, a hold is too long past both a second and ten current holds.
const TOO_LONG: (Duration, u32) = (Duration::from_secs(1), 10);
/// A pool churns once it has lost both ten connections and twice its size.
const CHURN: (u64, u64) = (10, 2);

/// What is wrong with a pool, if anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// Callers get connections within the target wait, however busy the pool is.
    Healthy,
    /// The pool is full, and holds are as long as usual.
    Undersized,
    /// The pool is full, and holds have grown.
    ServerSlow,
    /// Connections are held far longer than usual, or have leaked.
    HeldTooLong,
    /// Callers wait though few connections are lent: the others are in checks or resets.
    SlowPings,
    /// Callers wait though few connections are lent: the others are still opening.
    SlowConnects,
    /// Connects fail or hang.
    ServerUnreachable,
    /// The server refuses more connections.
    ServerFull,
    /// Connections are lost and replaced at a high rate.
    Churning,
}

impl Verdict {
    /// Every verdict.
    pub const ALL: &[Self] = &[
        Self::Healthy,
        Self::Undersized,
        Self::ServerSlow,
        Self::HeldTooLong,
        Self::SlowPings,
        Self::SlowConnects,
        Self::ServerUnreachable,
        Self::ServerFull,
        Self::Churning,
    ];
}

/// The name in snake case, as in metrics.
impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Healthy => "healthy",
            Self::Undersized => "undersized",
            Self::ServerSlow => "server_slow",
            Self::HeldTooLong => "held_too_long",
            Self::SlowPings => "slow_pings",
            Self::SlowConnects => "slow_connects",
            Self::ServerUnreachable => "server_unreachable",
            Self::ServerFull => "server_full",
            Self::Churning => "churning",
        })
    }
}

/// What happened in a stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Recent {
    /// Loans that ended.
    pub(super) loans: u64,
    /// Callers who were served, but after the target wait.
    pub(super) late: u64,
    pub(super) turned_away: u64,
    pub(super) connect_failures: u64,
    /// Connections that closed though nobody meant the pool to be smaller.
    pub(super) losses: u64,
    /// Seconds in which callers waited. The next three are integrals over that time.
    queued: f64,
    occupancy: f64,
    opening: f64,
    pinging: f64,
}

impl Recent {
    pub(super) fn observe(&mut self, span: Duration, load: &Load, lendable: usize) {
        let seconds = span.as_secs_f64();
        self.queued += seconds;
        self.occupancy += seconds * (load.lent as f64 / lendable as f64).min(1.0);
        self.opening += seconds * load.opening as f64;
        // While callers wait, a connection that is idle is in a check.
        self.pinging += seconds * (load.resetting + load.idle) as f64;
    }

    /// The mean share that was lent while callers waited.
    fn fullness(&self) -> f64 {
        self.occupancy / self.queued.max(f64::MIN_POSITIVE)
    }
}

impl Add for Recent {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            loans: self.loans + other.loans,
            late: self.late + other.late,
            turned_away: self.turned_away + other.turned_away,
            connect_failures: self.connect_failures + other.connect_failures,
            losses: self.losses + other.losses,
            queued: self.queued + other.queued,
            occupancy: self.occupancy + other.occupancy,
            opening: self.opening + other.opening,
            pinging: self.pinging + other.pinging,
        }
    }
}

/// What a pool remembers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Evidence {
    pub(super) recent: Recent,
    pub(super) target_wait: Duration,
    pub(super) current_hold: Duration,
    pub(super) usual_hold: Option<Duration>,
}

/// What a pool looks like now.
pub(crate) struct Scene<'a> {
    pub(crate) status: Status,
    pub(crate) holders: &'a [Holder],
    pub(crate) oldest_wait: Duration,
    /// How the last connect failed, if it did.
    pub(crate) failure: Option<Failure>,
    /// Whether a connect has run for suspiciously long.
    pub(crate) hanging: bool,
    pub(crate) long_hold: Option<Duration>,
    /// Whether the diagnosis is for an error, which needs a cause however rare it is.
    pub(crate) turning_away: bool,
}

/// A [`Verdict`] with its evidence, from [`Pool::diagnose`](crate::Pool::diagnose).
///
/// It displays as one line: the verdict, the evidence and what to do.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnosis {
    verdict: Verdict,
    evidence: Evidence,
    status: Status,
    /// Callers who missed the target wait, and all callers.
    callers: (u64, u64),
    /// The current hold time, or the mean age of the loans if that is more.
    hold: Duration,
    longest: Option<Holder>,
}

impl Diagnosis {
    pub(super) fn new(evidence: Evidence, scene: &Scene<'_>) -> Self {
        let Evidence { recent, .. } = evidence;
        let Scene {
            status, holders, ..
        } = *scene;
        let overdue = scene.oldest_wait > evidence.target_wait;
        let waiting = if overdue { status.waiting as u64 } else { 0 };
        let missed = recent.late + recent.turned_away + waiting;
        let all = recent.loans + holders.len() as u64 + recent.turned_away + waiting;
        let ages: Duration = holders.iter().map(|holder| holder.held).sum();
        let mean_age = ages.div_f64(holders.len().max(1) as f64);
        let mut diagnosis = Self {
            verdict: Verdict::Healthy,
            evidence,
            status,
            callers: (missed, all.max(missed)),
            hold: evidence.current_hold.max(mean_age),
            longest: holders.iter().copied().max_by_key(|holder| holder.held),
        };
        // A stall shows in the queue long before it outweighs the checkouts that went well.
        let stalled = scene.oldest_wait > evidence.target_wait.saturating_mul(5);
        let suffering = stalled || missed as f64 > LATE_SHARE * all as f64;
        diagnosis.verdict = diagnosis.judge(scene, suffering || scene.turning_away);
        diagnosis
    }

    fn judge(&self, scene: &Scene<'_>, suffering: bool) -> Verdict {
        let (Evidence { recent, .. }, status) = (self.evidence, self.status);
        let unusual = TOO_LONG.0.max(self.evidence.current_hold * TOO_LONG.1);
        let too_long = scene.long_hold.unwrap_or(unusual);
        let long_held = scene.holders.iter().filter(|h| h.held >= too_long).count();
        let full = status.in_use >= status.ceiling || recent.fullness() >= FULL;
        let grown = |usual| self.hold > usual * SLOWDOWN + Duration::from_millis(1);

        match scene
            .failure
            .filter(|_| recent.connect_failures > 0 || suffering)
        {
            Some(Failure::ServerFull) => return Verdict::ServerFull,
            Some(_) if status.open < status.max_size => return Verdict::ServerUnreachable,
            _ => {}
        }
        if suffering && full {
            if long_held > 0 && long_held * 2 >= status.in_use {
                Verdict::HeldTooLong
            } else if status.ceiling < status.max_size / 2
                || self.evidence.usual_hold.is_some_and(grown)
            {
                Verdict::ServerSlow
            } else {
                Verdict::Undersized
            }
        } else if suffering && (scene.hanging || status.stuck > 0) {
            Verdict::ServerUnreachable
        } else if recent.losses >= CHURN.0.max(CHURN.1 * status.open as u64) {
            Verdict::Churning
        } else if suffering && recent.opening >= recent.pinging {
            Verdict::SlowConnects
        } else if suffering {
            Verdict::SlowPings
        } else if long_held > 0 && scene.long_hold.is_some() {
            Verdict::HeldTooLong
        } else {
            Verdict::Healthy
        }
    }

    /// What is wrong, if anything.
    #[must_use]
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { status, hold, .. } = self;
        let Evidence {
            recent,
            target_wait,
            ..
        } = self.evidence;
        let (missed, all) = self.callers;
        let late = format!("{missed} of {all} callers missed the {target_wait:.0?} target wait");
        let lent = format!("{:.0}% lent", recent.fullness() * 100.0);
        let failures = recent.connect_failures;
        match self.verdict {
            Verdict::Healthy => write!(f, "healthy: {late}; nothing to do"),
            Verdict::Undersized => write!(
                f,
                "undersized: {late}, with the pool full and holds of {hold:.1?}; \
                 raise max_size above {} if the server has room",
                status.max_size
            ),
            Verdict::ServerSlow => write!(
                f,
                "server slow: {late}, and holds are {hold:.1?} against a usual {:.1?}; \
                 look at the server, as a larger pool would not help",
                self.evidence.usual_hold.unwrap_or_default()
            ),
            Verdict::HeldTooLong => {
                f.write_str("held too long: ")?;
                self.longest.map_or(Ok(()), |longest| longest.fmt(f))?;
                f.write_str("; look there for a leak, slow work or a query that hangs")
            }
            Verdict::SlowPings => write!(
                f,
                "slow pings: {late}, with only {lent} and the rest in checks or resets; \
                 look at the link to the server and at max_workers"
            ),
            Verdict::SlowConnects => write!(
                f,
                "slow connects: {late}, with only {lent} and more opening; \
                 raise min_size and call warm_up"
            ),
            Verdict::ServerUnreachable => write!(
                f,
                "server unreachable: {failures} connects failed and {} are under way; \
                 check the server, the network and the credentials",
                status.opening
            ),
            Verdict::ServerFull => write!(
                f,
                "server full: it refused {failures} connects with {} open here; \
                 lower max_size or raise the server's limit",
                status.open
            ),
            Verdict::Churning => write!(
                f,
                "churning: {} connections lost in {} loans; see the closes by reason in stats()",
                recent.losses, recent.loans
            ),
        }
    }
}

#[cfg(test)]
mod tests;
