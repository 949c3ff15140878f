//! A quick part of what the simulator reports.

use std::time::Duration;

use simulator::model::healthy::Genes;
use simulator::model::{Outcome, Scenario, Snapshot, Strategy, random, simulate, table, verdicts};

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

/// Pools under a limit that is also the server's.
fn sharing(limit: usize, pools: usize, rate: f64) -> Scenario {
    Scenario {
        pools,
        limit: Some(limit),
        max_connections: limit,
        max: 20,
        connect: Duration::from_millis(5),
        deadline: Duration::from_secs(10),
        ..Scenario::new("sharing", rate, 5.0, 1.0..10.0)
    }
}

#[test]
fn three_hundred_tenants_are_all_served_by_a_server_that_allows_forty() {
    let tenants = Scenario {
        skew: 1.0,
        ..sharing(40, 300, 400.0)
    };
    let outcome = simulate(&tenants, Strategy::Unguarded, SEED);
    assert_eq!((outcome.turned_away, outcome.refused_connects), (0.0, 0.0));
    assert!(
        outcome.served > 20_000.0 && outcome.p99_wait < 20.0,
        "{}",
        outcome.p99_wait
    );
}

#[test]
fn busy_pools_starve_no_quiet_one_and_seldom_trade_connections() {
    for (limit, busy) in [(8, 4), (10, 4), (4, 4), (4, 6)] {
        let crowded = Scenario {
            threads: 8,
            quiet_pools: 1,
            ..sharing(limit, busy + 1, 2.0)
        };
        let outcome = simulate(&crowded, Strategy::Unguarded, SEED);
        let (waited, connects, served) =
            (outcome.worst_quiet_wait, outcome.connects, outcome.served);
        let figures =
            format!("{limit} for {busy}: {waited} ms, {connects} connects, {served} loans");
        assert_eq!((outcome.turned_away, outcome.refused_connects), (0.0, 0.0));
        // If no pool has two connections, one gives up its last only after twenty connects' time.
        assert!(
            waited < if limit > busy { 30.0 } else { 350.0 },
            "{figures}"
        );
        assert!(
            connects < served / 15.0 && served > 1450.0 * limit as f64,
            "{figures}"
        );
    }
}
