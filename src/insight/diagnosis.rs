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
/// Holds that have grown by less are put down to the client's own scheduling.
const NOTICEABLE: Duration = Duration::from_millis(1);
/// Without a `long_hold` setting, a hold is too long past a second, ten times the current mean
/// and the longest of the current holds.
const TOO_LONG: (Duration, u32) = (Duration::from_secs(1), 10);
/// How many holders an error names.
const HOLDERS_NAMED: usize = 3;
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
    /// The congestion guard lends fewer than `max_size`, and that is why callers wait.
    Throttled,
    /// Callers wait for a slot of the [`Limit`](crate::Limit) that the pool shares.
    LimitReached,
    /// The system will not start a thread for the pool's calls.
    NoThreads,
    /// The pool is closed.
    Closed,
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
        Self::Throttled,
        Self::LimitReached,
        Self::NoThreads,
        Self::Closed,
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
            Self::Throttled => "throttled",
            Self::LimitReached => "limit_reached",
            Self::NoThreads => "no_threads",
            Self::Closed => "closed",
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
    /// Connections that closed for any reason but shrinking, `invalidate` or the pool's close.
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

/// The recent history that a verdict rests on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Evidence {
    pub(super) recent: Recent,
    pub(super) target_wait: Duration,
    pub(super) current_holds: Holds,
    pub(super) usual_holds: Option<Holds>,
}

/// The lengths of some loans that have ended.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Holds {
    pub(super) lower_quartile: Duration,
    pub(super) median: Duration,
    pub(super) mean: Duration,
    pub(super) longest: Duration,
}

/// The loans that have not ended.
#[derive(Clone, Debug, Default)]
pub(crate) struct Holders {
    /// The few that an error names, the longest first.
    pub(crate) longest: Vec<Holder>,
    /// Half have lasted this long or longer.
    median: Duration,
    shortest: Duration,
}

impl Holders {
    pub(crate) fn new(longest_first: &[Holder]) -> Self {
        let age = |holder: Option<&Holder>| holder.map_or(Duration::ZERO, |holder| holder.held);
        Self {
            longest: longest_first.iter().copied().take(HOLDERS_NAMED).collect(),
            median: age(longest_first.get(longest_first.len().saturating_sub(1) / 2)),
            shortest: age(longest_first.last()),
        }
    }
}

/// What a pool looks like now.
#[derive(Default)]
pub(crate) struct Snapshot {
    pub(crate) status: Status,
    pub(crate) holders: Holders,
    pub(crate) oldest_wait: Duration,
    pub(crate) closed: bool,
    pub(crate) lacks_threads: bool,
    /// Whether its last request for a slot of a shared limit found none.
    pub(crate) at_limit: bool,
    /// How the last connect failed, if it did.
    pub(crate) failure: Option<Failure>,
    /// Whether a connect has run for far longer than usual.
    pub(crate) connects_hang: bool,
    /// Whether a check, a reset or a close has run for far longer than usual.
    pub(crate) pings_hang: bool,
    pub(crate) long_hold: Option<Duration>,
    /// Whether the diagnosis is for an error, which needs a cause even if most callers are served.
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
    /// The median of the current holds, or the age of the newest loan if that is more.
    hold: Duration,
    longest: Option<Holder>,
}

impl Diagnosis {
    pub(super) fn new(evidence: Evidence, snapshot: &Snapshot) -> Self {
        let (Evidence { recent, .. }, status) = (evidence, snapshot.status);
        let overdue = snapshot.oldest_wait > evidence.target_wait;
        let waiting = if overdue { status.waiting as u64 } else { 0 };
        let missed = recent.late + recent.turned_away + waiting;
        let all = recent.loans + status.in_use as u64 + recent.turned_away + waiting;
        // A stall shows in the queue long before it outweighs the checkouts that went well.
        let stalled = snapshot.oldest_wait > evidence.target_wait.saturating_mul(5);
        let callers_are_late = stalled || missed as f64 > LATE_SHARE * all as f64;
        Self {
            verdict: evidence.judge(snapshot, callers_are_late || snapshot.turning_away),
            evidence,
            status,
            callers: (missed, all.max(missed)),
            hold: evidence.current_holds.median.max(snapshot.holders.shortest),
            longest: snapshot.holders.longest.first().copied(),
        }
    }

    /// What is wrong, if anything.
    #[must_use]
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }
}

impl Evidence {
    fn judge(&self, snapshot: &Snapshot, callers_are_late: bool) -> Verdict {
        let (recent, status, holders) = (self.recent, snapshot.status, &snapshot.holders);
        let Holds { mean, longest, .. } = self.current_holds;
        let unusual = TOO_LONG.0.max(mean * TOO_LONG.1).max(longest);
        let too_long = snapshot.long_hold.unwrap_or(unusual);
        let longest = holders.longest.first().map(|holder| holder.held);
        let full = status.in_use >= status.ceiling || recent.fullness() >= FULL;
        // In these two states the next caller would wait, so they count even while none does.
        let has_no_connection = status.idle + status.in_use == 0;
        let all_leaked = status.in_use >= status.max_size && holders.shortest >= too_long;
        let at_risk = callers_are_late || has_no_connection;
        // The limit's last refusal may be out of date, so it counts only while callers wait.
        let needs_slot =
            status.opening == 0 && (callers_are_late || (has_no_connection && status.waiting > 0));
        let is_saturated = all_leaked || (callers_are_late && full);

        match snapshot
            .failure
            .filter(|_| recent.connect_failures > 0 || at_risk)
        {
            _ if snapshot.closed => Verdict::Closed,
            _ if snapshot.lacks_threads => Verdict::NoThreads,
            Some(Failure::ServerFull) => Verdict::ServerFull,
            Some(_) if status.open < status.max_size => Verdict::ServerUnreachable,
            _ if status.stuck > 0 => Verdict::ServerUnreachable,
            _ if needs_slot && snapshot.at_limit => Verdict::LimitReached,
            _ if is_saturated && holders.median >= too_long && !self.holds_have_grown() => {
                Verdict::HeldTooLong
            }
            _ if is_saturated && status.ceiling < status.max_size => Verdict::Throttled,
            _ if is_saturated && (self.holds_have_grown() || self.has_frozen(holders)) => {
                Verdict::ServerSlow
            }
            _ if is_saturated => Verdict::Undersized,
            _ if at_risk && snapshot.connects_hang => Verdict::ServerUnreachable,
            _ if recent.losses >= CHURN.0.max(CHURN.1 * status.open as u64) => Verdict::Churning,
            _ if at_risk && snapshot.pings_hang => Verdict::SlowPings,
            _ if callers_are_late && recent.opening >= recent.pinging => Verdict::SlowConnects,
            _ if callers_are_late => Verdict::SlowPings,
            _ if snapshot.long_hold.is_some() && longest >= snapshot.long_hold => {
                Verdict::HeldTooLong
            }
            _ => Verdict::Healthy,
        }
    }

    /// Whether the loans that ended lately took far longer than usual. The lower quartile must
    /// have grown too, or the cause may only be more slow queries in the mix.
    fn holds_have_grown(&self) -> bool {
        let current = self.current_holds;
        self.usual_holds.is_some_and(|usual| {
            current.lower_quartile > usual.lower_quartile * SLOWDOWN
                && current.median > usual.median * SLOWDOWN
                && current.mean > usual.median + NOTICEABLE
        })
    }

    /// Whether even the newest loan has lasted far longer than any usually does.
    fn has_frozen(&self, holders: &Holders) -> bool {
        (self.usual_holds)
            .is_some_and(|usual| holders.shortest > usual.longest * SLOWDOWN + NOTICEABLE)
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
            Verdict::Healthy if status.size + status.waiting == 0 && all == 0 => f.write_str(
                "healthy: no connection is open, so the server is untested; warm_up would test it",
            ),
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
                self.evidence.usual_holds.unwrap_or_default().median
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
            Verdict::Throttled => write!(
                f,
                "throttled: {late}, and the congestion guard lends {} of {}, as more got no more \
                 done; look at the server",
                status.ceiling, status.max_size
            ),
            Verdict::LimitReached => write!(
                f,
                "limit reached: {late}, as other pools hold the shared limit; \
                 raise it if the server has room"
            ),
            Verdict::NoThreads => f.write_str(
                "no threads: the system will not start one; raise its limit on threads or memory",
            ),
            Verdict::Closed => f.write_str("closed: the pool lends nothing"),
        }
    }
}

#[cfg(test)]
mod tests;
