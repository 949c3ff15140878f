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
    pub(super) fn may_become(self, next: Self) -> bool {
        use Phase::*;
        match self {
            Opening => matches!(next, Circulating | Reserved | Closing | Overdue),
            Circulating => !matches!(next, Opening | Overdue),
            Reserved => !matches!(next, Opening | Resetting | Overdue),
            Checking | Resetting => !matches!(next, Opening | Resetting),
            Closing => next == Overdue,
            Overdue => false,
        }
    }

    /// Whether a connection in this phase may yet be lent.
    fn is_live(self) -> bool {
        !matches!(self, Self::Closing | Self::Overdue)
    }
}

/// Counts connections by phase.
///
/// A slot is taken only while fewer than `max` are held. Every cut in size goes through the *drain*
/// counter: any live connection that goes pays it, and growth cancels it before anything opens.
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

    /// Prepares to grow by cancelling the drain. Returns whether a slot is free.
    pub(super) fn make_room(&mut self) -> bool {
        self.cancel_drain();
        self.held() < self.max
    }

    /// Takes the slot that [`make_room`](Self::make_room) found, for a connect.
    pub(super) fn grow(&mut self) {
        self.counts[Phase::Opening as usize] += 1;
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

    /// Whether the drain can be paid, and covers all that is over the limit.
    pub(super) fn is_consistent(&self) -> bool {
        self.drain <= self.live() && self.staying() <= self.max
    }
}

#[cfg(test)]
mod tests {
    use super::Phase::*;
    use super::*;
    use crate::policy::tests::for_each_seed;

    const PHASES: [Phase; 7] = [
        Opening,
        Circulating,
        Reserved,
        Checking,
        Resetting,
        Closing,
        Overdue,
    ];

    impl Slots {
        fn try_grow(&mut self) -> bool {
            self.make_room().then(|| self.grow()).is_some()
        }
    }

    fn with(phases: &[Phase], max_abandoned: Option<usize>) -> Slots {
        let mut slots = Slots::new(phases.len(), max_abandoned);
        for &phase in phases {
            assert!(slots.try_grow());
            slots.shift(Opening, phase);
        }
        slots
    }

    #[test]
    fn every_phase_holds_a_slot_but_an_excused_overdue_call() {
        let mut strict = with(&PHASES, Some(0));
        let figures = [
            strict.open(),
            strict.staying(),
            strict.held(),
            strict.stuck(),
        ];
        assert_eq!((figures, strict.try_grow()), ([4, 5, 7, 1], false));
        let mut lenient = with(&PHASES, None);
        assert_eq!((lenient.held(), lenient.abandoned()), (6, 1));
        assert!(lenient.try_grow() && !lenient.try_grow());
    }

    #[test]
    fn a_live_connection_pays_the_drain_once_however_it_goes() {
        let mut slots = with(&[Circulating; 5], None);
        slots.cut_to(1);
        slots.cut_to(3);
        slots.shift(Circulating, Resetting);
        assert_eq!(slots.drain(), 4);
        slots.shift(Resetting, Overdue);
        slots.shift(Circulating, Closing);
        slots.free(Circulating);
        slots.free(Closing);
        slots.free(Overdue);
        assert_eq!((slots.drain(), slots.staying(), slots.held()), (1, 1, 2));
    }

    #[test]
    fn growth_cancels_only_the_drain_that_the_limit_allows() {
        let mut slots = with(&[Circulating; 5], None);
        slots.set_max(3);
        slots.cut_to(1);
        assert_eq!((slots.try_grow(), slots.drain()), (false, 2));
        slots.set_max(6);
        slots.cut_to(1);
        assert_eq!((slots.try_grow(), slots.drain()), (true, 0));
    }

    #[test]
    fn a_drain_that_cannot_be_paid_or_falls_short_is_inconsistent() {
        let mut slots = with(&[Circulating; 3], None);
        slots.set_max(2);
        let consistent = [0, 1, 3, 4].map(|drain| Slots { drain, ..slots }.is_consistent());
        assert_eq!(consistent, [false, true, true, false]);
    }

    #[test]
    fn the_invariants_hold_after_any_sequence_of_steps() {
        for_each_seed(0..200, |rng| {
            let mut slots = Slots::new(4, rng.bool().then(|| rng.usize(..3)));
            for _ in 0..300 {
                let from = rng.usize(..7);
                let (phase, later) = (PHASES[from], PHASES[rng.usize(from..7)]);
                match rng.u8(..8) {
                    0 => slots.set_max(rng.usize(1..8)),
                    1 => slots.cut_to(rng.usize(..8)),
                    2 | 3 if slots[phase] > 0 => slots.shift(phase, later),
                    4 | 5 if slots[phase] > 0 => slots.free(phase),
                    _ if slots.try_grow() => {
                        assert!(slots.held() <= slots.max() && slots.drain() == 0)
                    }
                    _ => assert!(slots.held() >= slots.max()),
                }
                assert!(slots.is_consistent(), "{slots:?}");
            }
        });
    }
}
