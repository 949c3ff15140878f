//! Which phase each connection is in, and in which epoch the pool is.

use std::collections::BTreeMap;
use std::ops::Deref;

use super::slots::{Phase, Slots};
use crate::policy::Time;

/// Stands for one connection, from the start of its connect to the end of its close.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot(u64);

/// The only place where a phase changes. It dereferences to the counts.
pub(super) struct Inventory {
    counts: Slots,
    phases: BTreeMap<Slot, Phase>,
    issued: u64,
}

impl Deref for Inventory {
    type Target = Slots;

    fn deref(&self) -> &Slots {
        &self.counts
    }
}

impl Inventory {
    pub(super) fn new(max: usize, max_abandoned: Option<usize>) -> Self {
        Self {
            counts: Slots::new(max, max_abandoned),
            phases: BTreeMap::new(),
            issued: 0,
        }
    }

    pub(super) fn make_room(&mut self) -> bool {
        self.counts.make_room()
    }

    /// Takes the slot that [`make_room`](Self::make_room) found, for a connect.
    pub(super) fn take_slot(&mut self) -> Slot {
        self.counts.grow();
        self.issued += 1;
        self.phases.insert(Slot(self.issued), Phase::Opening);
        Slot(self.issued)
    }

    pub(super) fn phase(&self, slot: Slot) -> Phase {
        self.phases[&slot]
    }

    pub(super) fn shift(&mut self, slot: Slot, to: Phase) {
        let phase = self.phases.get_mut(&slot).expect("the slot is taken");
        debug_assert!(phase.may_become(to), "{phase:?} cannot become {to:?}");
        self.counts.shift(*phase, to);
        *phase = to;
    }

    pub(super) fn free(&mut self, slot: Slot) {
        let phase = self.phases.remove(&slot).expect("the slot is taken");
        self.counts.free(phase);
    }

    pub(super) fn cut_to(&mut self, size: usize) {
        self.counts.cut_to(size);
    }

    pub(super) fn cancel_drain(&mut self) {
        self.counts.cancel_drain();
    }

    pub(super) fn set_max(&mut self, max: usize) {
        self.counts.set_max(max);
    }
}

/// A connection is lent only if it was verified in the current *epoch*. A death, `invalidate` and
/// `close` each begin a new one.
#[derive(Default)]
pub(super) struct Epoch {
    number: u64,
    began: Time,
    /// The epoch that the last `invalidate` began.
    valid_from: u64,
}

impl Epoch {
    pub(super) fn advance(&mut self, now: Time, invalidate: bool) {
        (self.number, self.began) = (self.number + 1, now);
        if invalidate {
            self.valid_from = self.number;
        }
    }

    pub(super) fn number(&self) -> u64 {
        self.number
    }

    pub(super) fn began(&self) -> Time {
        self.began
    }

    /// Whether a connect that began in `connect_epoch` began after the last `invalidate`.
    pub(super) fn is_valid(&self, connect_epoch: u64) -> bool {
        connect_epoch >= self.valid_from
    }
}
