//! The concurrent core.
//!
//! A checkout or a return that nobody else cares about uses only the idle queue (`idle`,
//! `checkout`). All else happens in a *turn* under the pool's one lock: an event changes the state,
//! the pool settles, and what must be done about it is done after unlocking (`turn`).
//!
//! Waiters are served in order, by direct hand-off. Only while the oldest has waited under 1 ms is a
//! connection left in the idle queue, and that waiter woken to compete with newcomers for it.

mod calls;
mod checkout;
mod entry;
mod idle;
mod lending;
mod lifecycle;
mod placement;
mod reports;
mod slots;
mod supply;
#[cfg(test)]
mod tests;
mod turn;
mod upkeep;
mod waiters;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

pub(crate) use checkout::{Request, Return};
pub(crate) use entry::Entry;
use idle::IdleQueue;
use turn::State;

use crate::config::{Config, Shape};
use crate::insight::Audience;
use crate::manager::Manager;
use crate::runtime;
use crate::sync::{AtomicU64, Condvar, Mutex};

pub(crate) struct Engine<M: Manager> {
    me: Weak<Self>,
    pub(crate) manager: M,
    pub(crate) config: Config,
    sweep_period: Duration,
    audience: Audience,
    idle: IdleQueue<Entry<M>>,
    /// Advances, under the lock, when all proof that connections are good becomes void.
    epoch: AtomicU64,
    state: Mutex<State<M>>,
    /// Notified after each turn while the pool is warming up or closing.
    slots_changed: Condvar,
}

impl<M: Manager> Engine<M> {
    pub(crate) fn new(manager: M, shape: &Shape, config: Config, audience: Audience) -> Arc<Self> {
        Arc::new_cyclic(|me| Self {
            me: me.clone(),
            manager,
            audience,
            idle: IdleQueue::new(shape.max_size),
            epoch: AtomicU64::new(0),
            state: Mutex::new(State::new(shape)),
            sweep_period: config.sweep_period(shape),
            slots_changed: Condvar::new(),
            config,
        })
    }
}

impl<M: Manager> Drop for Engine<M> {
    fn drop(&mut self) {
        runtime::cancel_alarm(self.me.clone());
    }
}

/// An emptied map keeps its root node, which is most of a kilobyte.
fn free_if_empty<K, V>(map: &mut BTreeMap<K, V>) {
    if map.is_empty() {
        map.clear();
    }
}
