//! A clock that moves only when a model moves it, so that no timeout makes up for a lost wake-up.

use std::time::{Duration, Instant};

use super::{Crossing, Unseen, threads};
use crate::policy::Time;

#[derive(Default)]
pub(crate) struct Clock {
    time: Unseen<Time>,
    crossing: Crossing,
}

loom::lazy_static!(pub(crate) static ref CLOCK: Clock = Clock::default(););

pub(crate) fn now() -> Time {
    CLOCK.crossing.read();
    CLOCK.time.load()
}

/// The time after `span`, for the one thread that moves the clock.
pub(crate) fn after(span: Duration) -> Time {
    CLOCK.time.load() + span
}

pub(crate) fn time_until(_deadline: Instant) -> Duration {
    panic!("an `Instant` means nothing on the models' clock: use `get_timeout`")
}

/// Moves the clock on to `time`, and then times out each sleeper that is due.
pub(crate) fn advance_to(time: Time) {
    CLOCK.crossing.write();
    CLOCK.time.with(|now| *now = time.max(*now));
    threads::time_out(time);
}
