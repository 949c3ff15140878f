//! One row of a table: the same loan, over and over, in ebbpool and in r2d2.

use std::cell::LazyCell;
use std::fs;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use criterion::Criterion;
use ebbpool::postgres::{Connection, Reset};
use postgres::Client;
use r2d2_postgres::PostgresConnectionManager;
use server_benches::shop::{Link, POOL_SIZE, ROUND};
use server_benches::{Table, compare, time_per_op};
use server_tests::Server;

/// What a loan does in each pool.
type Job = (fn(&mut Connection), fn(&mut Client));

type Operation<'a> = &'a (dyn Fn() + Sync);

pub struct Case<'a> {
    link: &'a Link<'a>,
    work: &'a str,
    threads: usize,
    job: Job,
    size: u16,
    level: Reset,
    round: Duration,
    /// Runs the operation for a round, and returns the seconds that each took.
    measure: fn(&Self, Operation<'_>) -> f64,
}

pub fn case<'a>(link: &'a Link<'a>, work: &'a str, threads: usize, job: Job) -> Case<'a> {
    Case {
        link,
        work,
        threads,
        job,
        size: POOL_SIZE,
        level: Reset::Full,
        round: ROUND,
        measure: Case::elapsed,
    }
}

impl Case<'_> {
    pub fn size(self, size: u16) -> Self {
        Self { size, ..self }
    }

    pub fn level(self, level: Reset) -> Self {
        Self { level, ..self }
    }

    /// Fits several slow loans in a round, so that the work between two loans is timed too.
    pub fn long_rounds(self) -> Self {
        let round = ROUND * 4;
        Self { round, ..self }
    }

    /// Measures the CPU time of the server's sessions, and not the time that passes.
    pub fn server_cpu(self) -> Self {
        let measure = Self::cpu_of_sessions;
        Self { measure, ..self }
    }

    fn elapsed(&self, operation: Operation<'_>) -> f64 {
        time_per_op(self.threads, self.round, operation)
    }

    fn cpu_of_sessions(&self, operation: Operation<'_>) -> f64 {
        let spent = || -> f64 {
            let stats = self.link.server.sessions().into_iter().map(|id| {
                let stats = fs::read_to_string(format!("/proc/{id}/schedstat")).unwrap();
                stats.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
            });
            stats.sum()
        };
        let (before, count) = (spent(), AtomicU32::new(0));
        self.elapsed(&|| {
            operation();
            count.fetch_add(1, Relaxed);
        });
        (spent() - before) / f64::from(count.into_inner())
    }

    fn race(&self, criterion: &mut Criterion, topic: &str, table: &mut Table) {
        let (link, work, threads) = (self.link, self.work, self.threads);
        let (our_job, their_job) = self.job;
        // Built in the warm-up round, so that a row that is filtered out costs nothing.
        let ebbpool = LazyCell::new(|| link.ebbpool(self.size, self.level));
        let r2d2 = LazyCell::new(|| {
            let config = link.url.parse().unwrap();
            let manager = PostgresConnectionManager::new(config, link.server.tls());
            let builder = r2d2::Pool::builder().max_size(self.size.into());
            builder.build(manager).unwrap()
        });
        let mut ours = || {
            let pool = &*ebbpool;
            (self.measure)(self, &|| our_job(&mut pool.get().unwrap()))
        };
        let mut theirs = || {
            let pool = &*r2d2;
            (self.measure)(self, &|| their_job(&mut pool.get().unwrap()))
        };
        let title = format!("{topic}: {}, {work}, {threads} threads", link.name);
        let contenders = &mut [("ebbpool", &mut ours as _), ("r2d2", &mut theirs as _)];
        if let Some(rounds) = compare(criterion, &title, contenders) {
            let label = format!("{} | {work} | {threads}", link.name);
            table.push_result(&label, &rounds, 0, &[1]);
        }
    }
}

/// Each title starts with `topic`, by which the command line can select the table.
pub fn race(criterion: &mut Criterion, topic: &str, cases: &[Case<'_>]) -> Table {
    let mut table = Table::new("Link | Work | Threads | ebbpool | × r2d2");
    for case in cases {
        case.race(criterion, topic, &mut table);
    }
    table
}
