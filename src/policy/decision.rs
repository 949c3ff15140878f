//! What the sizer decides.

use std::fmt;
use std::time::Duration;

/// A change in a pool's size, with the signal behind it.
///
/// It displays as it is logged: `grow size=7 pressure=0.41 waited=38ms`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Decision {
    /// Callers waited, so the target size rose.
    #[non_exhaustive]
    Grow {
        /// The new target size.
        size: usize,
        /// The average of recent waits, from 0 (none) to 1 (`target_wait` or more).
        pressure: f64,
        /// How long the oldest caller had waited.
        waited: Duration,
    },
    /// Connections stood idle, so some are closed.
    #[non_exhaustive]
    Shrink {
        /// How many connections stay.
        size: usize,
        /// The average share of connections that were idle.
        idleness: f64,
    },
    /// The congestion guard moved its limit on connections lent at once.
    #[non_exhaustive]
    Ceiling {
        /// The new limit. At `max_size` it holds nobody back.
        size: usize,
        /// How many connections were lent on average, as last measured.
        busy: f64,
        /// How many were returned each second, as last measured.
        throughput: f64,
    },
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Grow {
                size,
                pressure,
                waited,
            } => {
                let waited = waited.as_millis();
                write!(
                    f,
                    "grow size={size} pressure={pressure:.2} waited={waited}ms"
                )
            }
            Self::Shrink { size, idleness } => {
                write!(f, "shrink size={size} idleness={idleness:.2}")
            }
            Self::Ceiling {
                size,
                busy,
                throughput,
            } => write!(
                f,
                "ceiling size={size} busy={busy:.1} throughput={throughput:.0}/s"
            ),
        }
    }
}
