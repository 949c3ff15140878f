//! Drives the library's own policies on virtual time.
//!
//! Run `cargo bench --bench simulator -- --help` for the reports.

mod model;
mod plots;
#[path = "../../src/policy/mod.rs"]
mod policy;
mod properties;
mod report;

/// All that the policies need from the rest of the library.
mod manager {
    pub use ebbpool::Failure;
}

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Runs the pool's sizing policy against a model of a server.
#[derive(Parser)]
struct Options {
    #[command(subcommand)]
    report: Option<Report>,
    /// The first seed. The constants were tuned on seeds below 1000.
    #[arg(long, global = true, default_value_t = 1000)]
    seed: u64,
    /// Cargo passes this.
    #[arg(long, global = true, hide = true)]
    bench: bool,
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
    /// Checks the policies' invariants on more seeds than the tests do.
    Properties {
        #[arg(default_value_t = 5000)]
        count: u64,
    },
}

fn main() -> ExitCode {
    let Options { report, seed, .. } = Options::parse();
    let seeds = |count| seed..seed.saturating_add(count);
    let result = match report.unwrap_or(Report::Table { names: Vec::new() }) {
        Report::Table { names } => report::table(&names, seeds(10)),
        Report::Random { count } => {
            report::random(seeds(count));
            Ok(())
        }
        Report::Plots => plots::draw(seed),
        Report::Properties { count } => {
            properties::check(properties::sizer, seeds(count));
            properties::check(properties::backoff, seeds(count));
            properties::check(properties::queue, seeds(count));
            println!("All hold on {count} seeds.");
            Ok(())
        }
    };
    if let Err(error) = &result {
        eprintln!("{error}");
    }
    ExitCode::from(u8::from(result.is_err()))
}
