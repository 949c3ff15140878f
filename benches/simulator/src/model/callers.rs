//! What a request does between its arrival and its end.

use std::time::Duration;

use fastrand::Rng;

use crate::core::Ticket;
use crate::policy::Time;
use crate::virtual_pool::Entry;

#[derive(Clone, Copy, Debug)]
pub enum Script {
    /// Borrows, and runs a query.
    Plain,
    /// Then borrows a second connection, and runs another.
    Nested,
    /// Borrows, takes a lock that all share, and runs its query on a second connection.
    LockHolder,
    /// Borrows, and runs its query once this many have borrowed.
    Barrier(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Borrow,
    Query,
    /// Waits for the lock, which it keeps until it ends.
    Lock,
    /// Waits until this many are waiting so.
    Meet(usize),
    /// Keeps its connections this long without a query.
    Squat(Duration),
}

impl Script {
    pub(super) fn action(self, step: usize) -> Option<Action> {
        use Action::{Borrow, Lock, Meet, Query};
        match self {
            Self::Plain => [Borrow, Query].get(step).copied(),
            Self::Nested => [Borrow, Query, Borrow, Query].get(step).copied(),
            Self::LockHolder => [Borrow, Lock, Borrow, Query].get(step).copied(),
            Self::Barrier(size) => [Borrow, Meet(size), Query].get(step).copied(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Caller {
    Once,
    /// Thinks, and asks again.
    Looping,
    /// Keeps a connection this long without a query.
    Squatter(Duration),
}

pub(super) struct Request {
    pub(super) pool: usize,
    pub(super) caller: Caller,
    pub(super) arrived: Time,
    /// Its own, so that it does the same work under every strategy.
    pub(super) rng: Rng,
    /// How many of its actions have begun.
    pub(super) step: usize,
    pub(super) loans: Vec<Entry>,
    /// While it waits for a connection.
    pub(super) ticket: Option<Ticket>,
}

impl Request {
    pub(super) fn next_action(&mut self, script: Script) -> Option<Action> {
        self.step += 1;
        match self.caller {
            Caller::Squatter(hold) => [Action::Borrow, Action::Squat(hold)]
                .get(self.step - 1)
                .copied(),
            Caller::Once | Caller::Looping => script.action(self.step - 1),
        }
    }
}
