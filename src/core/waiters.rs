//! The queue of callers.
//!
//! Waiters are served in order. But a connection that is handed to a sleeper is useless until that
//! thread runs, so strict order would cost a context switch for every checkout. Newcomers may
//! therefore overtake while the oldest waiter has waited under 1 ms, and for 100 µs after a waiter
//! was last served. Meanwhile the oldest is woken to compete with them. Beside a long hold a
//! context switch costs little, so the second allowance is only for pools with short ones.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Caller;
use crate::policy::{Discipline, OVERTAKE, Time};

const OVERTAKE_AFTER_SERVING: Duration = Duration::from_micros(100);
const SHORT_HOLD: Duration = Duration::from_micros(250);

/// A caller's place in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    pub(crate) arrived: Time,
    number: u64,
}

pub(super) struct Waiter<W> {
    pub(super) ticket: Ticket,
    pub(super) handle: W,
    pub(super) caller: Caller,
    /// Whether it will queue behind borrowers, and not only for a connect or a ping.
    pub(super) may_queue: bool,
}

pub(super) struct Waiters<W> {
    queue: BTreeMap<Ticket, Waiter<W>>,
    issued: u64,
    /// How many in the queue may not queue behind borrowers.
    impatient: usize,
    discipline: Discipline,
    /// When the queue was last empty.
    formed: Time,
    last_served: Option<Time>,
    /// The waiter that has been woken to look for a connection, until it does.
    woken: Option<Ticket>,
}

impl<W: Clone> Waiters<W> {
    pub(super) fn new(discipline: Discipline) -> Self {
        Self {
            queue: BTreeMap::new(),
            issued: 0,
            impatient: 0,
            discipline,
            formed: Time::ZERO,
            last_served: None,
            woken: None,
        }
    }

    pub(super) fn ticket(&mut self, arrived: Time) -> Ticket {
        self.issued += 1;
        let number = self.issued;
        Ticket { arrived, number }
    }

    pub(super) fn join(&mut self, waiter: Waiter<W>, now: Time) {
        if self.is_empty() {
            self.formed = now;
        }
        self.impatient += usize::from(!waiter.may_queue);
        self.queue.insert(waiter.ticket, waiter);
    }

    /// `None` if the waiter has been answered.
    pub(super) fn leave(&mut self, ticket: Ticket) -> Option<Waiter<W>> {
        let waiter = self.queue.remove(&ticket)?;
        self.impatient -= usize::from(!waiter.may_queue);
        self.note_awake(ticket);
        Some(waiter)
    }

    /// Takes the waiter whose turn it is.
    pub(super) fn serve_next(&mut self, now: Time, usual_hold: Duration) -> Option<Waiter<W>> {
        let next = match self.discipline.newest_first(self.formed, now) {
            true => self.queue.last_key_value(),
            false => self.queue.first_key_value(),
        };
        let ticket = *next?.0;
        self.last_served = (usual_hold < SHORT_HOLD).then_some(now);
        self.leave(ticket)
    }

    pub(super) fn take_oldest(&mut self) -> Option<Waiter<W>> {
        self.leave(self.oldest()?)
    }

    /// Takes a waiter that the discipline turns away.
    pub(super) fn shed(&mut self, now: Time) -> Option<Waiter<W>> {
        (self.next_deadline() <= now).then(|| self.take_oldest())?
    }

    /// Takes a waiter that may not queue behind borrowers, and has at least `room` others ahead.
    pub(super) fn take_impatient(&mut self, room: usize) -> Option<Waiter<W>> {
        if self.len() <= room {
            return None;
        }
        // Each was within the room when it joined, so this stops near the front of a long queue.
        let places = self.queue.values().enumerate();
        let impatient = places.filter(|(_, waiter)| !waiter.may_queue);
        let (_, beyond) = (impatient.take(self.impatient)).find(|&(place, _)| place >= room)?;
        self.leave(beyond.ticket)
    }

    pub(super) fn wake_oldest(&mut self) -> Option<W> {
        let (&ticket, oldest) = self.queue.first_key_value()?;
        self.woken = Some(ticket);
        Some(oldest.handle.clone())
    }

    pub(super) fn note_awake(&mut self, ticket: Ticket) {
        self.woken.take_if(|woken| *woken == ticket);
    }

    /// Whether a woken waiter is on its way to the idle queue, so connections can be left there.
    pub(super) fn is_fetching(&self, now: Time) -> bool {
        self.woken.is_some() && now < self.overtake_until()
    }

    /// Until when a newcomer may take a connection ahead of the queue.
    pub(super) fn overtake_until(&self) -> Time {
        let after_serving = self.last_served.map(|at| at + OVERTAKE_AFTER_SERVING);
        self.oldest().map_or(Time::NEVER, |oldest| {
            (oldest.arrived + OVERTAKE).max(after_serving.unwrap_or_default())
        })
    }

    /// When the oldest waiter is to be shed.
    pub(super) fn next_deadline(&self) -> Time {
        self.oldest().map_or(Time::NEVER, |oldest| {
            self.discipline.shed_at(self.formed, oldest.arrived)
        })
    }

    pub(super) fn oldest(&self) -> Option<Ticket> {
        self.queue.first_key_value().map(|(&ticket, _)| ticket)
    }

    pub(super) fn oldest_wait(&self, now: Time) -> Duration {
        now - self.oldest().map_or(now, |oldest| oldest.arrived)
    }

    pub(super) fn contains(&self, ticket: Ticket) -> bool {
        self.queue.contains_key(&ticket)
    }

    pub(super) fn len(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }
}
