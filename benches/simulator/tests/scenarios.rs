//! A quick part of what the simulator reports.

use std::time::Duration;

use simulator::model::healthy::Genes;
use simulator::model::{Outcome, Snapshot, Strategy, random, simulate, table, verdicts};

const SEED: u64 = 1000;

fn assert_goals_met(names: &[&str], seeds: u64) {
    let mut scenarios = table::scenarios();
    scenarios.retain(|(scenario, _)| names.contains(&scenario.name.as_str()));
    assert_eq!(scenarios.len(), names.len());
    for (scenario, goals) in scenarios {
        let outcome = Outcome::mean(&scenario, Strategy::Guarded, SEED..SEED + seeds);
        for goal in goals {
            let name = &scenario.name;
            assert!(goal.is_met(&outcome), "{name} misses {goal}: {outcome:?}");
        }
    }
}

#[test]
fn a_steady_load_is_served_without_churn() {
    assert_goals_met(&["steady"], 3);
}

#[test]
fn the_size_follows_bursts_steps_and_silence() {
    assert_goals_met(&["spike", "silence", "mail", "step", "stuck"], 3);
}

#[test]
fn the_guard_keeps_a_congested_server_working() {
    assert_goals_met(
        &["contend", "contend-flat", "stall", "overload-adaptive"],
        10,
    );
}

#[test]
fn the_guard_stays_out_of_the_way_of_a_healthy_server() {
    assert_goals_met(&["latency", "pool-bound"], 1);
    assert_goals_met(&["cut-then-latency", "cut-then-lag"], 10);
}

#[test]
fn without_a_guard_a_stall_leaves_the_server_congested_for_good() {
    let mut stall = table::scenario("stall");
    stall.scored = 40.0..45.0;
    let goodput = |strategy| simulate(&stall, strategy, SEED).goodput;
    assert!(goodput(Strategy::Guarded) > 99.0);
    for strategy in [Strategy::Unguarded, Strategy::Fixed(100)] {
        assert!(goodput(strategy) < 70.0, "{strategy:?}");
    }
}

#[test]
fn the_ceiling_falls_within_seconds_of_congestion_and_service_goes_on() {
    let mut contend = table::scenario("contend");
    contend.scored = 30.0..55.0;
    let trace = simulate(&contend, Strategy::Guarded, SEED).trace;
    let during = |from, to| -> Vec<&Snapshot> {
        let within = |at: &&Snapshot| (from..to).contains(&at.seconds);
        trace.iter().filter(within).collect()
    };
    assert!(during(0.0, 30.0).iter().all(|at| at.status.ceiling == 100));
    let cut = during(45.0, 55.0);
    assert!(
        cut.iter()
            .all(|at| at.status.in_use <= 20 && at.status.ceiling <= 20)
    );
    assert!(
        cut[cut.len() - 1].status.open <= 40,
        "the surplus is closed"
    );
    // The server can do 400 a second at best.
    assert!(cut[cut.len() - 1].good - cut[0].good > 3400);
}

#[test]
fn random_scenarios_lose_little_against_a_full_pool() {
    let ratios = (SEED..SEED + 4).map(|seed| {
        let scenario = random::scenario(seed);
        let run = |strategy| simulate(&scenario, strategy, seed).throughput;
        run(Strategy::Guarded) / run(Strategy::Fixed(scenario.max))
    });
    let ratios: Vec<_> = ratios.collect();
    assert!(ratios.iter().all(|&ratio| ratio > 0.9), "{ratios:?}");
}

#[test]
fn the_diagnosis_names_the_true_cause() {
    let shares = verdicts::CAUSES.map(|cause| {
        let seeds = SEED..SEED + 4;
        let given: Vec<_> = seeds
            .flat_map(|seed| verdicts::verdicts(cause, seed))
            .collect();
        given.iter().filter(|&&verdict| verdict == cause).count() as f64 / given.len() as f64
    });
    let mean = shares.iter().sum::<f64>() / shares.len() as f64;
    assert!(
        mean >= 0.95 && shares.iter().all(|&share| share > 0.7),
        "{shares:?}"
    );
}

#[test]
fn by_default_awkward_loads_are_served_as_by_a_fixed_pool() {
    for seed in SEED..SEED + 10 {
        let mut scenario = Genes::random(seed).scenario();
        // The fixed pool has its connections from the start, which is not what is compared.
        scenario.connect = Duration::from_millis(1);
        let served = |strategy| simulate(&scenario, strategy, seed).served;
        let (ours, fixed) = (
            served(Strategy::Unguarded),
            served(Strategy::Fixed(scenario.max)),
        );
        assert!(
            ours + 20.0 >= 0.95 * fixed,
            "{ours}, not {fixed}: {scenario:?}"
        );
    }
}
