//! The slot counter and the drain counter: all that bounds the pool's size.

use std::ops::Index;

/// Where a connection is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Opening,
    /// Lent, or in the idle queue. It moves between the two without the lock.
    Circulating,
    /// Idle, and lent only when all that circulate are busy.
    Reserved,
    Checking,
    Resetting,
    Closing,
    /// In a call that overran its timeout.
    Overdue,
}

impl Phase {
    /// Whether a connection in this phase may yet be lent.
    fn is_live(self) -> bool {
        !matches!(self, Self::Closing | Self::Overdue)
    }
}

/// Counts connections by phase.
///
/// Invariants:
/// 1. A slot is taken only while `held() < max`, so only lowering `max` puts `held()` above it.
/// 2. `drain <= live()` and `live() - drain <= max`: what is over the limit is due to close.
/// 3. Nothing opens while `drain > 0`.
#[derive(Debug)]
pub(super) struct Slots {
    counts: [usize; 7],
    max: usize,
    /// `None` follows `max`.
    max_abandoned: Option<usize>,
    /// How many live connections are to close as soon as nobody is using them.
    drain: usize,
}

impl Index<Phase> for Slots {
    type Output = usize;

    fn index(&self, phase: Phase) -> &usize {
        &self.counts[phase as usize]
    }
}

impl Slots {
    pub(super) fn new(max: usize, max_abandoned: Option<usize>) -> Self {
        Self {
            counts: [0; 7],
            max,
            max_abandoned,
            drain: 0,
        }
    }

    /// Takes a slot for a connect, if one is free.
    pub(super) fn grow(&mut self) -> bool {
        self.cancel_drain();
        let has_room = self.held() < self.max;
        self.counts[Phase::Opening as usize] += usize::from(has_room);
        has_room
    }

    /// Lets all connections stay that `max` allows.
    pub(super) fn cancel_drain(&mut self) {
        self.drain = self.live().saturating_sub(self.max);
    }

    /// Moves a connection to another phase.
    pub(super) fn shift(&mut self, from: Phase, to: Phase) {
        if to.is_live() {
            self.counts[from as usize] -= 1;
        } else {
            self.free(from);
        }
        self.counts[to as usize] += 1;
    }

    /// Gives up a slot. A live connection that goes for any reason pays the drain.
    pub(super) fn free(&mut self, phase: Phase) {
        self.counts[phase as usize] -= 1;
        if phase.is_live() {
            self.drain = self.drain.saturating_sub(1);
        }
    }

    /// Marks connections to drain until at most `size` stay.
    pub(super) fn cut_to(&mut self, size: usize) {
        self.drain = self.drain.max(self.live().saturating_sub(size));
    }

    /// Sets the limit. A higher one cancels the drain that a lower one began.
    pub(super) fn set_max(&mut self, max: usize) {
        self.max = max;
        self.cancel_drain();
    }

    pub(super) fn max(&self) -> usize {
        self.max
    }

    pub(super) fn drain(&self) -> usize {
        self.drain
    }

    /// Connections that are established and not on their way out.
    pub(super) fn open(&self) -> usize {
        use Phase::{Checking, Circulating, Reserved, Resetting};
        self[Circulating] + self[Reserved] + self[Checking] + self[Resetting]
    }

    fn live(&self) -> usize {
        self.open() + self[Phase::Opening]
    }

    /// The size that the pool will have once the drain is paid.
    pub(super) fn staying(&self) -> usize {
        self.live() - self.drain
    }

    /// Overdue calls that are excused from the limit.
    pub(super) fn abandoned(&self) -> usize {
        self[Phase::Overdue].min(self.max_abandoned.unwrap_or(self.max))
    }

    /// Overdue calls that keep their slots.
    pub(super) fn stuck(&self) -> usize {
        self[Phase::Overdue] - self.abandoned()
    }

    /// Everything that counts against the limit.
    pub(super) fn held(&self) -> usize {
        self.live() + self[Phase::Closing] + self.stuck()
    }

    pub(super) fn is_consistent(&self) -> bool {
        self.drain <= self.live() && self.staying() <= self.max
    }
}
