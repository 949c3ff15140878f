//! Calls into the manager: those that wait for a worker, those under way, and their timeouts.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::time::Duration;

use super::{Entry, Host, Slot};
use crate::config::Config;
use crate::insight::Call;
use crate::policy::{Time, Usual};

/// The most workers for calls that no caller waits for, those that have stalled aside.
const BACKGROUND_WORKERS: usize = 4;
/// The least time before a connect is slow, or any call has stalled.
const STALL: Duration = Duration::from_secs(1);
/// The least time before any other call is slow.
const SLOW: Duration = Duration::from_millis(50);

/// How long a call has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// It has taken no longer than usual.
    OnTime,
    /// Another call is started for its waiter, so one silent connection holds up nobody.
    Slow,
    /// It no longer counts towards [`BACKGROUND_WORKERS`] either.
    Stalled,
    /// It overran its timeout, and is abandoned.
    Overdue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Priority {
    /// A caller waits for it, or it is the reset after a release.
    Urgent,
    Background,
}

/// A call that a worker has been given.
#[derive(Clone, Copy, Debug)]
pub(super) struct Running {
    pub(super) kind: Kind,
    pub(super) priority: Priority,
    pub(super) started: Time,
    /// The epoch in which it started.
    pub(super) epoch: u64,
    /// Whether it is one of the checks that another connection's death has just caused.
    pub(super) follows_death: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Connect,
    /// The ping of an idle connection. It is a reset if that was put off.
    Check(Call),
    /// The reset after a release.
    Reset,
    Close,
}

impl Kind {
    pub(super) fn call(self) -> Call {
        match self {
            Self::Connect => Call::Connect,
            Self::Check(call) => call,
            Self::Reset => Call::Reset,
            Self::Close => Call::Close,
        }
    }
}

#[derive(Clone, Copy)]
struct Tracked {
    running: Running,
    stage: Stage,
    /// When it reaches its next stage.
    deadline: Time,
}

/// How many calls are under way and not overdue.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub(super) on_time: usize,
    pub(super) slow: usize,
    pub(super) stalled: usize,
}

impl Tally {
    pub(super) fn all(self) -> usize {
        self.on_time + self.slow + self.stalled
    }
}

pub(super) struct Calls<H: Host> {
    queued_checks: VecDeque<Box<Entry<H>>>,
    queued_resets: VecDeque<Box<Entry<H>>>,
    queued_closes: VecDeque<(Slot, H::Connection)>,
    running: BTreeMap<Slot, Tracked>,
    deadlines: BTreeSet<(Time, Slot)>,
    /// By kind, in the order of [`Kind`], and then those in the background.
    tallies: [Tally; 5],
    usual_connect: Usual,
    usual_check: Usual,
    /// Whether a check has failed or become slow since one last passed.
    checks_are_failing: bool,
    max_workers: usize,
    connect_timeout: Duration,
    check_timeout: Duration,
}

const BACKGROUND: usize = 4;

fn index(kind: Kind) -> usize {
    match kind {
        Kind::Connect => 0,
        Kind::Check(_) => 1,
        Kind::Reset => 2,
        Kind::Close => 3,
    }
}

/// Calls that wait for a worker.
impl<H: Host> Calls<H> {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            queued_checks: VecDeque::new(),
            queued_resets: VecDeque::new(),
            queued_closes: VecDeque::new(),
            running: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            tallies: Default::default(),
            usual_connect: Usual::default(),
            usual_check: Usual::default(),
            checks_are_failing: false,
            max_workers: config.max_workers.unwrap_or(usize::MAX),
            connect_timeout: config.connect_timeout,
            check_timeout: config.check_timeout,
        }
    }

    pub(super) fn queue_check(&mut self, entry: Box<Entry<H>>) {
        self.queued_checks.push_back(entry);
    }

    pub(super) fn queue_reset(&mut self, entry: Box<Entry<H>>) {
        self.queued_resets.push_back(entry);
    }

    pub(super) fn queue_close(&mut self, slot: Slot, conn: H::Connection) {
        self.queued_closes.push_back((slot, conn));
    }

    pub(super) fn queued_checks(&self) -> usize {
        self.queued_checks.len()
    }

    pub(super) fn withdraw_check(&mut self) -> Option<Box<Entry<H>>> {
        self.queued_checks.pop_front()
    }

    pub(super) fn withdraw_checks(&mut self) -> VecDeque<Box<Entry<H>>> {
        mem::take(&mut self.queued_checks)
    }

    /// Takes a queued reset, if there is a worker for it.
    pub(super) fn next_reset(&mut self) -> Option<Box<Entry<H>>> {
        (self.free_workers(Priority::Urgent) > 0).then(|| self.queued_resets.pop_front())?
    }

    /// Takes a queued close, if there is a worker for it.
    pub(super) fn next_close(&mut self, priority: Priority) -> Option<(Slot, H::Connection)> {
        let next = (self.free_workers(priority) > 0).then(|| self.queued_closes.pop_front())??;
        if self.queued_closes.is_empty() {
            // This queue holds whole connections, which can be large.
            self.queued_closes.shrink_to_fit();
        }
        Some(next)
    }

    /// Checks leave one worker for a connect, in case they all hang.
    pub(super) fn may_check(&self, priority: Priority) -> bool {
        self.free_workers(priority) > 0 && self.checks().all() < (self.max_workers - 1).max(1)
    }

    pub(super) fn free_workers(&self, priority: Priority) -> usize {
        let busy = self.tallies[..BACKGROUND].iter().map(|tally| tally.all());
        let free = self.max_workers.saturating_sub(busy.sum());
        let Tally { on_time, slow, .. } = self.tallies[BACKGROUND];
        match priority {
            Priority::Urgent => free,
            Priority::Background => free.min(BACKGROUND_WORKERS.saturating_sub(on_time + slow)),
        }
    }
}

/// Calls under way.
impl<H: Host> Calls<H> {
    pub(super) fn start(&mut self, slot: Slot, running: Running, stage: Stage) {
        let (slow_after, timeout) = match running.kind {
            Kind::Connect => (self.connect_slow_after(), self.connect_timeout),
            Kind::Check(_) => (SLOW.max(2 * self.usual_check.get()), self.check_timeout),
            Kind::Reset | Kind::Close => (SLOW, self.check_timeout),
        };
        let until = match stage {
            Stage::OnTime => slow_after.min(timeout),
            Stage::Slow => slow_after.max(STALL).min(timeout),
            Stage::Stalled => timeout,
            Stage::Overdue => Duration::MAX,
        };
        let deadline = running.started + until;
        let tracked = Tracked {
            running,
            stage,
            deadline,
        };
        self.count(tracked, 1);
        self.deadlines.insert((deadline, slot));
        self.running.insert(slot, tracked);
    }

    pub(super) fn finish(&mut self, slot: Slot) -> (Running, Stage) {
        let tracked = self.running.remove(&slot).expect("a call ends once");
        self.deadlines.remove(&(tracked.deadline, slot));
        self.count(tracked, -1);
        (tracked.running, tracked.stage)
    }

    /// Moves calls on to the stages that they have reached. Stops at one that is now overdue.
    pub(super) fn next_overdue(&mut self, now: Time) -> Option<(Slot, Running)> {
        loop {
            let &(_, slot) = (self.deadlines.first()).filter(|(deadline, _)| *deadline <= now)?;
            let (running, stage) = self.finish(slot);
            let stage = match stage {
                Stage::OnTime => Stage::Slow,
                Stage::Slow => Stage::Stalled,
                Stage::Stalled | Stage::Overdue => Stage::Overdue,
            };
            self.checks_are_failing |=
                stage == Stage::Slow && matches!(running.kind, Kind::Check(_));
            self.start(slot, running, stage);
            if stage == Stage::Overdue {
                return Some((slot, running));
            }
        }
    }

    pub(super) fn next_deadline(&self) -> Time {
        self.deadlines
            .first()
            .map_or(Time::NEVER, |&(time, _)| time)
    }

    /// Notes the length and result of a call that was not overdue.
    pub(super) fn record(&mut self, kind: Kind, took: Duration, passed: bool) {
        match kind {
            Kind::Connect if passed => self.usual_connect.sample(took),
            Kind::Check(_) if passed => {
                self.usual_check.sample(took);
                self.checks_are_failing = false;
            }
            Kind::Check(_) => self.checks_are_failing = true,
            Kind::Connect | Kind::Reset | Kind::Close => {}
        }
    }

    pub(super) fn checks_are_failing(&self) -> bool {
        self.checks_are_failing
    }

    pub(super) fn usual_connect(&self) -> Duration {
        self.usual_connect.get()
    }

    /// How long a connect runs before it is slow.
    pub(super) fn connect_slow_after(&self) -> Duration {
        STALL.max(2 * self.usual_connect())
    }

    /// How long the oldest connect has run, of those that are not overdue.
    pub(super) fn longest_connect(&self, now: Time) -> Option<Duration> {
        if self.connects().all() == 0 {
            return None;
        }
        let is_connect = |w: &&Tracked| w.running.kind == Kind::Connect && w.stage < Stage::Overdue;
        // Slots are numbered in the order of their connects, so these are among the last.
        let connects = self.running.values().rev().filter(is_connect);
        let oldest = connects.take(self.connects().all()).last()?;
        Some(now - oldest.running.started)
    }

    pub(super) fn are_under_way(&self) -> bool {
        !self.running.is_empty()
    }

    pub(super) fn connects(&self) -> Tally {
        self.tallies[index(Kind::Connect)]
    }

    pub(super) fn checks(&self) -> Tally {
        self.tallies[index(Kind::Check(Call::Check))]
    }

    pub(super) fn resets(&self) -> Tally {
        self.tallies[index(Kind::Reset)]
    }

    pub(super) fn closes(&self) -> Tally {
        self.tallies[index(Kind::Close)]
    }

    /// How many checks, resets and closes are queued or under way, and not overdue.
    pub(super) fn unfinished(&self) -> [usize; 3] {
        [
            self.queued_checks.len() + self.checks().all(),
            self.queued_resets.len() + self.resets().all(),
            self.queued_closes.len() + self.closes().all(),
        ]
    }

    fn count(&mut self, tracked: Tracked, change: isize) {
        let background = (tracked.running.priority == Priority::Background).then_some(BACKGROUND);
        for index in background.into_iter().chain([index(tracked.running.kind)]) {
            let tally = &mut self.tallies[index];
            let count = match tracked.stage {
                Stage::OnTime => &mut tally.on_time,
                Stage::Slow => &mut tally.slow,
                Stage::Stalled => &mut tally.stalled,
                Stage::Overdue => return,
            };
            *count = count.wrapping_add_signed(change);
        }
    }
}
