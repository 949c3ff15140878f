//! Little's law and its relatives.

use std::time::Duration;

use super::Error;
use super::error::{at_least_one, positive, require};

/// Each process's whole share of a `quota` of connections or of calls to another service.
///
/// Count the most `processes` that are ever alive at once, as during a rolling deployment.
///
/// # Errors
/// If there are no processes, or the quota does not give each of them one.
pub fn share(quota: usize, processes: usize) -> Result<usize, Error> {
    at_least_one("processes", processes)?;
    let accepted = format!("at least the number of processes ({processes})");
    require(quota >= processes, "quota", &accepted, quota)?;
    Ok(quota / processes)
}

/// How many connections are busy on average, if each request borrows one `operations` times and
/// keeps it for `hold`. A pool needs more than this, since requests do not arrive evenly.
///
/// ```
/// # use std::time::Duration;
/// let busy = ebbpool::capacity::busy_connections(1200.0, 1.5, Duration::from_millis(30))?;
/// assert_eq!(busy.round(), 54.0);
/// # Ok::<(), ebbpool::capacity::Error>(())
/// ```
///
/// # Errors
/// If an input is zero, negative or not finite.
pub fn busy_connections(rate: f64, operations: f64, hold: Duration) -> Result<f64, Error> {
    let each = in_progress(rate, "hold", hold)?;
    positive("the result", each * positive("operations", operations)?)
}

/// How many jobs are running on average, if each takes `wall_time`.
///
/// # Errors
/// If an input is zero, negative or not finite.
pub fn jobs_in_service(rate: f64, wall_time: Duration) -> Result<f64, Error> {
    in_progress(rate, "wall_time", wall_time)
}

/// The share of the `cores` that the jobs use. Above 1, they do not fit.
///
/// # Errors
/// If an input is zero, negative or not finite.
pub fn cpu_use(rate: f64, cpu_per_job: Duration, cores: f64) -> Result<f64, Error> {
    let busy_cores = in_progress(rate, "cpu_per_job", cpu_per_job)?;
    positive("the result", busy_cores / positive("cores", cores)?)
}

/// The most workers that keep the `cores` within `target_use`, such as 0.7, if each job takes
/// `wall_time` and computes for `cpu_per_job`. Zero means that even one would exceed it.
///
/// # Errors
/// If an input is zero, negative or not finite, or `target_use` is above 1.
pub fn workers_for_cpu(
    target_use: f64,
    cores: f64,
    wall_time: Duration,
    cpu_per_job: Duration,
) -> Result<usize, Error> {
    let is_share = target_use > 0.0 && target_use <= 1.0;
    require(is_share, "target_use", "above 0 and at most 1", target_use)?;
    let rate = target_use * positive("cores", cores)? / seconds("cpu_per_job", cpu_per_job)?;
    jobs_in_service(rate, wall_time).map(round_down)
}

/// The longest wait for a connection that leaves time for a slow query (`tail_service_time`) and a
/// `margin`, which may be zero. Pass it to [`Pool::get_timeout`](crate::Pool::get_timeout).
///
/// # Errors
/// If `tail_service_time` is zero, or `time_left` is too short even without a wait.
pub fn longest_wait(
    time_left: Duration,
    tail_service_time: Duration,
    margin: Duration,
) -> Result<Duration, Error> {
    seconds("tail_service_time", tail_service_time)?;
    let needed = tail_service_time.saturating_add(margin);
    let accepted = "at least tail_service_time and margin together";
    require(time_left >= needed, "time_left", accepted, time_left)?;
    Ok(time_left - needed)
}

/// The longest queue that a pool serving `rate` callers clears within `tolerated_wait`. Pass it to
/// [`Builder::max_waiters`](crate::Builder::max_waiters).
///
/// # Errors
/// If an input is zero, negative or not finite.
pub fn queue_bound(rate: f64, tolerated_wait: Duration) -> Result<usize, Error> {
    in_progress(rate, "tolerated_wait", tolerated_wait).map(round_down)
}

/// Little's law.
fn in_progress(rate: f64, input: &str, time: Duration) -> Result<f64, Error> {
    positive(
        "the result",
        positive("rate", rate)? * seconds(input, time)?,
    )
}

fn seconds(input: &str, time: Duration) -> Result<f64, Error> {
    require(!time.is_zero(), input, "above zero", time).map(|()| time.as_secs_f64())
}

/// Allows for floating-point error, by which 100 × 0.29 falls short of 29.
fn round_down(value: f64) -> usize {
    (value * (1.0 + 1e-12)) as usize
}
