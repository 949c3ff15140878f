//! The simulator's reports. Run `cargo run --release -p simulator -- --help` for the list.

mod plots;
mod report;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Runs the pool's core against a model of a server.
#[derive(Parser)]
struct Options {
    #[command(subcommand)]
    report: Option<Report>,
    /// The first seed. The constants were tuned on seeds below 2000.
    #[arg(long, global = true, default_value_t = 2000)]
    seed: u64,
}

#[derive(Subcommand)]
enum Report {
    /// The named scenarios beside other strategies, over 10 seeds (the default). Fails if a goal
    /// is missed.
    Table {
        /// Only these scenarios.
        names: Vec<String>,
    },
    /// Random scenarios, each as a share of the best fixed size.
    Random {
        #[arg(default_value_t = 300, value_parser = clap::value_parser!(u64).range(1..))]
        count: u64,
    },
    /// Redraws the plots in `docs/`.
    Plots,
    /// What the congestion guard costs on a server with no limit: at random, and at worst.
    Harm {
        #[arg(default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
        count: u64,
        /// How many mutations each search tries.
        #[arg(default_value_t = 400)]
        steps: usize,
    },
    /// How often the diagnosis is right.
    Verdicts {
        #[arg(default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..))]
        count: u64,
    },
}

fn main() -> ExitCode {
    let Options { report, seed } = Options::parse();
    let seeds = |count| seed..seed.saturating_add(count);
    let result = match report.unwrap_or(Report::Table { names: Vec::new() }) {
        Report::Table { names } => report::table(&names, seeds(10)),
        Report::Random { count } => {
            report::random(seeds(count));
            Ok(())
        }
        Report::Plots => plots::draw(seed),
        Report::Harm { count, steps } => {
            report::harm(seeds(count), steps);
            Ok(())
        }
        Report::Verdicts { count } => {
            report::verdicts(seeds(count));
            Ok(())
        }
    };
    if let Err(error) = &result {
        eprintln!("{error}");
    }
    ExitCode::from(u8::from(result.is_err()))
}
