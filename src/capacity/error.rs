//! Why a calculation has no answer.

/// An input is wrong, or a budget does not hold.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An input is out of range, or a name is unknown or used twice.
    #[error("{input} must be {accepted}, but is {value}")]
    #[non_exhaustive]
    Invalid {
        /// Which input.
        input: String,
        /// What it may be.
        accepted: String,
        /// What it is.
        value: String,
    },
    /// The pools do not fit on the server, even with those that have no `max_size` at their least.
    #[error(
        "scenario {scenario:?} is {excess} over the server's limit of {limit} connections: \
         the pools need {needed}, and {reserved} are reserved"
    )]
    #[non_exhaustive]
    OverBudget {
        /// The scenario that is furthest over.
        scenario: String,
        /// By how many connections.
        excess: usize,
        /// The server's limit in that scenario.
        limit: usize,
        /// What all pools in all processes need.
        needed: usize,
        /// The sum of the reserves.
        reserved: usize,
    },
    /// The pools fit, but not the connections that their abandoned calls can leave open.
    #[error(
        "in scenario {scenario:?}, abandoned calls can open {excess} more connections than the \
         reserves and the spare ones cover: set max_abandoned to {max_abandoned} at most"
    )]
    #[non_exhaustive]
    Abandoned {
        /// The scenario that is furthest over.
        scenario: String,
        /// By how many connections.
        excess: usize,
        /// Every scenario holds if no pool's `max_abandoned` is above this.
        max_abandoned: usize,
    },
}

/// Fails with [`Error::Invalid`] unless `valid`.
pub(super) fn require(
    valid: bool,
    input: &str,
    accepted: &str,
    value: impl std::fmt::Debug,
) -> Result<(), Error> {
    valid.then_some(()).ok_or_else(|| Error::Invalid {
        input: input.into(),
        accepted: accepted.into(),
        value: format!("{value:?}"),
    })
}

pub(super) fn at_least_one(input: &str, count: usize) -> Result<(), Error> {
    require(count > 0, input, "at least 1", count)
}

pub(super) fn positive(input: &str, value: f64) -> Result<f64, Error> {
    let valid = value > 0.0 && value.is_finite();
    require(valid, input, "a finite number above zero", value).map(|()| value)
}
