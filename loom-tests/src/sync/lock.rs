//! parking_lot's `Mutex` and `Condvar`. Loom's own `Condvar` never times out.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::{Crossing, now, threads};
use crate::policy::Time;

#[derive(Default)]
pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

pub(crate) struct MutexGuard<'a, T> {
    mutex: &'a Mutex<T>,
    /// `None` during a wait.
    held: Option<loom::sync::MutexGuard<'a, T>>,
}

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        let held = self.0.lock().ok();
        MutexGuard { mutex: self, held }
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.held.as_ref().expect("the lock is held")
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.held.as_mut().expect("the lock is held")
    }
}

/// As in parking_lot, no wake-up is spurious, and a sleeper that has timed out uses up none.
#[derive(Default)]
pub(crate) struct Condvar(Arc<Crossing>);

impl Condvar {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn notify_one(&self) {
        threads::notify(&self.0, 1);
    }

    pub(crate) fn notify_all(&self) {
        threads::notify(&self.0, usize::MAX);
    }
}

/// Sleeps until notified or until `deadline`. Returns whether time is left.
pub(crate) fn wait<T>(condvar: &Condvar, guard: &mut MutexGuard<'_, T>, deadline: Time) -> bool {
    condvar.0.write();
    // A model that has failed must unwind without sleeping.
    if now() >= deadline || std::thread::panicking() {
        return false;
    }
    // Loom switches threads at neither of these, so unlocking and falling asleep are one step.
    guard.held = None;
    let notified = threads::sleep(&condvar.0, deadline);
    *guard = guard.mutex.lock();
    notified
}

/// The standard library's `park` and `unpark`. Loom's own never times out.
#[derive(Clone, Default)]
pub(crate) struct Parker(Arc<(Mutex<bool>, Condvar)>);

impl Parker {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn park_until(&self, deadline: Time) -> bool {
        let mut token = self.0.0.lock();
        if !*token {
            wait(&self.0.1, &mut token, deadline);
        }
        *token = false;
        now() < deadline
    }

    pub(crate) fn unpark(&self) {
        *self.0.0.lock() = true;
        self.0.1.notify_one();
    }
}
