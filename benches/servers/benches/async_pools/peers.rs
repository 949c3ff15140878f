//! deadpool-postgres and sqlx, each used as its docs teach: with its cache of prepared statements.

use std::time::Instant;

use deadpool_postgres::{GenericClient, Manager, ManagerConfig, RecyclingMethod};
use postgres::NoTls;
use server_benches::shop::{POINT, ROUND, check, id};
use sqlx::postgres::PgPoolOptions;
use sqlx::{PgExecutor, PgPool, Row};
use tokio::runtime::Runtime;

/// deadpool's reset, which is `DISCARD ALL` less the parts that drop statements and plans. sqlx
/// has no reset of its own, and `DISCARD ALL` would break its cache, so it gets the same SQL.
static CLEAN: RecyclingMethod = RecyclingMethod::Clean;

/// What happens to a session's state between borrowers.
#[derive(Clone, Copy)]
pub enum Session {
    /// The default of both peers.
    Kept,
    Reset,
}

#[derive(Clone, Copy)]
pub enum Job {
    Query(&'static str),
    ThreeQueries,
}

pub trait Peer: Clone + Send + 'static {
    fn open(url: &str, size: u16, session: Session) -> Self;

    /// One loan.
    fn run(&self, job: Job) -> impl Future<Output = ()> + Send;
}

impl Peer for deadpool_postgres::Pool {
    fn open(url: &str, size: u16, session: Session) -> Self {
        let recycling_method = match session {
            Session::Kept => RecyclingMethod::default(),
            Session::Reset => CLEAN.clone(),
        };
        let config = ManagerConfig { recycling_method };
        let manager = Manager::from_config(url.parse().unwrap(), NoTls, config);
        let builder = Self::builder(manager).max_size(size.into());
        builder.build().unwrap()
    }

    async fn run(&self, job: Job) {
        async fn query(db: &impl GenericClient, sql: &str) {
            let statement = db.prepare_cached(sql).await.unwrap();
            check(db.query_one(&statement, &[&id()]).await);
        }
        let mut client = self.get().await.unwrap();
        match job {
            Job::Query(sql) => query(&client, sql).await,
            Job::ThreeQueries => {
                let transaction = client.transaction().await.unwrap();
                for _ in 0..3 {
                    query(&transaction, POINT).await;
                }
                transaction.commit().await.unwrap();
            }
        }
    }
}

impl Peer for PgPool {
    fn open(url: &str, size: u16, session: Session) -> Self {
        let options = PgPoolOptions::new().max_connections(size.into());
        let options = match session {
            Session::Kept => options,
            Session::Reset => options.after_release(|conn, _| {
                let reset = sqlx::raw_sql(CLEAN.query().unwrap());
                Box::pin(async move { reset.execute(conn).await.map(|_| true) })
            }),
        };
        options.connect_lazy(url).unwrap()
    }

    async fn run(&self, job: Job) {
        async fn query(db: impl PgExecutor<'_>, sql: &'static str) {
            let row = sqlx::query(sql).bind(id()).fetch_one(db).await.unwrap();
            assert!(row.get::<&str, _>(0).starts_with("item"));
        }
        match job {
            Job::Query(sql) => query(self, sql).await,
            Job::ThreeQueries => {
                let mut transaction = self.begin().await.unwrap();
                for _ in 0..3 {
                    query(&mut *transaction, POINT).await;
                }
                transaction.commit().await.unwrap();
            }
        }
    }
}

/// sqlx answers a failed hook by reconnecting, which would pass for slowness. So this checks that
/// the hook clears a setting, and keeps the connection and its prepared statement.
pub async fn check_sqlx_reset(url: &str) {
    let pool = PgPool::open(url, 1, Session::Reset);
    let sql = "SELECT pg_backend_pid(), current_setting('work_mem'),
                      set_config('work_mem', '77MB', false)";
    let loan = || sqlx::query_as::<_, (i32, String, String)>(sql).fetch_one(&pool);
    assert_eq!(loan().await.unwrap(), loan().await.unwrap());
    pool.close().await;
}

/// Repeats `job` on `tasks` tasks for a round. Returns seconds per loan, all tasks together.
pub fn time_tasks(runtime: &Runtime, tasks: usize, pool: &impl Peer, job: Job) -> f64 {
    let began = Instant::now();
    let spawn = |_| {
        let pool = pool.clone();
        runtime.spawn(async move {
            let mut count = 0_u32;
            while began.elapsed() < ROUND {
                pool.run(job).await;
                count += 1;
            }
            count
        })
    };
    let tasks = Vec::from_iter((0..tasks).map(spawn));
    let counts = tasks.into_iter().map(|task| runtime.block_on(task));
    let count: u32 = counts.map(Result::unwrap).sum();
    began.elapsed().as_secs_f64() / f64::from(count)
}
