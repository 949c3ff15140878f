//! 300 PostgreSQL roles with Zipf traffic, on a server that allows 40 connections.
//!
//! A `KeyedPool` with its defaults is measured beside several ways to run a map of r2d2 pools.
//! Those send no pings and share their threads. Each run has fresh pools, and each round takes
//! them in a new order. It takes about a minute.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ebbpool::postgres::PostgresManager;
use ebbpool::{KeyedPool, Limit, Pool};
use postgres::types::Type;
use postgres::{Client, Config, NoTls, Row};
use scheduled_thread_pool::ScheduledThreadPool;
use server_benches::{spread, time_per_op};
use server_tests::{Options, PASSWORD, Postgres, Proxy, Server, eventually};

const ROLES: usize = 300;
const ALLOWED: usize = 40;
const THREADS: usize = 8;
const ROUNDS: usize = 3;
const SETTLE: Duration = Duration::from_millis(700);
const MEASURED: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(2);
const QUERY: &str = "SELECT current_user::text, $1::int";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Contender {
    Ebbpool,
    /// One r2d2 pool of one connection for each role.
    R2d2Plain,
    /// Each connection closes as it returns.
    R2d2Closing,
    /// The same, but the busiest roles keep one each. It is told which they are.
    R2d2KeepingBusiest,
    /// Pools of one, of which the least recently used is dropped to make room.
    R2d2Evicting,
}

/// How many connections r2d2 may keep, so that each thread has room for another.
const KEPT: usize = ALLOWED - THREADS;

struct R2d2Manager {
    config: Config,
    keeps: bool,
}

impl r2d2::ManageConnection for R2d2Manager {
    type Connection = Client;
    type Error = postgres::Error;

    fn connect(&self) -> Result<Client, postgres::Error> {
        self.config.connect(NoTls)
    }

    fn is_valid(&self, client: &mut Client) -> Result<(), postgres::Error> {
        client.batch_execute("")
    }

    fn has_broken(&self, client: &mut Client) -> bool {
        !self.keeps || client.is_closed()
    }
}

fn name(role: usize) -> String {
    format!("tenant_{role}")
}

fn login(config: &Config, role: usize) -> Config {
    config.clone().user(&name(role)).clone()
}

/// Queries a second, and how many `get`s failed. The role of rank `n` has a weight of `1 / n`.
fn measure(query: impl Fn(usize) -> Option<Row> + Sync) -> (f64, usize) {
    let sums = Vec::from_iter((1..=ROLES).scan(0.0, |sum, rank| {
        *sum += 1.0 / rank as f64;
        Some(*sum)
    }));
    let failures = AtomicUsize::new(0);
    let operation = || {
        let point = fastrand::f64() * sums[ROLES - 1];
        let role = sums.partition_point(|&sum| sum < point);
        match query(role) {
            Some(row) => assert_eq!(row.get::<_, &str>(0), name(role)),
            None => _ = failures.fetch_add(1, Relaxed),
        }
    };
    time_per_op(THREADS, SETTLE, operation);
    let rate = time_per_op(THREADS, MEASURED, operation).recip();
    (rate, failures.into_inner())
}

fn run_ebbpool(config: Config) -> (f64, usize) {
    let pools = KeyedPool::new(&Limit::new(ALLOWED), move |&role: &usize| {
        Pool::builder(PostgresManager::new(login(&config, role), NoTls)).acquire_timeout(TIMEOUT)
    });
    let result = measure(|role| Some(pools.get(&role).ok()?.query_one(QUERY, &[&1]).unwrap()));
    let counts = pools.stats().counts;
    println!(
        "ebbpool: {} loans, {} connects, {} more refused",
        counts.checkouts, counts.connects, counts.connect_failures
    );
    result
}

fn run_r2d2(config: &Config, contender: Contender) -> (f64, usize) {
    let threads = Arc::new(ScheduledThreadPool::new(2 * THREADS));
    let build = |role| {
        let keeps = match contender {
            Contender::R2d2Closing => false,
            Contender::R2d2KeepingBusiest => role < KEPT,
            _ => true,
        };
        let config = login(config, role);
        r2d2::Pool::builder()
            .max_size(if keeps { 1 } else { THREADS as u32 })
            .min_idle(Some(0))
            .test_on_check_out(false)
            .connection_timeout(TIMEOUT)
            .thread_pool(threads.clone())
            .build_unchecked(R2d2Manager { config, keeps })
    };
    // This is the driver's only form that takes one round trip.
    let query = |pool: &r2d2::Pool<R2d2Manager>| {
        let rows = pool.get().ok()?.query_typed(QUERY, &[(&1, Type::INT4)]);
        rows.unwrap().pop()
    };
    if contender != Contender::R2d2Evicting {
        let pools = Vec::from_iter((0..ROLES).map(build));
        return measure(|role| query(&pools[role]));
    }
    let recent = Mutex::new(VecDeque::new());
    measure(|role| {
        let mut recent = recent.lock().unwrap();
        let place = recent.iter().position(|&(other, _)| other == role);
        let known = place.and_then(|place| recent.remove(place));
        let (_, pool) = known.unwrap_or_else(|| (role, build(role)));
        recent.push_front((role, pool.clone()));
        let evicted = recent.remove(KEPT);
        drop(recent);
        drop(evicted);
        query(&pool)
    })
}

fn main() {
    // One more is for the harness's own session.
    let options = Options::new().setting("max_connections", ALLOWED + 1);
    let server = Postgres::with(options.setting("superuser_reserved_connections", 0));
    for role in (0..ROLES).map(name) {
        server.sql(&format!("CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'"));
    }
    let link = Proxy::with_delay(server.address(), Duration::from_millis(1));

    let mut results = [
        Contender::Ebbpool,
        Contender::R2d2Plain,
        Contender::R2d2Closing,
        Contender::R2d2KeepingBusiest,
        Contender::R2d2Evicting,
    ]
    .map(|contender| (contender, Vec::new(), 0));
    for _ in 0..ROUNDS {
        let mut order = results.each_mut();
        fastrand::shuffle(&mut order);
        // A set-up that has failed a `get` is out.
        for (contender, rates, failures) in order.into_iter().filter(|result| result.2 == 0) {
            eventually("the last pools have left", || link.clients() == 0);
            let config = server.config_via(link.address());
            let (rate, failed) = match *contender {
                Contender::Ebbpool => run_ebbpool(config),
                other => run_r2d2(&config, other),
            };
            rates.push(rate);
            *failures += failed;
        }
    }

    println!("= {ROLES} roles, {THREADS} threads, a 1 ms link: queries a second");
    let [_, ours, _] = spread(results[0].1.iter().copied());
    for (contender, rates, failures) in results {
        let [low, median, high] = spread(rates.into_iter());
        match failures {
            0 => println!(
                "=     {contender:?} {median:.0} ({low:.0} to {high:.0}): {:.2}x",
                ours / median
            ),
            _ => println!("=     {contender:?} failed {failures} gets"),
        }
    }
}
