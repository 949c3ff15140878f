//! Offers the load to a pool of one size.

use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fmt, iter, process, thread};

use ebbpool::Manager;
use ebbpool::postgres::{Connection, PostgresManager, parse_config};
use postgres::{Config, NoTls};

use crate::{Options, Result};

type Pool = ebbpool::Pool<PostgresManager<NoTls>>;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Each request is remembered, so this bounds a step's memory.
const MOST_REQUESTS: f64 = 5e6;

/// A request that succeeded.
#[derive(Clone, Copy)]
pub struct Served {
    /// From when it was due, so that a late sender hides no queueing.
    pub wait: Duration,
    pub hold: Duration,
}

/// What happened while a step was measured.
pub struct Step {
    pub size: usize,
    pub served: Vec<Served>,
    pub errors: Vec<String>,
    /// Requests that ended well, a second.
    pub throughput: f64,
    /// The mean number of sessions that waited for a lock.
    pub lock_waits: f64,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "size {}: {:.0} a second", self.size, self.throughput)?;
        match self.errors.first() {
            Some(first) => write!(f, ", {} errors, such as: {first}", self.errors.len()),
            None => Ok(()),
        }
    }
}

pub struct Load<'a> {
    options: &'a Options,
    config: Config,
    /// One more connection, which watches the others.
    monitor: Connection,
}

impl<'a> Load<'a> {
    /// Runs the query once, so that a mistake in it shows at once.
    pub fn new(options: &'a Options) -> Result<Self> {
        let expected = |time: Duration| options.rate * time.as_secs_f64();
        if expected(options.measure_ms) < 10.0
            || expected(options.settle_ms + options.measure_ms) > MOST_REQUESTS
        {
            let advice = "change --rate or --measure-ms";
            return Err(format!("a step needs 10 to {MOST_REQUESTS} requests; {advice}").into());
        }
        let mut config = parse_config(&options.database)?;
        config.application_name(&format!("load_curve {}", process::id()));
        let manager = manager(&config, options);
        let mut monitor = manager.connect(CONNECT_TIMEOUT)?;
        monitor.batch_execute(&options.query).map_err(reason)?;
        manager.reset(&mut monitor, CONNECT_TIMEOUT)?;
        Ok(Self {
            options,
            config,
            monitor,
        })
    }

    pub fn step(&mut self, size: usize) -> Result<Step> {
        let options = self.options;
        let builder = Pool::builder(manager(&self.config, options));
        let builder = builder.min_size(size).max_size(size);
        let pool = builder.congestion_guard(false).build()?;
        pool.warm_up(CONNECT_TIMEOUT)?;

        let schedule = schedule(options);
        let start = Instant::now();
        let measured = start + options.settle_ms..start + options.settle_ms + options.measure_ms;
        let arrivals = Mutex::new(schedule.into_iter().map(|offset| start + offset));
        let send = || {
            iter::from_fn(|| arrivals.lock().unwrap().next())
                .map(|due| (due, request(&pool, options, due)))
                .collect::<Vec<_>>()
        };
        let (lock_waits, outcomes) = thread::scope(|scope| {
            // Senders outnumber connections, so the pool is the limit. Beyond them, requests queue
            // in the schedule, and that counts as waiting too.
            let senders: Vec<_> = (0..size + 8).map(|_| scope.spawn(send)).collect();
            sleep_until(measured.start);
            let lock_waits = self.mean_lock_waits(measured.end);
            let outcomes = senders
                .into_iter()
                .flat_map(|sender| sender.join().unwrap());
            (lock_waits, outcomes.collect::<Vec<_>>())
        });
        pool.close(CONNECT_TIMEOUT);

        let (mut served, mut errors, mut ended) = (Vec::new(), Vec::new(), 0);
        for (due, outcome) in outcomes {
            if let Ok(Served { wait, hold }) = outcome {
                ended += u32::from(measured.contains(&(due + wait + hold)));
            }
            match outcome {
                _ if due < measured.start => {}
                Ok(request) => served.push(request),
                Err(error) => errors.push(error),
            }
        }
        Ok(Step {
            size,
            served,
            errors,
            throughput: f64::from(ended) / options.measure_ms.as_secs_f64(),
            lock_waits: lock_waits?,
        })
    }

    fn mean_lock_waits(&mut self, until: Instant) -> Result<f64> {
        let sql = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'
                   AND application_name = current_setting('application_name')";
        let (mut total, mut samples) = (0, 0);
        while samples == 0 || Instant::now() < until {
            let row = self.monitor.query_typed_one(sql, &[]).map_err(reason)?;
            total += row.get::<_, i64>(0);
            samples += 1;
            thread::sleep(Duration::from_millis(20));
        }
        Ok(total as f64 / f64::from(samples))
    }
}

/// When requests are due: at random, but at exactly the rate and the same in every step, so that
/// luck does not look like an effect of size.
fn schedule(options: &Options) -> Vec<Duration> {
    let (settle, mut rng) = (options.settle_ms, fastrand::Rng::with_seed(options.seed));
    let mut offsets = Vec::new();
    for (start, length) in [(Duration::ZERO, settle), (settle, options.measure_ms)] {
        let count = (options.rate * length.as_secs_f64()).round() as usize;
        offsets.extend((0..count).map(|_| start + length.mul_f64(rng.f64())));
    }
    offsets.sort_unstable();
    offsets
}

fn manager(config: &Config, options: &Options) -> PostgresManager<NoTls> {
    let millis = options.timeout_ms.as_millis().max(1);
    PostgresManager::new(config.clone(), NoTls).setup(format!("SET statement_timeout = {millis}"))
}

fn request(pool: &Pool, options: &Options, due: Instant) -> std::result::Result<Served, String> {
    sleep_until(due);
    let deadline = due + options.timeout_ms;
    let mut conn = match (Instant::now() < deadline).then(|| pool.get_deadline(deadline)) {
        None | Some(Err(ebbpool::Error::Timeout(_))) => return Err("no connection in time".into()),
        Some(conn) => conn.map_err(|error| format!("{error:#}"))?,
    };
    let lent = Instant::now();
    conn.batch_execute(&options.query).map_err(reason)?;
    Ok(Served {
        wait: lent - due,
        hold: lent.elapsed(),
    })
}

fn sleep_until(time: Instant) {
    thread::sleep(time.saturating_duration_since(Instant::now()));
}

/// The driver shows a server's error as just "db error".
fn reason(error: postgres::Error) -> String {
    (error.as_db_error()).map_or_else(|| error.to_string(), ToString::to_string)
}
