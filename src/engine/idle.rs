//! The lock-free side of the pool: the idle queue, and the gate that says when it may be used.
//!
//! Taking a connection from the queue is what claims it. A thread that holds the pool's lock and
//! must not miss a connection bars returns at the gate and then looks; a thread that returns one
//! puts it in and then reads the gate. One of them always sees the other:
//!
//! - In a lane, both swap the same cell. If the return's swap is first, the look finds the
//!   connection. If the look's is first, the return acquires it, and with it the barred gate.
//! - In the channel, each has a `SeqCst` fence between its write and its read.

use crate::policy::Time;
use crate::sync::{self, AtomicCell, AtomicU64, LANES, Ordering, Receiver, Sender};

pub(super) struct IdleQueue<T> {
    /// What each thread returned last. Borrowing it again writes to nothing that others use.
    lanes: [Lane<T>; LANES],
    sender: Sender<Box<T>>,
    receiver: Receiver<Box<T>>,
    /// The time until which newcomers need no lock. Its lowest bit says that returns need none.
    gate: AtomicU64,
}

#[repr(align(64))]
struct Lane<T>(AtomicCell<Option<Box<T>>>);

/// Who may use the idle queue without the pool's lock.
#[derive(Clone, Copy)]
pub(super) enum Gate {
    Open,
    /// Callers wait, but newcomers may overtake them until this time. Returns need the lock.
    Ajar(Time),
    /// The same, but a waiter is on its way to look, so returns need not tell anyone.
    Watched(Time),
    Shut,
}

/// [`IdleQueue::put`] or [`IdleQueue::send`].
pub(super) type Insert<T> = fn(&IdleQueue<T>, Box<T>) -> Result<(), Box<T>>;

const OPEN: u64 = u64::MAX;
const SHUT: u64 = 0;

impl<T> IdleQueue<T> {
    /// A bounded channel never allocates. What does not fit in it goes to the pool's reserve.
    pub(super) fn new(max_size: usize) -> Self {
        let (sender, receiver) = sync::bounded(max_size.clamp(8, 1024));
        Self {
            lanes: std::array::from_fn(|_| Lane(AtomicCell::new(None))),
            sender,
            receiver,
            gate: AtomicU64::new(SHUT),
        }
    }

    /// Claims a connection: this thread's last, else the channel's next, else any thread's last.
    #[inline]
    pub(super) fn take(&self) -> Option<Box<T>> {
        let own = self.lanes[sync::lane()].0.swap(None);
        own.or_else(|| self.take_shared())
    }

    fn take_shared(&self) -> Option<Box<T>> {
        let queued = self.receiver.try_recv().ok();
        queued.or_else(|| self.lanes.iter().find_map(|lane| lane.0.swap(None)))
    }

    /// Leaves a connection in this thread's lane. Hands one back if there is no room.
    #[inline]
    pub(super) fn put(&self, item: Box<T>) -> Result<(), Box<T>> {
        let displaced = self.lanes[sync::lane()].0.swap(Some(item));
        displaced.map_or(Ok(()), |item| self.send(item))
    }

    /// Queues a connection for any thread. Hands it back if there is no room.
    pub(super) fn send(&self, item: Box<T>) -> Result<(), Box<T>> {
        let sent = self.sender.try_send(item);
        sync::fence(Ordering::SeqCst);
        sent.map_err(|full| full.into_inner())
    }

    /// How many are in the channel. Those in lanes cannot be counted without taking them.
    pub(super) fn queued(&self) -> usize {
        self.receiver.len()
    }

    #[inline]
    pub(super) fn admits_return(&self) -> bool {
        self.gate.load(Ordering::Acquire) & 1 == 1
    }

    #[inline]
    pub(super) fn admits_newcomer(&self) -> bool {
        match self.gate.load(Ordering::Acquire) {
            OPEN => true,
            SHUT => false,
            until => sync::now() < Time(until),
        }
    }

    /// Only the holder of the pool's lock sets the gate.
    pub(super) fn set_gate(&self, gate: Gate) {
        let value = match gate {
            Gate::Open => OPEN,
            Gate::Ajar(until) => until.0 & !1,
            Gate::Watched(until) => (until.0 - 1) | 1,
            Gate::Shut => SHUT,
        };
        if self.gate.load(Ordering::Relaxed) != value {
            self.gate.store(value, Ordering::Release);
            sync::fence(Ordering::SeqCst);
        }
    }
}
