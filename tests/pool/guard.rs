//! The congestion guard holds a pool back from a server that it slows, and starves nobody.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::prelude::*;

const SIZE: usize = 12;

/// Runs `watch` under more load than the pool can serve, on a server that does most with two
/// queries at once.
fn congested(rig: &Rig, watch: impl FnOnce()) {
    let running = AtomicU32::new(0);
    let query = || {
        let _loan = rig.get().unwrap();
        let rivals = running.fetch_add(1, Ordering::Relaxed) + 1;
        thread::sleep(Duration::from_micros(200) * rivals.max(2).pow(2));
        running.fetch_sub(1, Ordering::Relaxed);
    };
    repeating(2 * SIZE, query, watch);
}

/// Runs `watch` once the guard has halved the pool, with each kind of release side by side.
fn throttled(watch: impl Fn(&Rig) + Sync) {
    crowd(2, |which| {
        let rig = Rig::with(SIZE, |b| b.min_size(1).congestion_guard(true))
            .releasing(RELEASES[which])
            .filled();
        congested(&rig, || {
            rig.until(|status| status.ceiling <= SIZE / 2);
            watch(&rig);
        });
    });
}

#[test]
fn the_guard_lends_fewer_keeps_the_rest_idle_and_says_so() {
    throttled(|rig| {
        rig.until(|s| s.in_use <= SIZE / 2 && s.idle >= SIZE / 2 && s.waiting > 0);
        eventually(|| {
            rig.get_timeout(Duration::ZERO)
                .is_err_and(|e| e.report().unwrap().cause() == Cause::Throttled)
        });
        eventually(|| rig.diagnose().verdict() == Verdict::Throttled);
        assert_eq!(rig.fake.count(Close), 0);
    });
}

#[test]
fn long_holders_do_not_count_against_the_ceiling() {
    throttled(|rig| {
        let _long = rig.lend(SIZE - 1);
        for _ in 0..3 {
            promptly(|| drop(rig.get().unwrap()));
        }
    });
}

#[test]
fn nested_borrowers_who_fit_in_max_size_all_finish() {
    throttled(|rig| {
        let barrier = std::sync::Barrier::new(SIZE - 1);
        let answers = crowd(SIZE - 1, |_| {
            let outer = rig.get();
            barrier.wait();
            outer.and_then(|_outer| rig.get().map(drop))
        });
        answers.into_iter().for_each(Result::unwrap);
    });
}

#[test]
fn by_default_or_with_a_fixed_size_the_ceiling_stays_at_max_size() {
    crowd(2, |which| {
        let rig = Rig::with(SIZE, |b| match which {
            0 => b.min_size(1),
            _ => b.congestion_guard(true),
        });
        congested(&rig, || {
            eventually(|| {
                assert_eq!(rig.status().ceiling, SIZE);
                rig.fake.count(OnRelease) > 400
            });
        });
    });
}
