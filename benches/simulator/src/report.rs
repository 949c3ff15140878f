//! The simulator's results, as Markdown tables.

use std::error::Error;
use std::ops::Range;

use simulator::Verdict;
use simulator::model::healthy::{Genes, Harm, search};
use simulator::model::table::{self, Goal};
use simulator::model::verdicts::{self, CAUSES};
use simulator::model::{Outcome, Scenario, Strategy, random, simulate};

pub fn table(names: &[String], seeds: Range<u64>) -> Result<(), Box<dyn Error>> {
    let mut scenarios = table::scenarios();
    let known: Vec<_> = scenarios.iter().map(|(s, _)| s.name.clone()).collect();
    if let Some(name) = names.iter().find(|name| !known.contains(name)) {
        return Err(format!("no scenario is called {name:?}: try one of {known:?}").into());
    }
    scenarios.retain(|(scenario, _)| names.is_empty() || names.contains(&scenario.name));

    println!("| Scenario | Goal | Guard on | Guard off | Fixed at max | Best fixed (size) |");
    println!("|---|---|---|---|---|---|");
    let mut missed = Vec::new();
    for (scenario, goals) in &scenarios {
        let run = |strategy| Outcome::mean(scenario, strategy, seeds.clone());
        let cell = |outcome: &Outcome| list(goals, |goal| figure(goal, outcome));
        let ours = run(Strategy::Guarded);
        let [unguarded, fixed] = rivals(scenario).map(|strategy| cell(&run(strategy)));
        let best = best_size(scenario, seeds.start);
        println!(
            "| {} | {} | {} | {unguarded} | {fixed} | {} ({best}) |",
            scenario.name,
            list(goals, |goal| goal.to_string()),
            cell(&ours),
            cell(&run(Strategy::Fixed(best))),
        );
        if !goals.iter().all(|goal| goal.is_met(&ours)) {
            missed.push(&scenario.name);
        }
    }
    if missed.is_empty() {
        Ok(())
    } else {
        Err(format!("goals missed in {missed:?}").into())
    }
}

pub fn random(seeds: Range<u64>) {
    // For each scenario: its seed, and the throughput of this pool, its rivals and the best size.
    let runs = seeds.map(|seed| {
        let scenario = random::scenario(seed);
        let run = |strategy| simulate(&scenario, strategy, seed).throughput;
        let best = run(Strategy::Fixed(best_size(&scenario, seed)));
        let [unguarded, fixed] = rivals(&scenario);
        let all = [Strategy::Guarded, unguarded, fixed];
        (seed, all.map(|strategy| 100.0 * run(strategy) / best))
    });
    let runs: Vec<_> = runs.collect();

    println!("| Share of the best fixed size | Mean | Median | 10th percentile | 5th | Worst |");
    println!("|---|---|---|---|---|---|");
    let names = ["Guard on", "Guard off", "Fixed at max"];
    for (column, name) in names.into_iter().enumerate() {
        let mut shares: Vec<_> = runs.iter().map(|(_, shares)| shares[column]).collect();
        shares.sort_by(f64::total_cmp);
        let mean = shares.iter().sum::<f64>() / shares.len() as f64;
        let percentiles = [50, 10, 5, 0].map(|rank| shares[shares.len() * rank / 100]);
        let cells = percentiles.map(|share| format!("{share:.1}%")).join(" | ");
        println!("| {name} | {mean:.1}% | {cells} |");
    }

    let mut leads: Vec<_> = (runs.iter())
        .map(|&(seed, [ours, _, fixed])| (ours - fixed, seed))
        .collect();
    leads.sort_by(|a, b| a.0.total_cmp(&b.0));
    let ahead = leads.iter().filter(|(lead, _)| *lead > 5.0).count();
    let behind = leads.iter().filter(|(lead, _)| *lead < -5.0).count();
    let (worst, seed) = leads[0];
    println!("\nAgainst a pool fixed at max: over 5 points ahead in {ahead}, behind in {behind}.");
    println!("The worst, at {worst:+.1}: {:?}", random::scenario(seed));
}

/// The harm that the guard does to random loads on a server with no limit, and to the worst that
/// `steps` mutations make of the worst of those.
pub fn harm(seeds: Range<u64>, steps: usize) {
    let mut runs: Vec<_> = (seeds.map(Genes::random))
        .map(|genes| (genes.harm(), genes))
        .collect();
    type Measure = (&'static str, f64, fn(Harm) -> f64);
    let measures: [Measure; 3] = [
        ("Requests lost, %", 5.0, |harm| 100.0 - harm.served),
        ("Needless timeouts", 0.0, |harm| harm.needless_timeouts),
        ("p99 wait ÷ its bound", 1.0, |harm| harm.p99_excess),
    ];
    println!("| Harm | Goal | Random loads past the goal | The worst of them | After the search |");
    println!("|---|---|---|---|---|");
    let mut found = Vec::new();
    for (name, goal, badness) in measures {
        runs.sort_by(|a, b| badness(b.0).total_cmp(&badness(a.0)));
        let past = runs.iter().filter(|run| badness(run.0) > goal).count();
        let searches = (runs.iter().take(4)).map(|run| search(run.1.clone(), steps / 4, badness));
        let worst = searches.max_by(|a, b| badness(a.1).total_cmp(&badness(b.1)));
        let (genes, harm) = worst.expect("there is a seed");
        let [drawn, searched] = [runs[0].0, harm].map(badness);
        println!(
            "| {name} | ≤ {goal} | {past} of {} | {drawn:.1} | {searched:.1} |",
            runs.len()
        );
        found.push((name, genes));
    }
    for (name, genes) in found {
        let mut scenario = genes.scenario();
        scenario.phases.truncate(3);
        println!("\n{name}: {scenario:?}");
    }
}

/// How often the diagnosis names the true cause.
pub fn verdicts(seeds: Range<u64>) {
    println!("| True cause | Named | Most often named instead |");
    println!("|---|---|---|");
    for cause in CAUSES {
        let all: Vec<_> = (seeds
            .clone()
            .flat_map(|seed| verdicts::verdicts(cause, seed)))
        .collect();
        let share = |verdict| {
            100.0 * all.iter().filter(|&&given| given == verdict).count() as f64 / all.len() as f64
        };
        let wrong = (Verdict::ALL.iter()).filter(|&&other| other != cause && share(other) > 0.0);
        let instead = wrong.max_by(|&&a, &&b| share(a).total_cmp(&share(b)));
        let instead = instead.map(|&other| format!("`{other:?}`, {:.1}%", share(other)));
        println!(
            "| `{cause:?}` | {:.1}% | {} |",
            share(cause),
            instead.unwrap_or_default()
        );
    }
}

fn rivals(scenario: &Scenario) -> [Strategy; 2] {
    [Strategy::Unguarded, Strategy::Fixed(scenario.max)]
}

/// The least fixed size that is within a thousandth of the best throughput, trying sizes about a
/// fifth apart.
fn best_size(scenario: &Scenario, seed: u64) -> usize {
    let (mut best, mut most) = (scenario.max, 0.0_f64);
    let mut size = scenario.max;
    while size > 0 {
        let throughput = simulate(scenario, Strategy::Fixed(size), seed).throughput;
        most = most.max(throughput);
        if throughput >= 0.999 * most {
            best = size;
        } else if throughput < 0.8 * most {
            break;
        }
        size = size * 5 / 6;
    }
    best
}

/// The figure that `goal` is about.
fn figure(goal: Goal, outcome: &Outcome) -> String {
    match goal {
        Goal::Goodput(_) => format!("{:.1}%", outcome.goodput),
        Goal::Open(_) => format!("{:.1}", outcome.open),
        Goal::OpenAtEnd(_) => format!("{:.0}", outcome.open_at_end),
        Goal::Connects(_) => format!("{:.0}", outcome.connects),
        Goal::P99Wait(_) => format!("{:.0} ms", outcome.p99_wait),
    }
}

fn list(goals: &[Goal], describe: impl Fn(Goal) -> String) -> String {
    let parts: Vec<_> = goals.iter().copied().map(describe).collect();
    parts.join(", ")
}
