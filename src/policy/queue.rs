//! Which waiter is served next, and which are turned away.

use std::time::Duration;

use super::Time;

/// Newcomers may overtake a waiter for this long, which saves a context switch per checkout.
pub(crate) const OVERTAKE: Duration = Duration::from_millis(1);

/// The order in which waiting callers are served.
///
/// Under overload it changes who waits and for how long, not how much work gets done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Discipline {
    /// First in, first out.
    #[default]
    Fifo,
    /// The newest caller first. Those who are served wait little; the others time out.
    NewestFirst,
    /// First in, first out until the queue stands, then newest first, and callers who have waited
    /// too long get `Error::Shed`. See [`Discipline::ADAPTIVE`] for usual values.
    Adaptive {
        /// The queue stands once it has not been empty for this long.
        stands_after: Duration,
        /// The longest wait in a standing queue.
        shed_after: Duration,
    },
}

impl Discipline {
    /// Adaptive: the queue stands after 100 ms, and then sheds callers who have waited 20 ms.
    ///
    /// It also sheds callers behind a connect that takes over 100 ms, so warm the pool up first.
    pub const ADAPTIVE: Self = Self::Adaptive {
        stands_after: Duration::from_millis(100),
        shed_after: Duration::from_millis(20),
    };

    /// Whether the newest waiter is next, in a queue that was last empty at `formed`.
    pub(crate) fn newest_first(self, formed: Time, now: Time) -> bool {
        match self {
            Self::Fifo => false,
            Self::NewestFirst => true,
            Self::Adaptive { stands_after, .. } => now >= formed + stands_after,
        }
    }

    /// When to shed a waiter who `arrived` in a queue that was last empty at `formed`.
    pub(crate) fn shed_at(self, formed: Time, arrived: Time) -> Time {
        match self {
            Self::Fifo | Self::NewestFirst => Time::NEVER,
            Self::Adaptive {
                stands_after,
                shed_after,
            } => (formed + stands_after).max(arrived + shed_after),
        }
    }
}
