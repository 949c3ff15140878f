//! A server's connections, divided among pools so that every scenario fits.

use std::collections::BTreeMap;

use super::error::{at_least_one, require};
use super::plan::named_once;
use super::{Error, PoolPlan, Scenario};

/// Connections are handed out one at a time, so a higher limit would take too long.
const MAX_LIMIT: usize = 1_000_000;

/// A server's connection limit, and everything that draws on it.
///
/// It must hold in each of its scenarios, and in one called `normal` in which nothing differs.
/// The [module](super) has an example.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Budget {
    server_limit: usize,
    reserves: Vec<(String, usize)>,
    pools: Vec<PoolPlan>,
    scenarios: Vec<Scenario>,
}

impl Budget {
    /// A budget for a server that accepts this many connections, up to a million.
    pub fn new(server_limit: usize) -> Self {
        Self {
            server_limit,
            reserves: Vec::new(),
            pools: Vec::new(),
            scenarios: vec![Scenario::new("normal")],
        }
    }

    /// Keeps connections from the pools, for administration, migrations or monitoring.
    pub fn reserve(mut self, name: impl Into<String>, connections: usize) -> Self {
        self.reserves.push((name.into(), connections));
        self
    }

    /// Adds a pool or a class of work.
    pub fn pool(mut self, pool: PoolPlan) -> Self {
        self.pools.push(pool);
        self
    }

    /// Adds a situation in which the budget must hold.
    pub fn scenario(mut self, scenario: Scenario) -> Self {
        self.scenarios.push(scenario);
        self
    }

    /// The `max_size` of each pool, by name: the one that it was given, or else the greatest that
    /// fits in every scenario.
    ///
    /// # Errors
    /// [`Error::OverBudget`] if the given sizes and the minimums do not fit.
    /// [`Error::Abandoned`] if abandoned calls could take the server past its limit: they may use
    /// the reserves and whatever no pool has, but no more.
    /// [`Error::Invalid`] for a count of zero, an unknown name or a repeated one.
    pub fn ceilings(&self) -> Result<BTreeMap<String, usize>, Error> {
        self.validate()?;
        let mut sizes: Vec<_> = self.pools.iter().map(PoolPlan::least_size).collect();
        if let Some((scenario, excess)) = self.worst_excess(&sizes, self.reserved()) {
            return Err(Error::OverBudget {
                scenario: scenario.name.clone(),
                excess,
                limit: self.limit_in(scenario),
                needed: self.connections(scenario, &sizes),
                reserved: self.reserved(),
            });
        }
        self.share_out(&mut sizes);
        self.check_abandoned(&sizes)?;
        let names = self.pools.iter().map(|pool| pool.name.clone());
        Ok(names.zip(sizes).collect())
    }

    /// Gives one more connection to the pool that is smallest for its weight, while any fits.
    fn share_out(&self, sizes: &mut [usize]) {
        let mut growing: Vec<_> = (0..sizes.len()).collect();
        growing.retain(|&pool| self.pools[pool].max_size.is_none());
        loop {
            let fullness = |pool: usize| (sizes[pool] + 1) as f64 / self.pools[pool].weight;
            let by_fullness = |a: &usize, b: &usize| fullness(*a).total_cmp(&fullness(*b));
            let Some(next) = growing.iter().copied().min_by(by_fullness) else {
                return;
            };
            sizes[next] += 1;
            if self.worst_excess(sizes, self.reserved()).is_some() {
                sizes[next] -= 1;
                growing.retain(|&pool| pool != next);
            }
        }
    }

    fn check_abandoned(&self, sizes: &[usize]) -> Result<(), Error> {
        let excess_with_cap = |cap: usize| {
            let worst_case = self.pools.iter().zip(sizes).map(|(pool, &size)| {
                size.saturating_add(pool.max_abandoned.unwrap_or(size).min(cap))
            });
            self.worst_excess(&worst_case.collect::<Vec<_>>(), 0)
        };
        let Some((scenario, excess)) = excess_with_cap(usize::MAX) else {
            return Ok(());
        };
        let caps_that_fit = (1..).take_while(|&cap| excess_with_cap(cap).is_none());
        Err(Error::Abandoned {
            scenario: scenario.name.clone(),
            excess,
            max_abandoned: caps_that_fit.count(),
        })
    }

    /// The first of the scenarios that are furthest over their limit, with pools of these `sizes`
    /// and this many `other` connections.
    fn worst_excess(&self, sizes: &[usize], other: usize) -> Option<(&Scenario, usize)> {
        let excesses = self.scenarios.iter().rev().map(|scenario| {
            let total = self.connections(scenario, sizes).saturating_add(other);
            (scenario, total.saturating_sub(self.limit_in(scenario)))
        });
        (excesses.filter(|&(_, excess)| excess > 0)).max_by_key(|&(_, excess)| excess)
    }

    fn connections(&self, scenario: &Scenario, sizes: &[usize]) -> usize {
        (self.pools.iter().zip(sizes))
            .map(|(pool, size)| size.saturating_mul(pool.processes_in(scenario)))
            .fold(0, usize::saturating_add)
    }

    fn reserved(&self) -> usize {
        let sizes = self.reserves.iter().map(|&(_, connections)| connections);
        sizes.fold(0, usize::saturating_add)
    }

    fn limit_in(&self, scenario: &Scenario) -> usize {
        scenario.server_limit.unwrap_or(self.server_limit)
    }

    fn validate(&self) -> Result<(), Error> {
        at_least_one("the number of pools", self.pools.len())?;
        named_once("a pool", self.pools.iter().map(|pool| &pool.name))?;
        named_once("a reserve", self.reserves.iter().map(|(name, _)| name))?;
        // The caller may have a "normal" of their own.
        named_once("a scenario", self.scenarios[1..].iter().map(|s| &s.name))?;
        self.pools.iter().try_for_each(PoolPlan::validate)?;
        for (name, connections) in &self.reserves {
            at_least_one(&format!("reserve {name:?}"), *connections)?;
        }
        let accepted = format!("from 1 to {MAX_LIMIT}");
        self.scenarios.iter().try_for_each(|scenario| {
            let input = format!("the server's limit in scenario {:?}", scenario.name);
            let limit = self.limit_in(scenario);
            require((1..=MAX_LIMIT).contains(&limit), &input, &accepted, limit)?;
            scenario.validate(&self.pools)
        })
    }
}
