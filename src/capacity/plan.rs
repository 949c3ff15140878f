//! The parts of a budget.

use super::Error;
use super::error::{at_least_one, positive, require};

/// One pool or class of work in a [`Budget`](super::Budget), of which each process has a copy.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct PoolPlan {
    pub(super) name: String,
    processes: usize,
    min_size: usize,
    pub(super) max_size: Option<usize>,
    pub(super) max_abandoned: Option<usize>,
    pub(super) weight: f64,
}

impl PoolPlan {
    /// A pool that normally runs in this many `processes`, and takes a share of what is free.
    pub fn new(name: impl Into<String>, processes: usize) -> Self {
        Self {
            name: name.into(),
            processes,
            min_size: 0,
            max_size: None,
            max_abandoned: None,
            weight: 1.0,
        }
    }

    /// The pool's `min_size`: its ceiling must be at least this, and at least 1.
    pub fn min_size(mut self, min_size: usize) -> Self {
        self.min_size = min_size;
        self
    }

    /// The pool's `max_size`, if you have chosen it. The budget then checks it and keeps it.
    pub fn max_size(mut self, max_size: usize) -> Self {
        self.max_size = Some(max_size);
        self
    }

    /// The pool's `max_abandoned`. As in the pool, the default is its `max_size`.
    pub fn max_abandoned(mut self, max_abandoned: usize) -> Self {
        self.max_abandoned = Some(max_abandoned);
        self
    }

    /// Pools without a `max_size` get ceilings in proportion to their weights. The default is 1.
    pub fn weight(mut self, weight: f64) -> Self {
        self.weight = weight;
        self
    }

    pub(super) fn least_size(&self) -> usize {
        self.max_size.unwrap_or(self.min_size.max(1))
    }

    pub(super) fn processes_in(&self, scenario: &Scenario) -> usize {
        let changed = scenario
            .processes
            .iter()
            .find(|(pool, _)| *pool == self.name);
        changed.map_or(self.processes, |&(_, processes)| processes)
    }

    pub(super) fn validate(&self) -> Result<(), Error> {
        let input = |setting| format!("{setting} of pool {:?}", self.name);
        at_least_one(&input("processes"), self.processes)?;
        positive(&input("weight"), self.weight)?;
        let size = self.least_size();
        at_least_one(&input("max_size"), size)?;
        let accepted = format!("at least its min_size ({})", self.min_size);
        require(size >= self.min_size, &input("max_size"), &accepted, size)
    }
}

/// A situation in which a [`Budget`](super::Budget) must hold, such as autoscaling, a rolling
/// deployment or a failover. Whatever it does not mention is as normal.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Scenario {
    pub(super) name: String,
    processes: Vec<(String, usize)>,
    pub(super) server_limit: Option<usize>,
}

impl Scenario {
    /// A scenario in which nothing differs yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            processes: Vec::new(),
            server_limit: None,
        }
    }

    /// The most processes with this `pool` that are alive at once, old and new together.
    pub fn processes(mut self, pool: impl Into<String>, processes: usize) -> Self {
        self.processes.push((pool.into(), processes));
        self
    }

    /// The server's limit, if it differs, as on a smaller standby.
    pub fn server_limit(mut self, connections: usize) -> Self {
        self.server_limit = Some(connections);
        self
    }

    pub(super) fn validate(&self, pools: &[PoolPlan]) -> Result<(), Error> {
        let place = format!("in scenario {:?}", self.name);
        let known: Vec<_> = pools.iter().map(|pool| &pool.name).collect();
        let (input, accepted) = (format!("a pool {place}"), format!("one of {known:?}"));
        for (pool, processes) in &self.processes {
            require(known.contains(&pool), &input, &accepted, pool)?;
            at_least_one(&format!("processes of pool {pool:?} {place}"), *processes)?;
        }
        named_once(&input, self.processes.iter().map(|(pool, _)| pool))
    }
}

/// Refuses a repeated name, which is most likely a line that was copied and not edited.
pub(super) fn named_once<'a>(
    input: &str,
    mut names: impl Iterator<Item = &'a String>,
) -> Result<(), Error> {
    let mut seen = std::collections::HashSet::new();
    names.try_for_each(|name| require(seen.insert(name), input, "named only once", name))
}
