//! The core on virtual time: single rules in `rules`, and random histories in `properties`.

mod properties;
mod rules;
mod sharing;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::{Now, Outcome, Slot, Task, Ticket, Wake};
use crate::config::Config;
use crate::error::{Error, Fault};
use crate::insight::Status;
use crate::manager::{Failure, Release};
use crate::policy::Time;
use crate::virtual_pool::{Entry, Virtual, VirtualLimit, VirtualPool, clocks};

const MS: Duration = Duration::from_millis(1);

/// Plays a pool's callers, workers and server, and checks what they see.
struct Rig {
    pool: VirtualPool,
    now: Time,
    callers: usize,
    waiting: BTreeMap<usize, Ticket>,
    /// Waiters that have been woken, and have yet to poll.
    woken: BTreeSet<usize>,
    errors: Vec<Error<io::Error>>,
    loans: Vec<Entry>,
    /// In the order in which they started. A connect comes with the connection that it opens.
    calls: Vec<(Slot, Task<Virtual>, u64)>,
    /// The pools that it has asked to have prompted.
    prompts: Vec<usize>,
    connects: u64,
    /// What the server has, from the start of a connect to the end of a close.
    server: BTreeSet<u64>,
    /// Connections that need a reset before their next loan.
    dirty: BTreeSet<u64>,
    /// Connections up to this one must not be lent again.
    invalid_up_to: u64,
}

impl Rig {
    fn new(config: Config) -> Self {
        Self::sharing(config, None)
    }

    fn sharing(config: Config, limit: Option<(VirtualLimit, usize)>) -> Self {
        Self {
            pool: VirtualPool::new(config, limit, 0),
            now: Time::ZERO,
            callers: 0,
            waiting: BTreeMap::new(),
            woken: BTreeSet::new(),
            errors: Vec::new(),
            loans: Vec::new(),
            calls: Vec::new(),
            prompts: Vec::new(),
            connects: 0,
            server: BTreeSet::new(),
            dirty: BTreeSet::new(),
            invalid_up_to: 0,
        }
    }

    fn clocks(&self) -> Now {
        clocks(self.now)
    }

    fn status(&self) -> Status {
        self.pool.core.status(self.clocks())
    }

    /// Returns the caller's number.
    fn get(&mut self) -> usize {
        self.callers += 1;
        match self.pool.get(self.now, self.callers) {
            Ok(entry) => self.hold(entry),
            Err(ticket) => _ = self.waiting.insert(self.callers, ticket),
        }
        self.take_effects();
        self.callers
    }

    fn hold(&mut self, entry: Entry) {
        assert!(!self.dirty.contains(&entry.conn), "lent with no reset");
        assert!(entry.conn > self.invalid_up_to, "lent after `invalidate`");
        self.loans.push(entry);
    }

    fn release(&mut self, loan: usize, release: Release) {
        let entry = self.loans.remove(loan);
        if !matches!(release, Release::Reuse | Release::ResetIfIdle) {
            self.dirty.insert(entry.conn);
        }
        self.pool.release(self.now, entry, release);
        self.take_effects();
    }

    fn poll(&mut self, caller: usize, reason: Wake) {
        self.woken.remove(&caller);
        (self.pool.core).poll(clocks(self.now), self.waiting[&caller], reason);
        self.take_effects();
        assert!(reason == Wake::Woken || !self.waiting.contains_key(&caller));
    }

    /// Ends a call, with `failure` if it can fail.
    fn finish(&mut self, call: usize, failure: Option<Failure>) {
        let (slot, task, opens) = self.calls.remove(call);
        let error = Arc::new(io::Error::other("as scripted"));
        let outcome = match (task, failure) {
            (Task::Connect, None) => Outcome::Connected(opens, ()),
            (Task::Connect, Some(kind)) => {
                self.server.remove(&opens);
                Outcome::ConnectFailed(Fault::Driver(error), kind)
            }
            (Task::Check(entry), None) => Outcome::Pinged(entry),
            (Task::Reset(entry), None) => {
                self.dirty.remove(&entry.conn);
                Outcome::Pinged(entry)
            }
            (Task::Check(entry) | Task::Reset(entry), Some(kind)) => {
                self.dirty.insert(entry.conn);
                Outcome::PingFailed {
                    entry,
                    error,
                    isolated: kind == Failure::Permanent,
                }
            }
            (Task::Close(conn), _) => {
                assert!(self.server.remove(&conn), "closed twice");
                Outcome::Closed
            }
        };
        self.pool.core.finish(clocks(self.now), slot, outcome);
        self.take_effects();
    }

    /// Lets `span` go by, with a tick at each deadline.
    fn pass(&mut self, span: Duration) {
        let end = self.now + span;
        while self.pool.core.next_deadline() <= end {
            self.now = self.now.max(self.pool.core.next_deadline());
            self.pool.core.tick(clocks(self.now));
            self.take_effects();
            assert!(self.pool.core.next_deadline() > self.now, "the timer spins");
        }
        self.now = end;
    }

    /// Lets every call pass and every woken waiter look, until nothing is left to do.
    fn run(&mut self) {
        while !self.calls.is_empty() || !self.woken.is_empty() {
            match self.woken.first() {
                Some(&caller) => self.poll(caller, Wake::Woken),
                None => self.finish(0, None),
            }
        }
    }

    /// Borrows until `count` are lent.
    fn lend(&mut self, count: usize) {
        let give_up = self.now + Duration::from_secs(600);
        while self.loans.len() < count {
            if self.waiting.is_empty() {
                self.get();
            } else {
                self.pass((self.pool.core.next_deadline() - self.now).min(20 * MS));
            }
            self.run();
            if self.errors.pop().is_some() {
                self.now = self.now + 100 * MS;
            }
            assert!(self.now < give_up, "starved at {:?}", self.status());
        }
    }

    fn release_all(&mut self, release: Release) {
        while !self.loans.is_empty() {
            self.release(0, release);
        }
    }

    fn take_effects(&mut self) {
        let effects = self.pool.core.take_effects();
        self.prompts.extend(effects.prompts);
        for (caller, answer) in effects.wakes {
            let Some(answer) = answer else {
                self.woken.insert(caller);
                continue;
            };
            assert!(self.waiting.remove(&caller).is_some(), "answered twice");
            self.woken.remove(&caller);
            match answer {
                Ok(loan) => self.hold(loan.entry),
                Err(error) => self.errors.push(error),
            }
        }
        for (slot, task) in effects.calls {
            if matches!(task, Task::Connect) {
                self.connects += 1;
                self.server.insert(self.connects);
                let status = self.status();
                assert!(self.server.len() <= status.max_size + status.abandoned);
            }
            self.calls.push((slot, task, self.connects));
        }
    }
}
