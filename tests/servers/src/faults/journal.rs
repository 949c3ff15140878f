//! All that has been seen of a rig.

use std::time::Duration;

use super::census::Sample;
use super::protocol::{Job, JobResult, Moment, Span};
use super::{FEW, Fault, PROMPTLY};

/// How much is watched after a recovery, to show that it lasts.
const AFTERMATH_JOBS: usize = 30;
const AFTERMATH_SAMPLES: usize = 6;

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
