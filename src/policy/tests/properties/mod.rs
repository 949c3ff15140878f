//! What the policies promise whatever happens. Each check makes up a history from its generator.

mod backoff;
mod queue;
mod sizer;

pub(super) use backoff::backoff;
pub(super) use queue::queue;
pub(super) use sizer::sizer;

use std::time::Duration;

use fastrand::Rng;

/// From a microsecond to `longest`, with each order of magnitude equally likely.
fn span(rng: &mut Rng, longest: Duration) -> Duration {
    Duration::from_micros((longest.as_micros() as f64).powf(rng.f64()) as u64)
}

/// A value for a setting, which is often an extreme.
fn setting(rng: &mut Rng) -> Duration {
    match rng.u8(0..6) {
        0 => Duration::ZERO,
        1 => Duration::MAX,
        _ => span(rng, Duration::from_secs(100)),
    }
}
