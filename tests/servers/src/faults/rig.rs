//! A server, a proxy and a client, wired together.

use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{mem, thread};

use super::census::Census;
use super::journal::Journal;
use super::protocol::{Contender, Order, now};
use super::remote::Remote;
use super::target::Target;
use super::{Audit, Fault, MAX_SIZE, Outcome, ServerKind, Usage};
use crate::{Options, Proxy, eventually};

/// How long after a fault a pool gets to recover, before that is called never.
const GIVE_UP: Duration = Duration::from_secs(20);

/// A pool under load in a process of its own, and all that it connects to.
pub struct Rig {
    // Declared first, because it reads from the rest.
    _census: Census,
    client: Remote,
    /// The pool under test.
    pub contender: Contender,
    /// What it connects to.
    pub kind: ServerKind,
    baseline: Usage,
    journal: Arc<Mutex<Journal>>,
    pub(super) proxy: Proxy,
    pub(super) server: Arc<dyn Target>,
}

impl Rig {
    /// Returns once the load is running. `client` must start a program that calls
    /// [`run_client`](super::run_client).
    pub fn start(client: Command, contender: Contender, kind: ServerKind, tls: bool) -> Self {
        // Taking turns also staggers the rigs' faults, and so their bursts of logins.
        static STARTING: Mutex<()> = Mutex::new(());
        let _turn = STARTING.lock().unwrap_or_else(PoisonError::into_inner);

        let options = Options::new();
        let server = kind.start(if tls { options.tls() } else { options });
        let proxy = Proxy::new(server.address());
        let journal = Arc::<Mutex<Journal>>::default();
        let client = Remote::start(client, journal.clone());
        eventually("the client is down to one thread", || {
            Usage::of(client.process()).threads == 1
        });
        let record = {
            let journal = journal.clone();
            move |sample| journal.lock().unwrap().samples.push(sample)
        };
        let rig = Self {
            _census: Census::start(server.clone(), client.process(), record),
            baseline: Usage::of(client.process()),
            client,
            contender,
            kind,
            journal,
            proxy,
            server,
        };
        let endpoint = rig.server.endpoint(rig.proxy.address());
        rig.order(Order::BuildPool(contender, endpoint));
        rig.order(Order::StartLoad);
        // The fault should meet a full pool.
        rig.before_release(|| ());
        rig.wait_for_service();
        rig
    }

    /// Causes a fault, lifts it, and watches the pool recover.
    pub fn suffer(&self, fault: Fault) -> Outcome {
        self.proxy.take_most_clients();
        let accepted = self.proxy.accepted();
        let began = fault.inflict(self);
        let lifted = now();
        let connects = self.proxy.accepted() - accepted;
        while !self.journal().has_settled(fault, lifted) && now() < lifted + GIVE_UP {
            thread::sleep(Duration::from_millis(50));
        }

        self.proxy.cut_silent_links();
        Outcome {
            fault,
            began,
            lifted,
            connects,
            most_clients: self.proxy.take_most_clients(),
            journal: self.journal().since(began),
        }
    }

    /// Stops the load, and holds every job so far against what the server has.
    pub fn audit(&self) -> Audit {
        self.order(Order::StopLoad);
        Audit::new(&self.journal().jobs, &*self.server)
    }

    /// How many connections the pool lends at once, up to [`MAX_SIZE`].
    pub fn capacity(&self) -> usize {
        self.order(Order::BorrowAll)
    }

    /// How many connections are open: by the pool's count, the proxy's and the server's.
    pub fn open_connections(&self) -> [usize; 3] {
        let by_pool = self.order(Order::CountOpen);
        [by_pool, self.proxy.clients(), self.server.connections()]
    }

    /// The bytes on the client's heap with the load paused, every connection closed and the workers
    /// gone. They are counted only if its global allocator is [`stats_alloc::INSTRUMENTED_SYSTEM`].
    pub fn heap_at_rest(&self) -> usize {
        self.order(Order::StopLoad);
        self.order(Order::EmptyPool);
        self.wait_for_workers_to_retire();
        let bytes = self.order(Order::WeighHeap);
        self.order(Order::StartLoad);
        self.wait_for_service();
        bytes
    }

    /// Waits until the pool has no thread but its timer.
    #[track_caller]
    pub fn wait_for_workers_to_retire(&self) {
        eventually("the workers retire", || {
            self.usage().threads <= self.baseline.threads + 1
        });
    }

    /// Drops the pool. The client lives on.
    pub fn drop_pool(&self) {
        self.order(Order::DropPool);
    }

    /// What the client held before it built the pool.
    pub fn baseline(&self) -> Usage {
        self.baseline
    }

    /// What it holds now.
    pub fn usage(&self) -> Usage {
        Usage::of(self.client.process())
    }

    /// The most that it has held since the last call, looked at ten times a second.
    pub fn take_peak_usage(&self) -> Usage {
        let samples = mem::take(&mut self.journal().samples);
        (samples.iter()).fold(self.usage(), |peak, sample| peak.max_of_each(sample.usage))
    }

    /// Acts while every connection is lent and about to be released, so that a hang meets the
    /// pool's own calls and not just a borrower's.
    pub(super) fn before_release<T>(&self, act: impl FnOnce() -> T) -> T {
        self.order(Order::Park(self.contender.seed().map_or(MAX_SIZE, |_| 1)));
        let result = act();
        self.order(Order::Unpark);
        result
    }

    pub(super) fn kill_connections(&self) {
        match (self.kind, self.contender.seed()) {
            // PgBouncer's KILL has crashed it amid logins, and this pool is always logging in.
            (ServerKind::PgBouncer, Some(_)) => self.server.restart(),
            _ => self.server.kill_connections(),
        }
    }

    pub(super) fn order(&self, order: Order) -> usize {
        self.client.order(order)
    }

    fn wait_for_service(&self) {
        let start = now();
        eventually("the load is served", || {
            self.journal().served_after(start).is_some()
        });
    }

    fn journal(&self) -> MutexGuard<'_, Journal> {
        self.journal.lock().unwrap()
    }
}
