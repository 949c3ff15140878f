//! The idle queue on real threads: a crossbeam channel, with a few lanes in front of it.
//!
//! The core sets the gate and then takes; a borrower puts and then reads the gate. One of them
//! always sees the other:
//!
//! - In a lane, both swap the same cell. If the return's swap is first, the core finds the
//!   connection. If the core's is first, the return synchronises with it and sees the barred gate.
//! - In the channel, each has a `SeqCst` fence between its write and its read.

use crate::core::{Entry, Gate, Host, IdleQueue};
use crate::sync::{self, AtomicCell, AtomicU64, LANES, Ordering, Receiver, Sender};

pub(crate) struct Idle<H: Host> {
    /// What each thread returned last. Borrowing it again writes to nothing that others use.
    lanes: [Lane<H>; LANES],
    sender: Sender<Box<Entry<H>>>,
    receiver: Receiver<Box<Entry<H>>>,
    gate: AtomicU64,
    epoch: AtomicU64,
}

#[repr(align(64))]
struct Lane<H: Host>(AtomicCell<Option<Box<Entry<H>>>>);

impl<H: Host> Idle<H> {
    /// A bounded channel never allocates. What does not fit in it goes to the pool's reserve.
    pub(crate) fn new(max_size: usize) -> Self {
        let (sender, receiver) = sync::bounded(max_size.clamp(8, 256));
        Self {
            lanes: std::array::from_fn(|_| Lane(AtomicCell::new(None))),
            sender,
            receiver,
            gate: AtomicU64::new(Gate::SHUT.0),
            epoch: AtomicU64::new(0),
        }
    }

    #[inline]
    fn own_lane(&self) -> &AtomicCell<Option<Box<Entry<H>>>> {
        &self.lanes[sync::thread_number() % LANES].0
    }

    fn take_shared(&self) -> Option<Box<Entry<H>>> {
        let queued = self.receiver.try_recv().ok();
        queued.or_else(|| self.lanes.iter().find_map(|lane| lane.0.swap(None)))
    }
}

impl<H: Host> IdleQueue<H> for Idle<H> {
    /// This thread's last, else the channel's next, else any thread's last.
    #[inline]
    fn take(&self) -> Option<Box<Entry<H>>> {
        self.own_lane().swap(None).or_else(|| self.take_shared())
    }

    #[inline]
    fn put(&self, entry: Box<Entry<H>>) -> Result<(), Box<Entry<H>>> {
        let displaced = self.own_lane().swap(Some(entry));
        displaced.map_or(Ok(()), |entry| self.send(entry))
    }

    fn send(&self, entry: Box<Entry<H>>) -> Result<(), Box<Entry<H>>> {
        let sent = self.sender.try_send(entry);
        sync::fence(Ordering::SeqCst);
        sent.map_err(|full| full.into_inner())
    }

    /// Those in lanes cannot be counted without taking them.
    fn queued(&self) -> usize {
        self.receiver.len()
    }

    #[inline]
    fn gate(&self) -> Gate {
        Gate(self.gate.load(Ordering::Acquire))
    }

    /// Only the holder of the pool's lock sets the gate.
    fn set_gate(&self, gate: Gate) {
        if self.gate.load(Ordering::Relaxed) != gate.0 {
            self.gate.store(gate.0, Ordering::Release);
            sync::fence(Ordering::SeqCst);
        }
    }

    #[inline]
    fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Acquire)
    }

    fn set_epoch(&self, epoch: u64) {
        self.epoch.store(epoch, Ordering::Release);
    }
}
