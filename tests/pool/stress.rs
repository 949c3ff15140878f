//! Everything at once, at random: faults, overruns, resizes and invalidations.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use ebbpool::Discipline;
use fastrand::Rng;
use parking_lot::Mutex;

use crate::prelude::*;

const LARGEST: usize = 6;
const TIMEOUT: Duration = ms(8);

struct Trial {
    rig: Rig,
    release: Release,
    excused: usize,
    rng: Mutex<Rng>,
    /// No connection up to this one may be lent again.
    invalid_through: AtomicUsize,
    loans: AtomicU64,
}

impl Trial {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (release, excused) = (RELEASES[seed as usize % 2], seed as usize / 2 % 2 * 2);
        let disciplines = [
            Discipline::Fifo,
            Discipline::NewestFirst,
            Discipline::ADAPTIVE,
        ];
        let rig = Rig::with(LARGEST, |b| {
            b.connect_timeout(TIMEOUT)
                .check_timeout(TIMEOUT)
                .max_abandoned(excused)
                .max_workers(rng.usize(2..=LARGEST))
                .max_waiters(rng.usize(..8))
                .discipline(disciplines[seed as usize % 3])
                .fail_fast(rng.bool())
                .check_after(ms(rng.u64(..30)))
                .keepalive(Some(ms(5)))
                .max_lifetime(Some(ms(50)))
                .max_uses(Some(200))
                .shrink_after(ms(10))
                .long_hold(Some(ms(2)))
                .observer(Journal::default())
        });
        rig.set_bound(LARGEST + excused);
        for step in [Connect, Check, Reset, Close, Classify, OnRelease] {
            let rng = Mutex::new(rng.fork());
            rig.fake.script_with(step, move || {
                let draw = rng.lock().u32(..200);
                misbehave(step, draw)
            });
        }
        Self {
            rig: rig.releasing(release),
            release,
            excused,
            rng: Mutex::new(rng),
            invalid_through: AtomicUsize::new(0),
            loans: AtomicU64::new(0),
        }
    }

    fn borrow(&self) {
        let mut rng = self.rng.lock().fork();
        let invalid_through = self.invalid_through.load(SeqCst);
        let timeout = Duration::from_micros(rng.u64(..5000));
        let Ok(mut loan) = self.rig.get_timeout(timeout) else {
            return thread::sleep(Duration::from_micros(200));
        };
        self.loans.fetch_add(1, SeqCst);
        assert!(loan.id > invalid_through, "lent after it was invalidated");
        assert!(!loan.dirty, "lent without a reset");
        loan.dirty = self.release == Release::Reset;
        match rng.u32(..100) {
            0 => Pooled::discard(loan),
            1 => drop(catch_unwind(AssertUnwindSafe(move || {
                let _loan = loan;
                panic_quietly()
            }))),
            2..20 => thread::sleep(Duration::from_micros(rng.u64(..1000))),
            _ => {}
        }
    }

    fn disturb(&self, rng: &mut Rng) {
        let rig = &self.rig;
        match rng.u32(..8) {
            0 => rig.fake.kill_all(),
            1 => drop(rig.warm_up(ms(1))),
            2 => drop(rig.diagnose()),
            3 | 4 => {
                let attempts = rig.fake.count(Connect);
                rig.invalidate();
                self.invalid_through.store(attempts, SeqCst);
            }
            _ => {
                let (old, max) = (rig.status().max_size, rng.usize(1..=LARGEST));
                rig.set_bound(old.max(max) + self.excused);
                rig.resize(rng.usize(..=max), max).unwrap();
                rig.until(|status| status.size <= max);
                rig.set_bound(max + self.excused);
            }
        }
        thread::sleep(ms(rng.u64(..6)));
    }
}

fn misbehave(step: Step, draw: u32) -> Outcome {
    match draw {
        0 => Outcome::Panic,
        1..4 => TRANSIENT,
        4 => PERMANENT,
        5 => Outcome::Fail(Failure::ServerFull),
        6..9 if !matches!(step, OnRelease | Classify) => {
            thread::sleep(TIMEOUT * (draw - 5));
            Outcome::Pass
        }
        _ => Outcome::Pass,
    }
}

#[test]
fn the_bound_and_the_books_hold_under_random_faults() {
    crowd(8, |seed| {
        let trial = Trial::new(seed as u64);
        let mut rng = trial.rng.lock().fork();
        repeating(
            6,
            || trial.borrow(),
            || {
                (0..200).for_each(|_| trial.disturb(&mut rng));
                // On a busy machine every call can overrun for a while, and nothing is lent.
                eventually(|| {
                    trial.disturb(&mut rng);
                    trial.loans.load(SeqCst) > 0
                });
            },
        );

        let (pool, loans) = (trial.rig.clone(), trial.loans.load(SeqCst));
        assert_eq!(pool.stats().counts.checkouts, loans, "seed {seed}");
        pool.invalidate();
        drop(trial);
        eventually(|| pool.status().abandoned == 0);
        let stats = pool.stats();
        let closes = CloseReason::ALL.iter().map(|&why| stats.counts.closes(why));
        assert_eq!(closes.sum::<u64>(), stats.counts.connects, "seed {seed}");
        assert_eq!(stats.hold.count(), stats.counts.checkouts, "seed {seed}");
    });
}
