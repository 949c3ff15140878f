//! Runs the core on one thread and on virtual time, for its tests and for the simulator.

use std::cell::RefCell;
use std::io;
use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;

use crate::config::Config;
use crate::core::{self, Core, Host, Ledger, Membership, Now, Request, Return, Ticket, Unfinished};
use crate::engine::Idle;
use crate::manager::Release;
use crate::policy::Time;

/// A connection, a caller and a pool are just numbers.
pub(crate) struct Virtual;

impl Host for Virtual {
    type Connection = u64;
    type Error = io::Error;
    type Pool = ();
    type Waiter = usize;
    type IdleQueue = Idle<Self>;
    type Limit = VirtualLimit;
    type Peer = usize;

    fn with_ledger<R>(limit: &VirtualLimit, visit: impl FnOnce(&mut Ledger<usize>) -> R) -> R {
        visit(&mut limit.borrow_mut())
    }
}

pub(crate) type VirtualLimit = Rc<RefCell<Ledger<usize>>>;
pub(crate) type Entry = Box<core::Entry<Virtual>>;

/// Takes the lock-free paths where the engine would. Its owner carries out the core's effects.
pub(crate) struct VirtualPool {
    pub(crate) core: Core<Virtual>,
    idle: Arc<Idle<Virtual>>,
    max_waiters: usize,
}

/// Both clocks are exact.
pub(crate) fn clocks(time: Time) -> Now {
    Now {
        rough: time,
        exact: time,
    }
}

impl VirtualPool {
    /// A shared limit comes with the number by which this pool is to be prompted.
    pub(crate) fn new(config: Config, limit: Option<(VirtualLimit, usize)>, seed: u64) -> Self {
        let share = limit.map(|(limit, me)| Membership::new(limit, me, Arc::clone(&config.name)));
        let idle = Arc::new(Idle::new(config.max_size));
        Self {
            max_waiters: config.max_waiters,
            core: Core::new(config, Arc::clone(&idle), share, clocks(Time::ZERO), seed),
            idle,
        }
    }

    /// A caller who gets a ticket finds its answer in the effects.
    pub(crate) fn get(&mut self, time: Time, waiter: usize) -> Result<Entry, Ticket> {
        let (now, caller) = (clocks(time), Location::caller());
        core::try_checkout(&*self.idle, &now, caller).map_err(|rejected| {
            let request = Request {
                waiter,
                caller,
                max_waiters: self.max_waiters,
                retry_of: None,
                rejected,
            };
            self.core.get(now, request)
        })
    }

    pub(crate) fn release(&mut self, time: Time, entry: Entry, release: Release) {
        let now = clocks(time);
        match core::try_return(&*self.idle, &now, entry, release) {
            Ok(()) => {}
            Err(Unfinished::Refused(entry)) => {
                self.core.take_back(now, entry, Return::Released(release));
            }
            Err(Unfinished::Late(overflow)) => self.core.late_return(now, overflow),
        }
    }
}
