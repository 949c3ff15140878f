//! Ending a wait from another thread.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use crate::sync::{AtomicBool, Mutex, Ordering};

/// Cancels calls to [`Pool::get_cancellable`](crate::Pool::get_cancellable).
///
/// Clones share one state, which any number of callers and pools may watch. Once cancelled, it
/// stays so.
///
/// ```
/// # use ebbpool::{CancelToken, Error, FnManager, Pool};
/// # use std::{convert::Infallible, thread, time::Duration};
/// # let manager = FnManager::<(), Infallible>::new(|_| Ok(()), |_, _| Ok(()));
/// let pool = Pool::builder(manager).max_size(1).build()?;
/// let _the_only_one = pool.get()?;
///
/// let shutdown = CancelToken::new();
/// let answer = thread::scope(|scope| {
///     scope.spawn(|| shutdown.cancel());
///     pool.get_cancellable(Duration::MAX, &shutdown)
/// });
/// assert!(matches!(answer, Err(Error::Cancelled)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct CancelToken(Arc<Shared>);

#[derive(Default)]
struct Shared {
    cancelled: AtomicBool,
    /// The callers who are waiting with this token, by address.
    sleepers: Mutex<HashMap<usize, Arc<dyn Interrupt>>>,
}

/// A sleeper that can be woken early.
pub(crate) trait Interrupt: Send + Sync {
    fn interrupt(&self);
}

impl CancelToken {
    /// A token that is not cancelled.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes every current and later call with this token return
    /// [`Error::Cancelled`](crate::Error::Cancelled). A call that has just been served keeps its
    /// connection.
    pub fn cancel(&self) {
        self.0.cancelled.store(true, Ordering::Release);
        for sleeper in self.0.sleepers.lock().values() {
            sleeper.interrupt();
        }
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    #[must_use]
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(Ordering::Acquire)
    }

    /// Interrupts `sleeper` on cancellation, while `sleep` runs. It must look at
    /// [`is_cancelled`](Self::is_cancelled) before it first sleeps.
    pub(crate) fn watch<R>(&self, sleeper: Arc<dyn Interrupt>, sleep: impl FnOnce() -> R) -> R {
        let address = Arc::as_ptr(&sleeper).addr();
        self.0.sleepers.lock().insert(address, sleeper);
        let result = sleep();
        self.0.sleepers.lock().remove(&address);
        result
    }
}

impl fmt::Debug for CancelToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelToken")
            .field("cancelled", &self.is_cancelled())
            .finish()
    }
}
