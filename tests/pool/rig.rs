//! A pool over the fake, and ways to wait for it.

use std::error::Error as _;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ebbpool::{Builder, CloseReason, Error, Failure, Pool, Pooled, Release, Report, Status};

use crate::fake::{Fake, Refusal};

/// How long a test waits for what must happen.
pub const PATIENCE: Duration = Duration::from_secs(15);
/// How long a test watches for what must not, and the timeout of a caller who is to time out.
pub const MOMENT: Duration = ms(40);
/// A timeout that only a call at a gate overruns.
pub const OVERRUN: Duration = ms(500);
pub const HOUR: Duration = Duration::from_secs(3600);

/// The two ways in which a healthy connection returns.
pub const RELEASES: [Release; 2] = [Release::Reset, Release::Reuse];

pub type Loan = Pooled<Fake>;
pub type Answer = Result<Loan, Error<Refusal>>;

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Dropping it checks what must hold after any test: the server never saw more than the bound, the
/// pool can lend `max_size` at once, and closing it leaves nothing open.
pub struct Rig {
    pub fake: Fake,
    pool: Pool<Fake>,
    bound: AtomicUsize,
}

/// A fixed pool, in which nothing happens on time alone unless a test asks for it.
pub fn builder(fake: &Fake, size: usize) -> Builder<Fake> {
    Pool::builder(fake.clone())
        .min_size(size)
        .max_size(size)
        .acquire_timeout(PATIENCE)
        .connect_timeout(HOUR)
        .check_timeout(HOUR)
        .check_after(HOUR)
}

impl Rig {
    pub fn new(size: usize) -> Self {
        Self::with(size, |builder| builder)
    }

    pub fn with(size: usize, settings: impl FnOnce(Builder<Fake>) -> Builder<Fake>) -> Self {
        let fake = Fake::default();
        let pool = settings(builder(&fake, size)).build().unwrap();
        let bound = AtomicUsize::new(size);
        Self { fake, pool, bound }
    }

    pub fn releasing(self, release: Release) -> Self {
        self.fake.release_as(release);
        self
    }

    /// With every connection open and idle.
    #[track_caller]
    pub fn filled(self) -> Self {
        let size = self.status().max_size;
        drop(self.lend(size));
        self.until(|status| status.idle == size);
        self
    }

    /// Checks the bound so far, and sets the one from now on.
    #[track_caller]
    pub fn set_bound(&self, bound: usize) {
        let (peak, old) = (
            self.fake.take_peak(),
            self.bound.swap(bound, Ordering::Relaxed),
        );
        assert!(peak <= old, "the server saw {peak}, with a bound of {old}");
    }

    #[track_caller]
    pub fn lend(&self, count: usize) -> Vec<Loan> {
        let mut loans = Vec::new();
        while loans.len() < count {
            loans.push(self.get().unwrap());
        }
        loans
    }

    #[track_caller]
    pub fn until(&self, reached: impl Fn(Status) -> bool) {
        let in_time = poll(|| reached(self.status()));
        assert!(in_time, "the pool stayed at {:?}", self.status());
    }

    /// Runs `call` on another thread, and returns once it has joined the queue.
    #[track_caller]
    pub fn queue<T: Send + 'static>(
        &self,
        call: impl FnOnce(Pool<Fake>) -> T + Send + 'static,
    ) -> Caller<T> {
        let (pool, before) = (self.pool.clone(), self.status().waiting);
        let caller = Caller::spawn(move || call(pool));
        self.until(|status| status.waiting > before);
        caller
    }

    #[track_caller]
    pub fn waiter(&self) -> Caller<Answer> {
        self.queue(|pool| pool.get())
    }

    pub fn waiters(&self, count: usize) -> Vec<Caller<Answer>> {
        (0..count).map(|_| self.waiter()).collect()
    }

    /// The report of a caller who waits a moment in vain.
    #[track_caller]
    pub fn time_out(&self) -> Report<Refusal> {
        timeout_of(self.get_timeout(MOMENT))
    }

    /// Runs `watch` while `threads` borrow, hold for `hold` and return, over and over.
    pub fn under_load<T>(&self, threads: usize, hold: Duration, watch: impl FnOnce() -> T) -> T {
        let borrow = || {
            let _loan = self.get().unwrap();
            thread::sleep(hold);
        };
        repeating(threads, borrow, watch)
    }

    pub fn closes(&self, reason: CloseReason) -> u64 {
        self.stats().counts.closes(reason)
    }
}

impl Deref for Rig {
    type Target = Pool<Fake>;

    fn deref(&self) -> &Pool<Fake> {
        &self.pool
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.fake.heal();
        if thread::panicking() {
            return;
        }
        let (mut loans, size) = (Vec::new(), self.status().max_size);
        for _ in 0..size {
            eventually(|| match self.get_timeout(PATIENCE) {
                Ok(loan) => {
                    loans.push(loan);
                    true
                }
                // Some settings refuse callers during a back-off. Only a test closes its pool.
                Err(error) => matches!(error, Error::Closed),
            });
        }
        drop(loans);
        assert_eq!(self.close(PATIENCE).size, 0);
        eventually(|| self.fake.live() == 0);
        self.set_bound(0);
    }
}

/// A call on another thread.
pub struct Caller<T>(JoinHandle<T>);

impl<T: Send + 'static> Caller<T> {
    pub fn spawn(call: impl FnOnce() -> T + Send + 'static) -> Self {
        Self(thread::spawn(call))
    }

    pub fn is_done(&self) -> bool {
        self.0.is_finished()
    }

    #[track_caller]
    pub fn result(self) -> T {
        eventually(|| self.is_done());
        self.0.join().unwrap()
    }
}

/// Waits for every caller to be served.
pub fn served(callers: Vec<Caller<Answer>>) -> Vec<Loan> {
    callers.into_iter().map(|c| c.result().unwrap()).collect()
}

/// Returns whether it became so in time.
pub fn poll(mut done: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !done() {
        if started.elapsed() > PATIENCE {
            return false;
        }
        thread::sleep((started.elapsed() / 8).clamp(Duration::from_micros(100), ms(10)));
    }
    true
}

#[track_caller]
pub fn eventually(done: impl FnMut() -> bool) {
    assert!(poll(done), "still not so after {PATIENCE:?}");
}

/// Gives what must not happen the time to.
pub fn pause() {
    thread::sleep(MOMENT);
}

pub fn timed<T>(call: impl FnOnce() -> T) -> (T, Duration) {
    let started = Instant::now();
    (call(), started.elapsed())
}

/// Runs a call that must not wait. Whatever it could wait for takes `PATIENCE` or for ever.
#[track_caller]
pub fn promptly<T>(call: impl FnOnce() -> T) -> T {
    let (result, took) = timed(call);
    assert!(took < PATIENCE / 5, "took {took:?}");
    result
}

/// Runs `call` on `threads` threads at once, and gives each its number.
pub fn crowd<T: Send>(threads: usize, call: impl Fn(usize) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let call = &call;
        let spawn = |number| scope.spawn(move || call(number));
        let threads: Vec<_> = (0..threads).map(spawn).collect();
        threads.into_iter().map(|t| t.join().unwrap()).collect()
    })
}

/// Runs `watch` while `threads` repeat `work`.
pub fn repeating<T>(threads: usize, work: impl Fn() + Sync, watch: impl FnOnce() -> T) -> T {
    /// Stops the threads also when `watch` panics.
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let stopped = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = Stop(&stopped);
        for _ in 0..threads {
            scope.spawn(|| {
                while !stopped.load(Ordering::Relaxed) {
                    work();
                }
            });
        }
        watch()
    })
}

#[track_caller]
pub fn timeout_of(answer: Answer) -> Report<Refusal> {
    match answer {
        Err(Error::Timeout(report)) => report,
        other => panic!("not a timeout: {other:?}"),
    }
}

/// The kind of the driver's error, if that is the source.
pub fn source_of(error: &Error<Refusal>) -> Option<Failure> {
    Some(error.source()?.downcast_ref::<Refusal>()?.0)
}

/// Sorted.
pub fn ids(loans: &[Loan]) -> Vec<usize> {
    let mut ids: Vec<_> = loans.iter().map(|loan| loan.id).collect();
    ids.sort_unstable();
    ids
}

/// Like `assert!(matches!(..))`, but shows the value.
macro_rules! assert_matches {
    ($value:expr, $pattern:pat $(if $guard:expr)?) => {
        match $value {
            $pattern $(if $guard)? => {}
            ref other => panic!("{other:?} is not {}", stringify!($pattern $(if $guard)?)),
        }
    };
}
pub(crate) use assert_matches;

#[track_caller]
pub fn assert_says(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(!text.contains(['\n', '\r']), "{text:?} is not one line");
    for part in parts {
        assert!(text.contains(part), "{text:?} lacks {part:?}");
    }
}
