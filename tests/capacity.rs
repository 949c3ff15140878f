//! The capacity arithmetic, through the public API.

use std::fmt::Debug;
use std::time::Duration;

use ebbpool::capacity::*;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// 240 connections, of which 180 are for the application.
fn server() -> Budget {
    let reserves = ["administration", "migrations", "monitoring"];
    (reserves.into_iter()).fold(Budget::new(240), |budget, name| budget.reserve(name, 20))
}

fn strict(name: &str, processes: usize) -> PoolPlan {
    PoolPlan::new(name, processes).max_abandoned(0)
}

fn rolling() -> Scenario {
    Scenario::new("rolling").processes("web", 12)
}

#[track_caller]
fn assert_near(result: Result<f64, Error>, expected: f64) {
    assert!(
        (result.clone().unwrap() - expected).abs() < 1e-9,
        "{result:?}"
    );
}

#[track_caller]
fn assert_says(result: Result<impl Debug, Error>, expected: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn the_formulas_give_the_worked_examples() {
    assert_near(busy_connections(1200.0, 1.5, ms(30)), 54.0);
    assert_near(busy_connections(120.0, 1.5, ms(30)), 5.4);
    assert_near(cpu_use(120.0, ms(22), 8.0), 0.33);
    assert_near(jobs_in_service(120.0, ms(80)), 9.6);
    assert_eq!(workers_for_cpu(0.7, 8.0, ms(80), ms(22)), Ok(20));
    assert_eq!((share(150, 10), share(150, 12)), (Ok(15), Ok(12)));
    assert_eq!(longest_wait(ms(300), ms(180), ms(0)), Ok(ms(120)));
    assert_eq!(longest_wait(ms(300), ms(180), ms(20)), Ok(ms(100)));
    assert_eq!(queue_bound(120.0, ms(100)), Ok(12));
}

#[test]
fn a_whole_result_is_not_lost_to_rounding() {
    for millis in 1..1000 {
        assert_eq!(queue_bound(100.0, ms(10 * millis)), Ok(millis as usize));
    }
    assert_eq!(queue_bound(129.9, ms(100)), Ok(12));
}

#[test]
fn a_formula_names_the_input_that_is_wrong() {
    for bad in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        assert_says(busy_connections(bad, 1.0, ms(1)), "rate must be");
        assert_says(busy_connections(1.0, bad, ms(1)), "operations must be");
        assert_says(cpu_use(1.0, ms(1), bad), "cores must be");
        assert_says(jobs_in_service(bad, ms(1)), "rate must be");
        assert_says(queue_bound(bad, ms(1)), "rate must be");
        assert_says(workers_for_cpu(bad, 1.0, ms(1), ms(1)), "target_use must");
        assert_says(workers_for_cpu(0.5, bad, ms(1), ms(1)), "cores must be");
    }
    assert_says(workers_for_cpu(70.0, 1.0, ms(1), ms(1)), "at most 1");
    assert_says(workers_for_cpu(0.5, 1.0, ms(0), ms(1)), "wall_time must");
    assert_says(workers_for_cpu(0.5, 1.0, ms(1), ms(0)), "cpu_per_job must");
    assert_says(busy_connections(1.0, 1.0, ms(0)), "hold must be above zero");
    assert_says(share(10, 0), "processes must be at least 1, but is 0");
    assert_says(share(3, 4), "quota must be");
    assert_says(longest_wait(ms(9), ms(0), ms(0)), "tail_service_time must");
    assert_says(longest_wait(ms(9), ms(5), Duration::MAX), "time_left must");
    assert_says(jobs_in_service(f64::MAX, Duration::MAX), "the result must");
}

#[test]
fn the_scenario_with_the_most_processes_sets_the_ceiling() {
    assert_eq!(
        server().pool(strict("all", 1)).ceilings().unwrap()["all"],
        180
    );
    let budget = server().pool(strict("web", 10));
    assert_eq!(budget.ceilings().unwrap()["web"], 18);
    assert_eq!(budget.scenario(rolling()).ceilings().unwrap()["web"], 15);
}

#[test]
fn a_smaller_standby_lowers_the_ceiling() {
    let failover = Scenario::new("failover").server_limit(120);
    let budget = server().pool(strict("web", 10)).scenario(failover);
    assert_eq!(budget.ceilings().unwrap()["web"], 6);
}

#[test]
fn free_connections_are_shared_by_weight_after_given_sizes_and_minimums() {
    let budget = server()
        .pool(strict("web", 10).weight(3.0))
        .pool(strict("jobs", 10))
        .pool(strict("reports", 2).max_size(5))
        .pool(strict("mail", 1).min_size(10).weight(0.1));
    let ceilings = budget.ceilings().unwrap();
    let sizes = ["web", "jobs", "reports", "mail"].map(|name| ceilings[name]);
    assert_eq!(sizes, [12, 4, 5, 10]);
}

#[test]
fn an_excess_names_the_worst_scenario() {
    let autoscaled = Scenario::new("autoscaled").processes("web", 11);
    for web in [
        strict("web", 10).max_size(18),
        strict("web", 10).min_size(18),
    ] {
        let budget = server().pool(web).scenario(autoscaled.clone());
        assert_says(
            budget.scenario(rolling()).ceilings(),
            "scenario \"rolling\" is 36 over the server's limit of 240 connections: \
             the pools need 216, and 60 are reserved",
        );
    }
    let crowd = server().pool(strict("web", usize::MAX).min_size(2));
    assert!(matches!(crowd.ceilings(), Err(Error::OverBudget { .. })));
}

#[test]
fn abandoned_calls_must_fit_and_the_error_says_how_many_would() {
    let budget = |web| server().pool(web).scenario(rolling()).ceilings();
    let web = PoolPlan::new("web", 10);
    assert_says(
        budget(web.clone()),
        "\"rolling\", abandoned calls can open 120 more",
    );
    assert_says(
        budget(web.clone().max_abandoned(6)),
        "max_abandoned to 5 at",
    );
    assert_says(
        budget(web.clone().max_abandoned(usize::MAX)),
        "to 5 at most",
    );
    assert!(budget(web.clone().max_abandoned(5)).is_ok());
    assert!(budget(web.max_size(10)).is_ok(), "spare connections count");
}

#[test]
fn a_budget_names_the_input_that_is_wrong() {
    let web = || server().pool(strict("web", 10));
    let scenario = |scenario| web().scenario(scenario);
    let cases = [
        (server(), "the number of pools must be at least 1"),
        (Budget::new(0).pool(strict("web", 1)), "must be from 1 to"),
        (scenario(rolling().server_limit(usize::MAX)), "from 1 to"),
        (web().reserve("spare", 0), "reserve \"spare\" must be"),
        (web().reserve("migrations", 1), "reserve must be named only"),
        (web().pool(strict("web", 1)), "pool must be named only once"),
        (
            web().pool(strict("a", 0)),
            "processes of pool \"a\" must be",
        ),
        (web().pool(strict("a", 1).max_size(0)), "max_size of pool"),
        (
            web().pool(strict("a", 1).weight(f64::NAN)),
            "weight of pool",
        ),
        (web().pool(strict("a", 1).min_size(3).max_size(2)), "(3)"),
        (scenario(rolling()).scenario(rolling()), "named only once"),
        (scenario(rolling().processes("web", 2)), "named only once"),
        (scenario(rolling().processes("wbe", 2)), "one of [\"web\"]"),
        (scenario(Scenario::new("a").processes("web", 0)), "least 1"),
    ];
    for (budget, expected) in cases {
        assert_says(budget.ceilings(), expected);
    }
}

#[test]
fn random_budgets_fit_every_scenario_and_leave_no_room_for_one_more() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let limit = rng.usize(60..400);
        let counts = [(); 2].map(|()| [(); 3].map(|()| rng.usize(1..20)));
        let (mut budget, mut peak) = (Budget::new(limit), Scenario::new("peak"));
        let names = ["a", "b", "c"];
        for (pool, name) in names.into_iter().enumerate() {
            budget = budget.pool(strict(name, counts[0][pool]).weight(0.1 + rng.f64()));
            peak = peak.processes(name, counts[1][pool]);
        }
        let ceilings = budget.scenario(peak).ceilings().unwrap();
        let used = counts.map(|row| (0..3).map(|p| row[p] * ceilings[names[p]]).sum::<usize>());
        assert!(used.iter().all(|&used| used <= limit));
        assert!((0..3).all(|pool| (0..2).any(|row| used[row] + counts[row][pool] > limit)));
    }
}
