//! All that has been seen of a rig.

use std::time::Duration;

use super::census::Sample;
use super::protocol::{Job, JobResult, Moment, Span};
use super::{CONNECT_TIMEOUT, FEW, Fault, PROMPTLY};

/// How much is watched after a recovery, to show that it lasts.
const AFTERMATH_JOBS: usize = 30;
const AFTERMATH_SAMPLES: usize = 6;

/// A quiet machine logs in quicker than this, and on a busy one every login may be slow.
const SLOW_LOGIN: Duration = Duration::from_millis(100);
/// A scheduler favours threads that mostly sleep, so a login can lag this many times more than one.
const LOGIN_LAG_FACTOR: u32 = 10;

/// Each list is in the order of arrival.
#[derive(Clone, Debug, Default)]
pub(super) struct Journal {
    pub(super) jobs: Vec<Job>,
    pub(super) lags: Vec<Span>,
    pub(super) logins: Vec<Span>,
    /// Logins that overran their timeout.
    pub(super) overdue: Vec<Span>,
    pub(super) samples: Vec<Sample>,
    pub(super) abandoned: usize,
}

impl Journal {
    /// Logins and abandoned calls are kept from before `moment` too.
    pub(super) fn since(&self, moment: Moment) -> Self {
        fn tail<T: Clone>(items: &[T], is_old: impl Fn(&T) -> bool) -> Vec<T> {
            items.iter().skip_while(|i| is_old(i)).cloned().collect()
        }
        Self {
            jobs: tail(&self.jobs, |job| job.answered < moment),
            lags: tail(&self.lags, |lag| lag.until < moment),
            logins: self.logins.clone(),
            overdue: tail(&self.overdue, |login| login.from < moment),
            abandoned: self.abandoned,
            samples: tail(&self.samples, |sample| sample.at < moment),
        }
    }

    pub(super) fn served_after(&self, moment: Moment) -> Option<Duration> {
        (self.jobs.iter())
            .filter(|job| job.result == JobResult::Served)
            .filter_map(|job| job.answered.checked_sub(moment))
            .min()
    }

    /// How much of `stretch` is owed to a busy machine: the lag of a sleeping thread, and that of
    /// logins.
    ///
    /// A slow login can also be the pool's fault. So it is excused only as far as the sleeper's lag
    /// bears it out, and for no longer than one login may take.
    pub(super) fn lag_within(&self, stretch: Span) -> Duration {
        let waking: Duration = self.lags.iter().map(|lag| lag.overlap(stretch)).sum();
        let most = CONNECT_TIMEOUT.min(LOGIN_LAG_FACTOR * waking);
        waking + self.login_delay(stretch).min(most)
    }

    /// The time by which the slowest login took longer than the quickest, and the time in logins
    /// that began in `stretch` and overran.
    fn login_delay(&self, stretch: Span) -> Duration {
        let quickest = (self.logins.iter().map(Span::length)).fold(SLOW_LOGIN, Ord::min);
        let slowest = self.logins.iter().map(|login| login.overlap(stretch)).max();
        let first = self.overdue.iter().find(|login| login.from >= stretch.from);
        let overrun = first.zip(self.overdue.last()).map(|(first, last)| {
            let until = last.until;
            Span { until, ..*first }.overlap(stretch)
        });
        slowest.unwrap_or_default().saturating_sub(quickest) + overrun.unwrap_or_default()
    }

    pub(super) fn has_settled(&self, fault: Fault, lifted: Moment) -> bool {
        self.recovery(fault, lifted).is_some_and(|recovery| {
            let aftermath = self.since(lifted + recovery.max(PROMPTLY));
            aftermath.jobs.len() >= AFTERMATH_JOBS && aftermath.samples.len() >= AFTERMATH_SAMPLES
        })
    }

    pub(super) fn recovery(&self, fault: Fault, lifted: Moment) -> Option<Duration> {
        if fault != Fault::ConnectionLimit {
            return self.served_after(lifted);
        }
        (self.samples.iter())
            .filter(|sample| sample.listed > FEW)
            .find_map(|sample| sample.at.checked_sub(lifted))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(from: u64, until: u64) -> Span {
        let [from, until] = [from, until].map(Duration::from_millis);
        Span { from, until }
    }

    #[test]
    fn slow_logins_are_excused_only_on_a_busy_machine_and_only_so_far() {
        let slow = Journal {
            logins: vec![span(0, 1500)],
            ..Journal::default()
        };
        let overdue = Journal {
            overdue: vec![span(0, 2000), span(7000, 9000)],
            ..Journal::default()
        };
        for (journal, waking, excused) in [
            (&slow, 0, 0),
            (&slow, 20, 20 + 200),
            (&slow, 500, 500 + 1400),
            (&overdue, 0, 0),
            (&overdue, 3000, 3000 + 2000),
        ] {
            let lags = vec![span(0, waking)];
            let journal = Journal {
                lags,
                ..journal.clone()
            };
            assert_eq!(journal.lag_within(span(0, 10_000)).as_millis(), excused);
        }
    }
}
