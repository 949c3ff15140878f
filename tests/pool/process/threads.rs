//! How many threads there are, and that they sleep.

use std::collections::HashSet;
use std::error::Error as _;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::{fmt, fs, process};

use ebbpool::{FnManager, InternalError};
use fork::Fork;
use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage, setrlimit};
use nix::sys::time::TimeValLike;

use super::in_own_process;
use crate::prelude::*;

fn own_status(field: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field));
    value
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

fn threads() -> u64 {
    own_status("Threads:")
}

/// Waits for a stretch of over a second in which other threads wake at most `wakes` times and
/// hardly any CPU is used.
#[track_caller]
fn await_rest(wakes: i64) {
    let usage = || {
        let usage = getrusage(UsageWho::RUSAGE_SELF).unwrap();
        let cpu = usage.user_time() + usage.system_time();
        (usage.voluntary_context_switches(), cpu.num_microseconds())
    };
    eventually(|| {
        let before = usage();
        thread::sleep(ms(1100));
        let after = usage();
        let (woken, cpu) = (after.0 - before.0 - 1, after.1 - before.1);
        eprintln!("in 1.1 s: {woken} wake-ups, {cpu} µs of CPU");
        woken <= wakes && cpu < 10_000
    });
}

/// Leaves too little address space for a stack. A limit on threads would not hold for root.
fn without_new_threads<T>(body: impl FnOnce() -> T) -> T {
    let (soft, hard) = getrlimit(Resource::RLIMIT_AS).unwrap();
    setrlimit(
        Resource::RLIMIT_AS,
        (own_status("VmSize:") + 1024) * 1024,
        hard,
    )
    .unwrap();
    let result = body();
    setrlimit(Resource::RLIMIT_AS, soft, hard).unwrap();
    result
}

/// r2d2 #43
#[test]
fn threads_follow_activity_and_three_hundred_quiet_pools_share_four_that_sleep() {
    in_own_process(|| {
        let baseline = threads();
        let build = |_| Pool::builder(Fake::default()).max_size(2).build().unwrap();
        let pools: Vec<_> = (0..300).map(build).collect();
        assert_eq!(threads(), baseline);
        for pool in &pools {
            pool.warm_up(PATIENCE).unwrap();
            drop(pool.get().unwrap());
        }

        let stuck = Rig::new(10);
        let gate = stuck.fake.gate(Reset);
        drop(stuck.lend(10));
        gate.await_arrivals(10);
        crowd(2, |number| {
            (0..20).for_each(|_| drop(pools[number].get().unwrap()))
        });
        let quiet_from = Instant::now();
        drop(gate);

        eventually(|| threads() <= baseline + 4);
        assert!(
            quiet_from.elapsed() >= Duration::from_secs(5),
            "workers retired early"
        );
        await_rest(0);
    });
}

#[test]
fn five_hundred_blocked_callers_sleep() {
    in_own_process(|| {
        let rig = Rig::with(4, |b| b.min_size(2));
        let held = rig.lend(4);
        let wait = |pool: Pool<Fake>| Caller::spawn(move || pool.get_timeout(HOUR).map(drop));
        let callers: Vec<_> = (0..500).map(|_| wait(rig.clone())).collect();
        rig.until(|status| status.waiting == 500);
        await_rest(20);
        drop(held);
        callers.into_iter().for_each(|c| c.result().unwrap());
    });
}

#[test]
fn one_call_after_another_goes_to_the_worker_that_ran_last() {
    in_own_process(|| {
        let rig = Rig::new(6);
        let gate = rig.fake.gate(Reset);
        drop(rig.lend(6));
        gate.await_arrivals(6);
        drop(gate);
        eventually(|| {
            let before = rig.fake.count(Reset);
            for _ in 0..10 {
                drop(rig.get().unwrap());
                rig.until(|status| status.idle == 6);
                thread::sleep(ms(1));
            }
            let resets = rig.fake.calls(Reset).split_off(before);
            HashSet::<_>::from_iter(resets.iter().map(|call| call.thread)).len() == 1
        });
    });
}

#[test]
fn a_first_thread_that_will_not_start_is_a_transient_error() {
    in_own_process(|| {
        let rig = Rig::new(2);
        let error = without_new_threads(|| promptly(|| rig.get())).unwrap_err();
        assert_says(format!("{error:#}"), &["could not start a thread: "]);
        assert!(
            error
                .source()
                .is_some_and(|source| source.is::<io::Error>()),
            "{error:?}"
        );
        assert_matches!(error, Error::Internal(InternalError::Spawn(_)));
        assert_eq!(rig.get().unwrap().id, 1);
    });
}

#[test]
fn calls_that_found_no_thread_get_one_unaided_and_leave_no_stale_cause() {
    in_own_process(|| {
        let rig = Rig::new(8);
        let (loans, gate) = (rig.lend(8), rig.fake.gate(Reset));
        without_new_threads(|| {
            drop(loans);
            pause();
            assert!(gate.arrivals() < 8);
            assert_eq!(rig.diagnose().verdict(), Verdict::NoThreads);
        });
        gate.await_arrivals(8);
        assert_eq!(rig.time_out().cause(), Cause::Checking);
    });
}

/// Its destructor blocks at a gate.
#[derive(thiserror::Error)]
#[error("it blocks")]
struct Blocks(Arc<Latch>);

impl fmt::Debug for Blocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

impl Drop for Blocks {
    fn drop(&mut self) {
        self.0.pass();
    }
}

#[test]
fn a_manager_whose_destructor_blocks_stalls_neither_its_last_borrower_nor_another_pool() {
    in_own_process(|| {
        for _ in 0..100 {
            let gate = Gate::default();
            let blocks = Blocks(gate.latch());
            let connect = move |_| Ok::<_, io::Error>(blocks.to_string());
            let pool = Pool::builder(FnManager::new(connect, |_, _| Ok(())));
            let loan = pool.build().unwrap().get().unwrap();
            Caller::spawn(move || drop(loan)).result();
            gate.await_arrivals(1);
            promptly(|| Rig::new(2).filled());
        }
    });
}

#[test]
fn an_error_whose_destructor_blocks_stalls_no_other_pool() {
    in_own_process(|| {
        let gate = Gate::default();
        let latch = gate.latch();
        let ping = move |(): &mut (), _| Err(Blocks(Arc::clone(&latch)));
        let pool = Pool::builder(FnManager::new(|_| Ok(()), ping));
        let pool = pool.build().unwrap();
        drop(pool.get().unwrap());
        gate.await_arrivals(1);
        promptly(|| Rig::new(2).filled());
    });
}

#[test]
fn a_child_builds_a_pool_of_its_own_while_the_parents_threads_still_linger() {
    in_own_process(|| {
        drop(Rig::new(4).filled());
        pause();
        let (mut parent, mut child) = UnixStream::pair().unwrap();
        if let Fork::Child = fork::fork().unwrap() {
            let rig = Rig::with(4, |b| b.keepalive(Some(ms(5)))).filled();
            eventually(|| rig.fake.count(Check) > 4);
            child.write_all(b"works").unwrap();
            process::exit(0);
        }
        drop(child);
        assert_eq!(io::read_to_string(&mut parent).unwrap(), "works");
    });
}
