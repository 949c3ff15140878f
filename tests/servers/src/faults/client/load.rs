//! The borrowers.

use std::error::Error;
use std::iter;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Condvar, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::lag::{QueueClock, measure_lag};
use super::ledger::Written;
use super::lender::Lender;
use super::report;
use crate::faults::BORROWERS;
use crate::faults::protocol::{Contender, Entry, Event, Job, JobResult, now};

/// Sleeps keep the pool nearly full at little cost in CPU.
const HOLD: Duration = Duration::from_millis(50);
const LONGEST_PAUSE_MS: u64 = 80;

pub(super) type Write<P> = fn(&mut <P as Lender>::Connection, Entry) -> Written;

pub(super) struct Load<P: Lender> {
    shared: Arc<Shared<P>>,
    threads: Vec<JoinHandle<()>>,
    contender: Contender,
}

struct Shared<P: Lender> {
    pool: Arc<P>,
    write: Write<P>,
    next_id: AtomicU64,
    running: AtomicBool,
    /// How many borrowers are parked, while they are meant to park.
    parked: Mutex<Option<usize>>,
    parked_changed: Condvar,
}

impl<P: Lender> Load<P> {
    pub(super) fn new(pool: Arc<P>, write: Write<P>, contender: Contender) -> Self {
        let shared = Arc::new(Shared {
            pool,
            write,
            next_id: AtomicU64::new(1),
            running: AtomicBool::new(false),
            parked: Mutex::new(None),
            parked_changed: Condvar::new(),
        });
        Self {
            shared,
            threads: Vec::new(),
            contender,
        }
    }

    pub(super) fn start(&mut self) {
        self.shared.running.store(true, Relaxed);
        // The next order may leave no descriptors for the borrowers' clocks.
        let ready = Arc::new(Barrier::new(BORROWERS as usize + 1));
        for borrower in 0..BORROWERS {
            let mut rng = fastrand::Rng::with_seed(borrower);
            let (mut queue_clock, ready) = (None, ready.clone());
            self.repeat(move |shared| {
                let queue_clock = queue_clock.get_or_insert_with(|| {
                    let clock = QueueClock::of_this_thread();
                    ready.wait();
                    clock
                });
                report(Event::Job(shared.run_job(borrower, queue_clock)));
                thread::sleep(Duration::from_millis(rng.u64(..LONGEST_PAUSE_MS)));
            });
        }
        ready.wait();
        self.repeat(|_| measure_lag());
        if let Some(seed) = self.contender.seed() {
            let mut rng = fastrand::Rng::with_seed(seed ^ self.shared.next_id.load(Relaxed));
            self.repeat(move |shared| {
                shared.pool.disturb(&mut rng);
                thread::sleep(Duration::from_millis(rng.u64(..600)));
            });
        }
    }

    pub(super) fn stop(&mut self) {
        self.shared.running.store(false, Relaxed);
        for thread in self.threads.drain(..) {
            thread.join().unwrap();
        }
    }

    pub(super) fn park(&self, borrowers: usize) {
        let mut parked = self.shared.parked.lock().unwrap();
        *parked = Some(0);
        let too_few = |parked: &mut Option<usize>| *parked < Some(borrowers);
        drop(self.shared.parked_changed.wait_while(parked, too_few));
    }

    pub(super) fn unpark(&self) {
        *self.shared.parked.lock().unwrap() = None;
        self.shared.parked_changed.notify_all();
    }

    fn repeat(&mut self, mut step: impl FnMut(&Shared<P>) + Send + 'static) {
        let shared = self.shared.clone();
        self.threads.push(thread::spawn(move || {
            while shared.running.load(Relaxed) {
                step(&shared);
            }
        }));
    }
}

impl<P: Lender> Shared<P> {
    fn run_job(&self, borrower: u64, queue_clock: &QueueClock) -> Job {
        let id = self.next_id.fetch_add(1, Relaxed);
        let entry = Entry { id, borrower };
        let queued_before = queue_clock.read();
        let asked = now();
        let loan = self.pool.lend(borrower);
        let answered = now();
        let (result, release) = match loan {
            Err(error) => (JobResult::Refused(chain(&*error)), Duration::ZERO),
            Ok(mut conn) => {
                let result = match (self.write)(&mut conn, entry) {
                    Ok(()) => JobResult::Served,
                    Err(error) => JobResult::Failed(chain(&*error)),
                };
                thread::sleep(HOLD);
                self.park_if_asked();
                let dropped = now();
                drop(conn);
                (result, now() - dropped)
            }
        };
        Job {
            entry,
            asked,
            answered,
            release,
            lag: queue_clock.read() - queued_before,
            result,
        }
    }

    fn park_if_asked(&self) {
        let mut parked = self.parked.lock().unwrap();
        if let Some(count) = parked.as_mut() {
            *count += 1;
            self.parked_changed.notify_all();
            drop(self.parked_changed.wait_while(parked, |p| p.is_some()));
        }
    }
}

fn chain(error: &(dyn Error + 'static)) -> String {
    let causes = iter::successors(Some(error), |&error| error.source());
    let texts: Vec<_> = causes.map(ToString::to_string).collect();
    texts.join(": ")
}
