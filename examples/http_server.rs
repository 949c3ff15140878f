//! A threaded HTTP server over PostgreSQL that stays on time under overload.
//!
//! ```text
//! DATABASE_URL=postgres://… cargo run --features postgres,metrics --example http_server
//! curl 'localhost:8080/work?ms=20'
//! curl localhost:8080/metrics
//! ```
//!
//! Each request has a deadline. The pool's queue is short, a request waits only while that leaves
//! time for its query, and one that the pool refuses gets 503 at once. A query that is still
//! running at the deadline is cancelled, and gets 504.

use std::error::Error;
use std::io::Cursor;
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use ebbpool::metrics::Publisher;
use ebbpool::postgres::PostgresManager;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use postgres::NoTls;
use postgres::error::SqlState;
use tiny_http::{Header, Method, Request, Server};

type Pool = ebbpool::Pool<PostgresManager<NoTls>>;
type Response = tiny_http::Response<Cursor<Vec<u8>>>;

/// Serves GET /work?ms=N, which runs a query that takes N milliseconds, and GET /metrics.
#[derive(Parser)]
struct Options {
    /// A URL or key=value string
    #[arg(env = "DATABASE_URL", hide_env_values = true)]
    database: String,
    /// Where to listen
    #[arg(long, default_value = "127.0.0.1:8080")]
    listen: String,
    /// The pool's name in errors and metrics
    #[arg(long, default_value = "http")]
    name: String,
    /// The most connections, and the most requests that may wait for one
    #[arg(long, default_value_t = 8)]
    max_size: usize,
    /// The time that a request has in all
    #[arg(long, default_value_t = 1000)]
    deadline_ms: u32,
    /// The part of it that is kept for the query
    #[arg(long, default_value_t = 600)]
    query_ms: u32,
}

/// When a request's query must have begun, and when it must have ended.
#[derive(Clone, Copy)]
struct Deadlines {
    start_by: Instant,
    end_by: Instant,
}

fn main() -> ExitCode {
    let Err(error) = serve(&Options::parse()) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn serve(options: &Options) -> Result<(), Box<dyn Error + Send + Sync>> {
    if !(1..options.deadline_ms).contains(&options.query_ms) {
        return Err("--query-ms must be above 0 and below --deadline-ms".into());
    }
    let longest_wait = Duration::from_millis((options.deadline_ms - options.query_ms).into());
    let time_in_all = Duration::from_millis(options.deadline_ms.into());
    let pool = Pool::builder(PostgresManager::parse(&options.database, NoTls)?)
        .name(&options.name)
        .max_size(options.max_size)
        .max_waiters(options.max_size)
        .build()?;
    // A wrong address or password stops the program here, and not at the first request.
    drop(pool.get()?);
    pool.warm_up(Duration::from_secs(10))?;

    let metrics = Arc::new(Metrics::install(&pool)?);
    let server = Server::http(&options.listen)?;
    println!("listening on http://{}", server.server_addr());
    // A thread for each request leaves the pool's as the only queue. It also bounds the threads,
    // since a request that finds the queue full ends at once.
    for request in server.incoming_requests() {
        let arrival = Instant::now();
        let deadlines = Deadlines {
            start_by: arrival + longest_wait,
            end_by: arrival + time_in_all,
        };
        let (pool, metrics) = (pool.clone(), Arc::clone(&metrics));
        thread::spawn(move || {
            let response = route(&request, &pool, &metrics, deadlines);
            // The client may have hung up.
            let _ = request.respond(response);
        });
    }
    Ok(())
}

fn route(request: &Request, pool: &Pool, metrics: &Metrics, deadlines: Deadlines) -> Response {
    let (path, query) = request.url().split_once('?').unwrap_or((request.url(), ""));
    match (request.method(), path) {
        (Method::Get, "/work") => match query.strip_prefix("ms=").map(str::parse) {
            Some(Ok(millis)) => work(pool, deadlines, millis),
            _ => text(400, "expected /work?ms=<whole number>"),
        },
        (Method::Get, "/metrics") => metrics.scrape(),
        _ => text(404, "try /work?ms=20"),
    }
}

fn work(pool: &Pool, deadlines: Deadlines, millis: u32) -> Response {
    let mut conn = match pool.get_deadline(deadlines.start_by) {
        Ok(conn) => conn,
        Err(error) => {
            // The reason is for the operator, not for the client.
            eprintln!("503: {error:#}");
            let retry = Header::from_bytes("Retry-After", "1").expect("a valid header");
            return text(503, "busy; try again").with_header(retry);
        }
    };
    conn.set_deadline(deadlines.end_by);
    let sql = "SELECT pg_backend_pid() FROM pg_sleep($1)";
    match conn.query_one(sql, &[&(f64::from(millis) / 1e3)]) {
        Ok(row) => text(200, &format!("served by backend {}", row.get::<_, i32>(0))),
        Err(error) if error.code() == Some(&SqlState::QUERY_CANCELED) => {
            text(504, "the query ran out of time")
        }
        Err(error) => {
            eprintln!("500: {error:?}");
            text(500, "the query failed")
        }
    }
}

/// The pool's figures in Prometheus's format. They need no connection, so they work in an outage.
struct Metrics {
    publisher: Publisher<PostgresManager<NoTls>>,
    exporter: PrometheusHandle,
}

impl Metrics {
    fn install(pool: &Pool) -> Result<Self, Box<dyn Error + Send + Sync>> {
        let seconds = [0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 5.0, 10.0];
        let exporter = PrometheusBuilder::new().set_buckets(&seconds)?;
        Ok(Self {
            // This exporter takes a backslash in a label to be an escape already.
            publisher: Publisher::named(pool, &pool.name().replace('\\', r"\\")),
            exporter: exporter.install_recorder()?,
        })
    }

    fn scrape(&self) -> Response {
        self.publisher.publish();
        let format = Header::from_bytes("Content-Type", "text/plain; version=0.0.4; charset=utf-8");
        Response::from_data(self.exporter.render()).with_header(format.expect("a valid header"))
    }
}

fn text(status: u16, line: &str) -> Response {
    Response::from_string(format!("{line}\n")).with_status_code(status)
}
