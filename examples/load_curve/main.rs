//! Finds the pool size that a query and a rate need, on your own PostgreSQL.
//!
//! ```text
//! DATABASE_URL=postgres://… cargo run --release --features postgres --example load_curve -- \
//!     --query 'SELECT pg_sleep(0.01)' --rate 400 --goal-ms 50
//! ```

mod curve;
mod plot;
mod step;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

use curve::{Curve, Point};
use step::Load;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Offers one load to pools of several sizes, and says which size it needs.
///
/// The query really runs, many times over: point it at a copy if it writes.
#[derive(Parser)]
struct Options {
    /// A URL or key=value string
    #[arg(env = "DATABASE_URL", hide_env_values = true)]
    database: String,
    /// The SQL of one request. It may hold several statements
    #[arg(long, allow_hyphen_values = true)]
    query: String,
    /// Requests a second, sent at random times whether or not earlier ones have ended
    #[arg(long, value_parser = positive)]
    rate: f64,
    /// The goal for the 99th percentile of latency
    #[arg(long, default_value = "100", value_parser = millis)]
    goal_ms: Duration,
    /// The share of the goal, and of the pool, that must be left unused
    #[arg(long, default_value = "0.25", value_parser = share)]
    headroom: f64,
    /// The pool sizes to try
    #[arg(long, default_value = "1,2,4,8,16,32", value_delimiter = ',', value_parser = count)]
    sizes: Vec<usize>,
    /// How often to try each
    #[arg(long, default_value = "3", value_parser = count)]
    repeats: usize,
    /// How long each step runs before it is measured
    #[arg(long, default_value = "1000", value_parser = millis)]
    settle_ms: Duration,
    /// How long each step is measured
    #[arg(long, default_value = "3000", value_parser = millis)]
    measure_ms: Duration,
    /// The longest wait for a connection, and the longest statement
    #[arg(long, default_value = "1000", value_parser = millis)]
    timeout_ms: Duration,
    /// Decides the order of the steps and the times of the requests
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Where to write the plot
    #[arg(long, default_value = "load-curve.svg")]
    plot: PathBuf,
}

fn number(text: &str, is_valid: fn(f64) -> bool, expected: &str) -> Result<f64> {
    let number = text.trim().parse().ok().filter(|&number| is_valid(number));
    number.ok_or_else(|| format!("expected {expected}").into())
}

fn positive(text: &str) -> Result<f64> {
    number(
        text,
        |n| n > 0.0 && n <= 1e6,
        "a number above 0, up to 1000000",
    )
}

fn millis(text: &str) -> Result<Duration> {
    Ok(Duration::from_secs_f64(positive(text)? / 1e3))
}

fn share(text: &str) -> Result<f64> {
    number(
        text,
        |n| (0.0..1.0).contains(&n),
        "a number from 0 to below 1",
    )
}

fn count(text: &str) -> Result<usize> {
    let is_valid = |n: f64| n.fract() == 0.0 && (1.0..=1e3).contains(&n);
    Ok(number(text, is_valid, "a whole number from 1 to 1000")? as usize)
}

fn main() -> ExitCode {
    let Err(error) = run(Options::parse()) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(mut options: Options) -> Result<()> {
    options.sizes.sort_unstable();
    options.sizes.dedup();
    let mut load = Load::new(&options)?;
    let unwritable = |error| format!("cannot write {}: {error}", options.plot.display());
    // Fail now rather than after the run, and keep an earlier plot until then.
    let mut file = fs::OpenOptions::new();
    file.create(true)
        .append(true)
        .open(&options.plot)
        .map_err(unwritable)?;

    // In a random order, a server that warms up or tires does not look like an effect of size.
    let mut order = options.sizes.repeat(options.repeats);
    fastrand::Rng::with_seed(options.seed).shuffle(&mut order);
    let mut steps = Vec::new();
    for (done, &size) in order.iter().enumerate() {
        let step = load.step(size)?;
        eprintln!("[{}/{}] {step}", done + 1, order.len());
        steps.push(step);
    }

    let point = |&size| Point::new(size, steps.iter().filter(|step| step.size == size));
    let curve = Curve {
        points: options.sizes.iter().map(point).collect(),
        rate: options.rate,
        goal: options.goal_ms,
        headroom: options.headroom,
    };
    println!("{curve}");
    fs::write(&options.plot, plot::svg(&curve)?).map_err(unwritable)?;
    println!("plot: {}", options.plot.display());
    Ok(())
}
