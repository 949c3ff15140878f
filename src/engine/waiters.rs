//! The callers who wait for a connection, and how they sleep.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use super::entry::Caller;
use super::free_if_empty;
use crate::cancel::Interrupt;
use crate::policy::{Discipline, Time};
use crate::sync::{self, Condvar, Mutex};

/// Where one caller sleeps. Its answer is posted here, so it wakes without the pool's lock.
pub(super) struct Mailbox<T> {
    contents: Mutex<Contents<T>>,
    pub(super) bell: Arc<Condvar>,
}

struct Contents<T> {
    answer: Option<T>,
    nudged: bool,
}

impl<T> Mailbox<T> {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self {
            contents: Mutex::new(Contents {
                answer: None,
                nudged: false,
            }),
            bell: Arc::new(Condvar::new()),
        })
    }

    /// The caller rings the bell, after it has released the pool's lock.
    pub(super) fn post(&self, answer: T) {
        self.contents.lock().answer = Some(answer);
    }

    /// Asks the sleeper to look at the pool again. Returns whether the bell must be rung.
    pub(super) fn nudge(&self) -> bool {
        !mem::replace(&mut self.contents.lock().nudged, true)
    }

    /// Sleeps until there is an answer, a nudge or no time left.
    pub(super) fn wait(&self, deadline: Time) -> Option<T> {
        let mut contents = self.contents.lock();
        while contents.answer.is_none()
            && !mem::take(&mut contents.nudged)
            && sync::wait(&self.bell, &mut contents, deadline)
        {}
        contents.answer.take()
    }
}

impl<T: Send> Interrupt for Mailbox<T> {
    fn interrupt(&self) {
        self.nudge();
        self.bell.notify_one();
    }
}

pub(super) struct Waiter<T> {
    pub(super) arrived: Time,
    pub(super) caller: Caller,
    /// Whether it will queue behind borrowers, and not only for a connect or a ping.
    pub(super) patient: bool,
    pub(super) mailbox: Arc<Mailbox<T>>,
}

/// A waiter's place in the queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

pub(super) struct Waiters<T> {
    queue: BTreeMap<Ticket, Waiter<T>>,
    issued: u64,
    /// How many in the queue are not patient.
    impatient: usize,
    discipline: Discipline,
    /// When the queue was last empty.
    formed: Time,
}

impl<T> Waiters<T> {
    pub(super) fn new(discipline: Discipline) -> Self {
        Self {
            queue: BTreeMap::new(),
            issued: 0,
            impatient: 0,
            discipline,
            formed: Time::ZERO,
        }
    }

    pub(super) fn join(&mut self, waiter: Waiter<T>) -> Ticket {
        if self.is_empty() {
            self.formed = waiter.arrived;
        }
        self.issued += 1;
        self.impatient += usize::from(!waiter.patient);
        self.queue.insert(Ticket(self.issued), waiter);
        Ticket(self.issued)
    }

    pub(super) fn contains(&self, ticket: Ticket) -> bool {
        self.queue.contains_key(&ticket)
    }

    /// `None` if the waiter has been answered.
    pub(super) fn leave(&mut self, ticket: Ticket) -> Option<Waiter<T>> {
        let waiter = self.queue.remove(&ticket)?;
        self.impatient -= usize::from(!waiter.patient);
        Some(waiter)
    }

    /// Takes the waiter whose turn it is.
    pub(super) fn next(&mut self, now: Time) -> Option<Waiter<T>> {
        if self.discipline.newest_first(self.formed, now) {
            self.leave(*self.queue.keys().next_back()?)
        } else {
            self.take_oldest()
        }
    }

    pub(super) fn take_oldest(&mut self) -> Option<Waiter<T>> {
        self.leave(self.first_ticket()?)
    }

    pub(super) fn oldest(&self) -> Option<&Waiter<T>> {
        self.queue.values().next()
    }

    /// The waiters that are not patient and have at least `room` others ahead.
    pub(super) fn impatient_beyond(&self, room: usize) -> Vec<Ticket> {
        if self.len() <= room {
            return Vec::new();
        }
        // Each was within the room when it joined, so this stops near the front of a long queue.
        let places = self.queue.iter().enumerate();
        let impatient = places.filter(|(_, (_, waiter))| !waiter.patient);
        let beyond = impatient
            .take(self.impatient)
            .filter(|&(place, _)| place >= room);
        beyond.map(|(_, (&ticket, _))| ticket).collect()
    }

    pub(super) fn first_ticket(&self) -> Option<Ticket> {
        self.queue.keys().next().copied()
    }

    /// When the oldest waiter is to be shed.
    pub(super) fn shed_at(&self) -> Time {
        self.oldest().map_or(Time::NEVER, |waiter| {
            self.discipline.shed_at(self.formed, waiter.arrived)
        })
    }

    pub(super) fn shrink_to_fit(&mut self) {
        free_if_empty(&mut self.queue);
    }

    pub(super) fn len(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }
}
