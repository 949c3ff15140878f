//! What a rig and its client tell each other, as lines of JSON.

use std::io::{self, BufRead, Write};
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A reading of the monotonic clock, which means the same in every process.
pub type Moment = Duration;

pub(super) fn now() -> Moment {
    clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap().into()
}

/// The pool under test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Contender {
    /// ebbpool.
    Ebbpool,
    /// ebbpool with `max_abandoned(0)`.
    Strict,
    /// ebbpool, resized and invalidated at random while under load.
    Restless {
        /// Decides when and how.
        seed: u64,
    },
    /// Three restless pools under one limit, which is also resized, up to [`MAX_SIZE`](super::MAX_SIZE).
    Sharing {
        /// Decides when and how.
        seed: u64,
    },
    /// r2d2.
    R2d2,
}

impl Contender {
    /// How many pools the borrowers are spread over.
    pub fn pools(self) -> usize {
        match self {
            Self::Sharing { .. } => 3,
            _ => 1,
        }
    }

    /// The seed of its resizes and invalidations, if it has any.
    pub(super) fn seed(self) -> Option<u64> {
        match self {
            Self::Restless { seed } | Self::Sharing { seed } => Some(seed),
            _ => None,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Endpoint {
    Postgres { url: String, ca_pem: String },
    Imap { port: u16, ca_pem: Option<String> },
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Order {
    BuildPool(Contender, Endpoint),
    StartLoad,
    StopLoad,
    /// Has borrowers stop just before they release, and is done once this many have.
    Park(usize),
    Unpark,
    /// Makes every attempt to open a descriptor fail.
    DenyDescriptors,
    AllowDescriptors,
    /// Answers with how many connections could be borrowed at once.
    BorrowAll,
    /// Answers with how many connections the pool says are open.
    CountOpen,
    /// Has the pool close every connection.
    EmptyPool,
    /// Answers with the bytes that are allocated.
    WeighHeap,
    DropPool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Event {
    /// The client has started, or has carried out an order.
    Done(usize),
    Job(Job),
    /// A thread should have been running, and the machine was too busy.
    Lag(Span),
    /// A connect that succeeded.
    Login(Span),
    /// A call overran its timeout.
    Abandoned,
    /// A connect that was abandoned.
    OverdueLogin(Span),
}

/// One borrower's turn: get a connection, write an entry, hold the connection, release it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub(super) entry: Entry,
    /// When it called `get`.
    pub asked: Moment,
    /// When `get` returned.
    pub answered: Moment,
    /// How long it took to drop the connection.
    pub release: Duration,
    /// How long its thread waited for a core in all, by the kernel's count.
    pub(super) lag: Duration,
    /// How it went.
    pub result: JobResult,
}

/// How a job went.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobResult {
    /// The server acknowledged its write.
    Served,
    /// `get` failed, with this chain of errors.
    Refused(String),
    /// It got a connection, and its write failed with this chain of errors.
    Failed(String),
}

/// What a job writes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) id: u64,
    pub(super) borrower: u64,
}

impl Entry {
    /// A careless job returns its connection with a change that it has not committed.
    pub(super) fn is_careless(self) -> bool {
        self.id.is_multiple_of(4)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Span {
    pub(super) from: Moment,
    pub(super) until: Moment,
}

impl Span {
    pub(super) fn length(&self) -> Duration {
        self.until - self.from
    }

    pub(super) fn overlap(&self, other: Self) -> Duration {
        (self.until.min(other.until)).saturating_sub(self.from.max(other.from))
    }
}

pub(super) fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    to.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

pub(super) fn receive<T: DeserializeOwned>(from: impl BufRead) -> impl Iterator<Item = T> {
    (from.lines().map_while(Result::ok)).map(|line| serde_json::from_str(&line).unwrap())
}
