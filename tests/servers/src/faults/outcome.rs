//! What a pool made of a fault.

use std::collections::HashMap;
use std::fmt;
use std::mem::discriminant;
use std::time::Duration;

use super::Fault;
use super::journal::Journal;
use super::protocol::{Job, JobResult, Moment, Span};
use super::target::Target;

/// The time from the start of a fault until shortly after the recovery.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// What went wrong.
    pub fault: Fault,
    /// When it began.
    pub began: Moment,
    /// When it was put right.
    pub lifted: Moment,
    /// The connects that the pool tried in between.
    pub connects: usize,
    /// The most sockets that the pool had open at once, by the proxy's count.
    pub most_clients: usize,
    pub(super) journal: Journal,
}

impl Outcome {
    /// The jobs that ended in this time.
    pub fn jobs(&self) -> &[Job] {
        &self.journal.jobs
    }

    /// How long after `moment` the pool first lent a connection that worked.
    pub fn served_after(&self, moment: Moment) -> Option<Duration> {
        self.journal.served_after(moment)
    }

    /// How long after the fault was lifted the pool served again, or after a limit, grew again.
    pub fn recovery(&self) -> Option<Duration> {
        self.journal.recovery(self.fault, self.lifted)
    }

    /// The longest time in which no connection that worked was lent, if that ended.
    pub fn longest_gap(&self) -> Option<Duration> {
        self.served_after(self.lifted)?;
        let served = self
            .jobs()
            .iter()
            .filter(|job| job.result == JobResult::Served);
        let mut moments: Vec<_> = served.map(|job| job.answered.max(self.began)).collect();
        moments.push(self.began);
        moments.sort();
        moments.windows(2).map(|pair| pair[1] - pair[0]).max()
    }

    /// The jobs that were lent a connection which did not work.
    pub fn failed(&self) -> usize {
        let has_failed = |job: &&Job| matches!(job.result, JobResult::Failed(_));
        self.jobs().iter().filter(has_failed).count()
    }

    /// The errors that `get` gave.
    pub fn refusals(&self) -> impl Iterator<Item = &str> {
        self.jobs().iter().filter_map(|job| match &job.result {
            JobResult::Refused(error) => Some(error.as_str()),
            _ => None,
        })
    }

    /// The longest that a `get` took.
    pub fn slowest_get(&self) -> Duration {
        peak(self.jobs().iter().map(|job| job.answered - job.asked))
    }

    /// The longest that dropping a connection took.
    pub fn slowest_release(&self) -> Duration {
        peak(self.jobs().iter().map(|job| job.release))
    }

    /// The most sessions that the server listed together for 0.3 s.
    pub fn most_sessions(&self) -> usize {
        peak(self.journal.samples.iter().map(|s| s.sessions))
    }

    /// The longest that the machine kept a sleeper from waking, or one job from running.
    pub fn worst_lag(&self) -> Duration {
        let of_jobs = self.jobs().iter().map(|job| job.lag);
        peak(self.journal.lags.iter().map(Span::length).chain(of_jobs))
    }

    /// How much of a stretch of time is owed to a busy machine.
    pub fn lag_within(&self, from: Moment, length: Duration) -> Duration {
        let until = from + length;
        self.journal.lag_within(Span { from, until })
    }

    /// The calls that have overrun their timeout since the pool was built.
    pub fn abandoned(&self) -> usize {
        self.journal.abandoned
    }
}

/// Tells the story: the figures, and each run of jobs that went the same way.
impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            fault,
            began,
            lifted,
            ..
        } = self;
        let (recovery, lag) = (self.recovery(), self.worst_lag());
        writeln!(
            f,
            "{fault:?} from {began:.3?} to {lifted:.3?}; recovery {recovery:.3?}; lag {lag:.1?}"
        )?;
        let alike = |a: &Job, b: &Job| discriminant(&a.result) == discriminant(&b.result);
        self.jobs().chunk_by(alike).try_for_each(|run| {
            let Job {
                answered, result, ..
            } = &run[0];
            writeln!(f, "  {answered:.3?}: {} × {result:?}", run.len())
        })
    }
}

fn peak<T: Ord + Default>(values: impl Iterator<Item = T>) -> T {
    values.max().unwrap_or_default()
}

/// What became of the writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Audit {
    /// Writes that the server acknowledged.
    pub acknowledged: usize,
    /// Committed writes that the server does not have.
    pub lost: usize,
    /// Writes that it has more than once.
    pub repeated: usize,
    /// Changes that one borrower left pending and another committed.
    pub committed_by_another: usize,
}

impl Audit {
    pub(super) fn new(jobs: &[Job], server: &dyn Target) -> Self {
        let mut copies = HashMap::<u64, usize>::new();
        for id in server.read_ledger() {
            *copies.entry(id).or_default() += 1;
        }
        let mut audit = Self {
            repeated: copies.values().filter(|&&count| count > 1).count(),
            ..Self::default()
        };
        for job in jobs {
            let served = job.result == JobResult::Served;
            let present = copies.contains_key(&job.entry.id);
            let missing = served && !present;
            audit.acknowledged += usize::from(served);
            match (job.entry.is_careless(), server.keeps_careless_entries()) {
                (false, _) => audit.lost += usize::from(missing),
                (true, true) => audit.committed_by_another += usize::from(missing),
                (true, false) => audit.committed_by_another += usize::from(present),
            }
        }
        audit
    }
}
