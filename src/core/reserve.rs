//! Idle connections that are kept under the lock, and lent only when all that circulate are busy.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use super::{Entry, Host, Slot};
use crate::policy::Time;

/// Until when a connection may be lent without a ping, and its slot.
type Key = (Time, Slot);

pub(super) struct Reserve<H: Host> {
    entries: BTreeMap<Key, Box<Entry<H>>>,
    by_upkeep: BTreeSet<(Time, Key)>,
    by_idleness: BTreeSet<(Time, Key)>,
}

impl<H: Host> Reserve<H> {
    pub(super) fn new() -> Self {
        Self {
            entries: BTreeMap::new(),
            by_upkeep: BTreeSet::new(),
            by_idleness: BTreeSet::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn park(&mut self, entry: Box<Entry<H>>) {
        let key = (entry.good_until(), entry.slot());
        self.by_upkeep.insert((entry.upkeep_at(), key));
        self.by_idleness.insert((entry.idle_since(), key));
        self.entries.insert(key, entry);
    }

    /// Whether one could be lent without a ping.
    pub(super) fn has_fresh(&self, now: Time) -> bool {
        (self.entries.last_key_value()).is_some_and(|((good_until, _), _)| now < *good_until)
    }

    pub(super) fn take_freshest(&mut self) -> Option<Box<Entry<H>>> {
        self.take(*self.entries.last_key_value()?.0)
    }

    /// Takes the one whose last loan ended the longest ago.
    pub(super) fn take_idlest(&mut self) -> Option<Box<Entry<H>>> {
        self.take(self.by_idleness.first()?.1)
    }

    /// Since when the longest-idle one has been idle.
    pub(super) fn idle_since(&self) -> Option<Time> {
        self.by_idleness.first().map(|&(since, _)| since)
    }

    /// Takes one that is due for a close or a ping.
    pub(super) fn take_due(&mut self, now: Time) -> Option<Box<Entry<H>>> {
        let &(due, key) = self.by_upkeep.first()?;
        (due <= now).then(|| self.take(key))?
    }

    /// Takes all, the freshest first.
    pub(super) fn take_all(&mut self) -> impl Iterator<Item = Box<Entry<H>>> + use<H> {
        self.by_upkeep.clear();
        self.by_idleness.clear();
        mem::take(&mut self.entries).into_values().rev()
    }

    pub(super) fn next_deadline(&self) -> Time {
        self.by_upkeep.first().map_or(Time::NEVER, |&(due, _)| due)
    }

    fn take(&mut self, key: Key) -> Option<Box<Entry<H>>> {
        let entry = self.entries.remove(&key)?;
        self.by_upkeep.remove(&(entry.upkeep_at(), key));
        self.by_idleness.remove(&(entry.idle_since(), key));
        Some(entry)
    }
}
