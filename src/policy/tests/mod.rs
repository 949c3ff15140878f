//! The policies, one rule at a time and through random histories.

mod guard;
mod properties;
mod sizer;

use std::ops::Range;
use std::panic;
use std::time::Duration;

use fastrand::Rng;

use super::{Backoff, Sizing, Time, Tuning};

/// Checks a property on each seed, and names the first that breaks it.
pub(crate) fn for_each_seed(seeds: Range<u64>, property: fn(&mut Rng)) {
    for seed in seeds {
        let outcome = panic::catch_unwind(|| property(&mut Rng::with_seed(seed)));
        assert!(outcome.is_ok(), "broken with seed {seed}");
    }
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn at(millis: u64) -> Time {
    Time::ZERO + ms(millis)
}

/// The default settings.
fn sizing(min: usize, max: usize) -> Sizing {
    Sizing {
        min,
        max,
        target_wait: ms(20),
        shrink_after: ms(30_000),
        guard: true,
        tuning: Tuning::default(),
    }
}

#[test]
fn the_sizer_keeps_its_promises_through_random_histories() {
    for_each_seed(0..150, properties::sizer);
}

#[test]
fn the_backoff_keeps_its_promises_through_random_histories() {
    for_each_seed(0..100, properties::backoff);
}

#[test]
fn the_queue_disciplines_keep_their_promises_at_random_times() {
    for_each_seed(0..100, properties::queue);
}

#[test]
fn only_a_full_server_outlasts_a_success_that_raced_its_refusal() {
    use crate::manager::Failure::{Permanent, ServerFull, Transient};
    for (kind, started, left) in [
        (ServerFull, 5, Some(ServerFull)),
        (ServerFull, 10, None),
        (Transient, 5, None),
        (Permanent, 5, None),
    ] {
        let mut backoff = Backoff::new(0);
        backoff.on_failure(kind, at(0), at(10));
        backoff.on_success(at(started));
        assert_eq!(backoff.failure(), left, "{kind:?}, started at {started}");
    }
}
