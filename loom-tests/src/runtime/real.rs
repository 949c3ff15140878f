//! Public handles on the library's real workers and timer, which are private to it.

use std::sync::Arc;
use std::time::Duration;

use super::{Alarm, Job, timer, workers};
use crate::policy::Time;
use crate::sync::{Unseen, threads};

/// How long a thread with nothing to do stays.
pub const LINGER: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Workers(Arc<workers::Workers>);

impl Default for Workers {
    fn default() -> Self {
        Self(workers::Workers::new(LINGER, || ()))
    }
}

impl Workers {
    pub fn submit(&self, errands: impl IntoIterator<Item = Errand>) {
        let jobs = errands.into_iter().map(|errand| errand.0).collect();
        self.0.submit(jobs).expect("loom's threads always start");
    }
}

/// A job for [`Workers`].
pub struct Errand(Job);

impl Errand {
    pub fn new(
        call: impl FnOnce() + Send + 'static,
        bookkeeping: impl FnOnce() + Send + 'static,
    ) -> Self {
        Self(Box::new(move || {
            call();
            Box::new(bookkeeping)
        }))
    }
}

#[derive(Clone)]
pub struct Timer(Arc<timer::Timer>);

impl Default for Timer {
    fn default() -> Self {
        Self(timer::Timer::new(LINGER))
    }
}

impl Timer {
    /// `at` counts from the start of the model.
    pub fn set(&self, bell: &Arc<Bell>, at: Duration) {
        let set = self.0.set(Arc::<Bell>::downgrade(bell), Time::ZERO + at);
        set.expect("loom's threads always start");
    }

    pub fn cancel(&self, bell: &Arc<Bell>) {
        self.0.cancel(&(Arc::<Bell>::downgrade(bell) as _));
    }
}

/// An alarm for [`Timer`].
#[derive(Default)]
pub struct Bell(Unseen<Vec<usize>>);

impl Bell {
    /// For each ring, the number of the thread that rang it.
    pub fn rings(&self) -> Vec<usize> {
        self.0.load()
    }
}

impl Alarm for Bell {
    fn ring(self: Arc<Self>) {
        self.0.with(|rings| rings.push(threads::number()));
    }
}
