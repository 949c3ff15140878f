//! The settings of the sizer.

use std::time::Duration;

/// The constants of the sizer. The defaults suit most pools: try `target_wait` and `shrink_after`
/// first.
///
/// ```
/// let mut tuning = ebbpool::Tuning::default();
/// tuning.initial_size = Some(8);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Tuning {
    /// The weight of a new sample in both averages: above 0, and at most 1. The default is 0.2.
    pub alpha: f64,
    /// The pressure above which the pool grows: between 0 and 1. The default is 0.3.
    pub pressure_threshold: f64,
    /// The idleness above which the pool shrinks: between 0 and 1. The default is 0.5.
    pub idleness_threshold: f64,
    /// The first target size, which is kept within `min_size` and `max_size`. The default is three
    /// times `min_size`. Connections still open only on demand.
    pub initial_size: Option<usize>,
    /// The most connects that run at once. By default callers get 4, or more if the queue would
    /// outlast a connect.
    pub connects_in_flight: Option<usize>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            alpha: 0.2,
            pressure_threshold: 0.3,
            idleness_threshold: 0.5,
            initial_size: None,
            connects_in_flight: None,
        }
    }
}

impl Tuning {
    /// The first setting that is wrong, and the values that it accepts.
    pub(crate) fn fault(&self) -> Option<(&'static str, &'static str)> {
        const SHARE: &str = "above 0 and below 1";
        let is_share = |value: f64| value > 0.0 && value < 1.0;
        if !(is_share(self.alpha) || self.alpha == 1.0) {
            Some(("tuning.alpha", "above 0 and at most 1"))
        } else if !is_share(self.pressure_threshold) {
            Some(("tuning.pressure_threshold", SHARE))
        } else if !is_share(self.idleness_threshold) {
            Some(("tuning.idleness_threshold", SHARE))
        } else if self.connects_in_flight == Some(0) {
            Some(("tuning.connects_in_flight", "at least 1"))
        } else {
            None
        }
    }
}

/// Everything that the sizer is told about its pool.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizing {
    pub(crate) min: usize,
    pub(crate) max: usize,
    pub(crate) target_wait: Duration,
    pub(crate) shrink_after: Duration,
    pub(crate) guard: bool,
    pub(crate) tuning: Tuning,
}
