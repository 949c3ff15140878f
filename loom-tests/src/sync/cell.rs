//! The parts that the other stand-ins are made of, and the atomics.

use std::mem;
use std::ops::Deref;

use super::{AtomicBool, Ordering};

/// A shared value that loom does not see: using it orders nothing, and lets no other thread in.
#[derive(Default)]
#[expect(clippy::disallowed_types, reason = "it is meant to be invisible")]
pub struct Unseen<T>(std::sync::Mutex<T>);

impl<T> Unseen<T> {
    pub fn new(value: T) -> Self {
        Self(value.into())
    }

    /// `access` must do nothing that loom sees.
    pub fn with<R>(&self, access: impl FnOnce(&mut T) -> R) -> R {
        access(&mut self.0.lock().unwrap_or_else(|poison| poison.into_inner()))
    }

    pub fn replace(&self, value: T) -> T {
        self.with(|old| mem::replace(old, value))
    }

    pub fn store(&self, value: T) {
        self.replace(value);
    }

    pub fn load(&self) -> T
    where
        T: Clone,
    {
        self.with(|value| value.clone())
    }
}

/// A point that loom has threads pass in every order, and that orders no memory.
#[derive(Default)]
pub(crate) struct Crossing(AtomicBool);

impl Crossing {
    /// Comes before a read. Loom does not reorder two of these.
    pub(crate) fn read(&self) {
        self.0.load(Ordering::Relaxed);
    }

    /// Comes before a write. The exchange always fails, so it leaves no stale value to explore.
    pub(crate) fn write(&self) {
        let _ = (self.0).compare_exchange(true, true, Ordering::Relaxed, Ordering::Relaxed);
    }
}

/// Loom races a store only with the access just before it, so a thread that loads and then stores
/// would hide other threads' loads. This has it race every access with every other.
pub(crate) struct AtomicU64(loom::sync::atomic::AtomicU64, Crossing);

impl AtomicU64 {
    pub(crate) fn new(value: u64) -> Self {
        Self(value.into(), Crossing::default())
    }
}

impl Deref for AtomicU64 {
    type Target = loom::sync::atomic::AtomicU64;

    fn deref(&self) -> &Self::Target {
        self.1.write();
        &self.0
    }
}

/// Crossbeam's `AtomicCell`, whose `swap` is one `AcqRel` read-modify-write.
pub(crate) struct AtomicCell<T> {
    word: AtomicBool,
    value: Unseen<T>,
}

impl<T> AtomicCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            word: AtomicBool::new(false),
            value: Unseen::new(value),
        }
    }

    pub(crate) fn swap(&self, value: T) -> T {
        self.word.swap(false, Ordering::AcqRel);
        self.value.replace(value)
    }
}
