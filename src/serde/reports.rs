//! How a pool's reports serialize. Times are in seconds.

use serde::ser::{Serialize, SerializeStruct, Serializer};

use crate::{CloseReason, Counts, Diagnosis, Histogram, Stats, Status, Verdict};

/// Serializes `$type` as a struct of the fields that are listed, and then of those that are
/// computed from `$it`.
macro_rules! report {
    ($type:ident { $($field:ident),* } $it:ident => { $($key:ident: $value:expr,)* }) => {
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let $it = self;
                let keys = [$(stringify!($field),)* $(stringify!($key),)*];
                let mut report = serializer.serialize_struct(stringify!($type), keys.len())?;
                $(report.serialize_field(stringify!($field), &$it.$field)?;)*
                $(report.serialize_field(stringify!($key), &$value)?;)*
                report.end()
            }
        }
    };
}

report!(Status {
    size, open, idle, in_use, checking, opening, closing, stuck, abandoned, waiting, target,
    ceiling, min_size, max_size
} status => {});

report!(Counts {
    checkouts, timeouts, refusals, shed, cancellations, connects, connect_failures, abandoned
} counts => {
    closes: Closes(counts),
});

report!(Histogram {} times => {
    count: times.count(),
    mean_seconds: times.mean().as_secs_f64(),
    p50_seconds: times.p50().as_secs_f64(),
    p99_seconds: times.p99().as_secs_f64(),
    max_seconds: times.max().as_secs_f64(),
});

report!(Stats { status, counts, wait, hold, connect, check, pressure, idleness } stats => {
    occupancy: stats.occupancy(),
    elapsed_seconds: stats.elapsed.as_secs_f64(),
    oldest_wait_seconds: stats.oldest_wait.as_secs_f64(),
});

report!(Diagnosis {} diagnosis => {
    verdict: diagnosis.verdict(),
    message: diagnosis.to_string(),
});

impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The closes of each reason.
struct Closes<'a>(&'a Counts);

impl Serialize for Closes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let reasons = CloseReason::ALL.iter();
        serializer.collect_map(reasons.map(|&reason| (reason.to_string(), self.0.closes(reason))))
    }
}
