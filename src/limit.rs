//! One bound on the connections of many pools.

use std::fmt;
use std::sync::{Arc, Weak};

use crate::config::{self, ConfigError};
use crate::core::Ledger;
use crate::engine::{self, Peer};
use crate::insight::LimitStatus;
use crate::sync::Mutex;

/// A bound on the connections that some pools hold together, counting those that are opening or
/// closing. Clones are handles to the same limit, and pools of any manager type may share one.
///
/// A pool that needs a slot gets that of the longest-idle connection of another. When none is idle,
/// the pool with the fewest goes first. That is for callers who wait: `min_size` and
/// [`warm_up`](crate::Pool::warm_up) take only slots that are free.
///
/// ```
/// # use ebbpool::{FnManager, Limit, Pool};
/// # let manager = || FnManager::<(), std::convert::Infallible>::new(|_| Ok(()), |_, _| Ok(()));
/// let limit = Limit::new(2);
/// let orders = Pool::builder(manager()).limit(&limit).build()?;
/// let reports = Pool::builder(manager()).limit(&limit).build()?;
///
/// drop([orders.get()?, orders.get()?]);
/// let _conn = reports.get()?; // One of the idle ones closes first.
/// assert_eq!(limit.status().size, 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Limit(pub(crate) Arc<Mutex<Ledger<Weak<dyn Peer>>>>);

impl Limit {
    /// Allows `max_size` connections. [`Builder::build`](crate::Builder::build) refuses a limit of
    /// zero.
    #[must_use]
    pub fn new(max_size: usize) -> Self {
        Self(Arc::new(Mutex::new(Ledger::new(max_size))))
    }

    /// Sets how many calls that overran their timeout are excused from the limit, in all its pools
    /// together. Any more keep their slots, so zero makes the bound strict. Default: the limit.
    #[must_use]
    pub fn max_abandoned(self, calls: usize) -> Self {
        self.change(|ledger| ledger.set_max_abandoned(calls));
        self
    }

    /// Sets the limit. Surplus connections close: the idle ones now, and others as they return.
    ///
    /// # Errors
    ///
    /// `max_size` is zero. Nothing changes.
    pub fn resize(&self, max_size: usize) -> Result<(), ConfigError> {
        config::check_limit(max_size).map(|()| self.change(|ledger| ledger.set_max(max_size)))
    }

    /// The limit's gauges.
    #[must_use]
    pub fn status(&self) -> LimitStatus {
        self.0.lock().status()
    }

    fn change(&self, change: impl FnOnce(&mut Ledger<Weak<dyn Peer>>)) {
        let mut ledger = self.0.lock();
        change(&mut ledger);
        let prompts = ledger.prompts().collect();
        drop(ledger);
        engine::prompt_all(prompts);
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Limit").field(&self.status()).finish()
    }
}
