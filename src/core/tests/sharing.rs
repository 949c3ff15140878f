//! Pools under one limit. In the random histories, prompts arrive late and in any order.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::iter;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;

use super::properties::{config, disturb};
use super::{MS, Rig};
use crate::config::Config;
use crate::core::{Ledger, Slot, Wake};
use crate::error::Cause;
use crate::manager::{Failure, Release};
use crate::policy::tests::for_each_seed;
use crate::policy::{Discipline, Time};
use crate::virtual_pool::{VirtualLimit, clocks};

struct Group {
    limit: VirtualLimit,
    rigs: Vec<Rig>,
    prompts: Vec<usize>,
}

impl Group {
    /// Brings all pools to the same time, and collects their prompts.
    fn align(&mut self) {
        let now = self.rigs.iter().map(|rig| rig.now).max().unwrap();
        for rig in &mut self.rigs {
            rig.pass(now - rig.now);
            self.prompts.append(&mut rig.prompts);
        }
    }

    fn prompt(&mut self, which: usize) {
        let rig = &mut self.rigs[self.prompts.remove(which)];
        rig.pool.core.prompt(clocks(rig.now));
        rig.take_effects();
        self.align();
    }

    /// Lets everything happen that needs no time.
    fn run(&mut self) {
        for _ in 0..10_000 {
            self.rigs.iter_mut().for_each(Rig::run);
            self.align();
            if self.prompts.is_empty() {
                return;
            }
            self.prompt(0);
        }
        panic!("the prompts never end");
    }

    fn connections(&self) -> usize {
        self.rigs.iter().map(|rig| rig.server.len()).sum()
    }
}

fn history(rng: &mut Rng) {
    let (mut max, max_abandoned) = (rng.usize(1..8), rng.usize(..3));
    let limit = Rc::new(RefCell::new(Ledger::new(max)));
    limit.borrow_mut().set_max_abandoned(max_abandoned);
    let rigs = (0..rng.usize(1..5)).map(|pool| {
        // In the end a caller must be served, so these pools turn none away by themselves.
        let patient = Config {
            discipline: Discipline::Fifo,
            max_waiters: 1024,
            ..config(rng)
        };
        Rig::sharing(patient, Some((Rc::clone(&limit), pool)))
    });
    let (rigs, prompts) = (rigs.collect(), Vec::new());
    let mut group = Group {
        limit,
        rigs,
        prompts,
    };
    let trouble = [0.001, 0.05, 0.5][rng.usize(..3)];
    for _ in 0..400 {
        let before = group.connections();
        match rng.u8(..100) {
            0 => {
                max = rng.usize(1..8);
                group.limit.borrow_mut().set_max(max);
                group.prompts.extend(group.limit.borrow().prompts());
            }
            1..40 if !group.prompts.is_empty() => group.prompt(rng.usize(..group.prompts.len())),
            _ => disturb(rng.choice(&mut group.rigs).unwrap(), rng, trouble),
        }
        group.align();
        let (status, connections) = (group.limit.borrow().status(), group.connections());
        assert_eq!(status.size + status.abandoned, connections);
        assert!(connections <= before.max(max + max_abandoned));
    }

    for rig in &mut group.rigs {
        while let Some(&caller) = rig.waiting.keys().next() {
            rig.poll(caller, Wake::Cancelled);
        }
        rig.release_all(Release::Reuse);
    }
    group.run();
    assert!(group.connections() <= max, "a lower limit was not followed");
    // Each pool in turn gets a connection, whichever of the others has the slots.
    for pool in 0..group.rigs.len() {
        for step in 0.. {
            let rig = &mut group.rigs[pool];
            if !rig.loans.is_empty() {
                rig.release_all(Release::Reuse);
                break;
            } else if rig.waiting.is_empty() {
                rig.get();
            }
            group.run();
            let next = group
                .rigs
                .iter()
                .map(|rig| rig.pool.core.next_deadline())
                .min();
            let rig = &mut group.rigs[pool];
            rig.pass((next.unwrap() - rig.now).min(100 * MS));
            group.run();
            assert!(
                step < 100_000,
                "starved at {:?}",
                group.limit.borrow().status()
            );
        }
    }
    for rig in &mut group.rigs {
        rig.pool.core.close(clocks(rig.now));
        rig.take_effects();
    }
    group.run();
    assert_eq!(
        (group.connections(), group.limit.borrow().status().pools),
        (0, 0)
    );
}

#[test]
fn pools_keep_to_their_shared_limit_and_all_get_a_turn() {
    for_each_seed(0..400, history);
}

/// Pools under one limit. All but the first always have a caller, and their connects fail slowly.
struct Outage {
    group: Group,
    gives_up_after: Duration,
    connects_began: BTreeMap<(usize, Slot), Time>,
}

impl Outage {
    fn new(ledger: Ledger<usize>, hung_pools: usize, gives_up_after: Duration) -> Self {
        let limit = Rc::new(RefCell::new(ledger));
        let rig = |pool| Rig::sharing(Config::default(), Some((Rc::clone(&limit), pool)));
        let (rigs, prompts) = ((0..=hung_pools).map(rig).collect(), Vec::new());
        let group = Group {
            limit,
            rigs,
            prompts,
        };
        Self {
            group,
            gives_up_after,
            connects_began: BTreeMap::new(),
        }
    }

    fn first(&mut self) -> &mut Rig {
        &mut self.group.rigs[0]
    }

    fn pass(&mut self, span: Duration) {
        let group = &mut self.group;
        let end = group.rigs[0].now + span;
        while group.rigs[0].now < end {
            for (pool, rig) in group.rigs.iter_mut().enumerate().skip(1) {
                if rig.waiting.is_empty() {
                    rig.get();
                }
                for call in (0..rig.calls.len()).rev() {
                    let began = self.connects_began.entry((pool, rig.calls[call].0));
                    if rig.now >= *began.or_insert(rig.now) + self.gives_up_after {
                        rig.finish(call, Some(Failure::Transient));
                    }
                }
            }
            group.rigs[0].run();
            group.rigs[0].pass(50 * MS);
            group.align();
            while !group.prompts.is_empty() {
                group.prompt(0);
            }
        }
    }
}

#[test]
fn pools_whose_servers_hang_leave_half_of_the_limit_to_the_others() {
    let timeout = Config::default().connect_timeout;
    for gives_up_after in [3000 * MS, timeout + MS] {
        let mut outage = Outage::new(Ledger::new(4), 6, gives_up_after);
        // By then each has had a first attempt, before which nothing tells it from a healthy one.
        outage.pass(3 * timeout);
        let connects = |group: &Group| Vec::from_iter(group.rigs.iter().map(|rig| rig.connects));
        let before = connects(&outage.group);
        for _ in 0..30 {
            (0..2).for_each(|_| _ = outage.first().get());
            outage.pass(200 * MS);
            assert_eq!(outage.first().loans.len(), 2);
            outage.first().release_all(Release::Reuse);
            outage.pass(2000 * MS);
        }
        assert_eq!(outage.first().connects, 2);
        let all_tried_again =
            iter::zip(before, connects(&outage.group)).all(|(old, new)| new > old);
        assert!(all_tried_again, "a pool could never find its server back");

        let held_back = outage.group.rigs[1..]
            .iter_mut()
            .find(|rig| rig.calls.is_empty());
        let rig = held_back.unwrap();
        let caller = rig.get();
        rig.poll(caller, Wake::TimedOut);
        let cause = rig.errors.pop().unwrap().report().unwrap().cause();
        assert_eq!(cause, Cause::ConnectsFailing);
    }
}

/// The first pool's connect failed slowly once. It asks for a connection only once more, briefly.
#[test]
fn a_pool_whose_server_is_back_gets_a_turn_beside_pools_that_hang() {
    let timeout = Config::default().connect_timeout;
    let (late, never) = (timeout + MS, 1000 * timeout);
    for (hung_pools, gives_up_after) in [(1, late), (12, late), (1, never), (6, never)] {
        for is_probe in [false, true] {
            let mut outage = Outage::new(Ledger::new(8), hung_pools, gives_up_after);
            let ask = |rig: &mut Rig| {
                let caller = rig.get();
                rig.poll(caller, Wake::TimedOut);
            };
            ask(outage.first());
            outage.first().pass(2000 * MS);
            outage.first().finish(0, Some(Failure::Transient));
            outage.group.align();
            outage.pass(6 * timeout + 500 * MS);

            let rig = outage.first();
            assert_eq!(rig.connects, 1);
            if is_probe {
                rig.pool.core.diagnose(rig.clocks());
                rig.take_effects();
            } else {
                ask(rig);
            }
            // Twelve pools are ahead of it at most, and four connect at a time.
            outage.pass(4 * timeout);
            let idle = outage.first().status().idle;
            assert_eq!(idle, 1, "{hung_pools} for {gives_up_after:?}, {is_probe}");
        }
    }
}

#[test]
fn connects_that_never_return_leave_half_of_the_limit_to_the_others() {
    let timeout = Config::default().connect_timeout;
    let mut outage = Outage::new(Ledger::new(8), 6, 1000 * timeout);
    outage.pass(30 * timeout);
    assert_eq!(outage.group.limit.borrow().status().size, 4);
}
