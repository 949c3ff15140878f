//! What these tests share.

use std::sync::LazyLock;

use ebbpool::postgres::{Connection, PostgresManager};
use ebbpool::{Builder, Manager, Pool, Pooled};
use postgres::{Client, NoTls, SimpleQueryMessage};
use server_tests::{PATIENCE, Postgres, Proxy};

pub type Plain = PostgresManager<NoTls>;

/// For tests that harm no other: each uses names of its own.
pub static SERVER: LazyLock<Postgres> = LazyLock::new(Postgres::new);

pub fn manager() -> Plain {
    PostgresManager::new(SERVER.config(), NoTls)
}

/// A manager whose round trips the proxy counts.
pub fn proxied() -> (Proxy, Plain) {
    let proxy = Proxy::new(server_tests::Server::address(&*SERVER));
    let manager = PostgresManager::new(SERVER.config_via(proxy.address()), NoTls);
    (proxy, manager)
}

/// A fixed pool that neither pings nor gives up on a busy machine.
pub fn patient(manager: Plain, size: usize) -> Builder<Plain> {
    Pool::builder(manager)
        .min_size(size)
        .max_size(size)
        .acquire_timeout(PATIENCE)
        .check_after(PATIENCE)
}

/// A pool in which each borrower gets what the last one left.
pub fn single(manager: Plain) -> Pool<Plain> {
    patient(manager, 1).build().unwrap()
}

/// Returns `conn` and borrows again, checking that the session was kept.
#[track_caller]
pub fn reborrow(pool: &Pool<Plain>, conn: Pooled<Plain>, session: &str) -> Pooled<Plain> {
    drop(conn);
    let mut next = pool.get().unwrap();
    assert_eq!(pid(&mut next), session, "the connection was replaced");
    next
}

/// Lets one borrower run `sql`, which may fail, and returns the same session's next borrower.
#[track_caller]
pub fn after(pool: &Pool<Plain>, sql: &str) -> Pooled<Plain> {
    let mut conn = pool.get().unwrap();
    let session = pid(&mut conn);
    if let Err(error) = conn.batch_execute(sql) {
        assert!(sql.ends_with("1/0"), "{error:?}");
    }
    reborrow(pool, conn, &session)
}

/// How many round trips `work` takes.
pub fn trips(proxy: &Proxy, work: impl FnOnce()) -> u64 {
    let before = proxy.round_trips();
    work();
    proxy.round_trips() - before
}

/// A connection outside any pool, so that no worker's ping is counted among its round trips.
pub fn connect(manager: &Plain) -> Connection {
    manager.connect(PATIENCE).unwrap()
}

/// The first value that `sql` returns, as text. It prepares nothing.
#[track_caller]
pub fn value(client: &mut Client, sql: &str) -> String {
    let first = |reply: &SimpleQueryMessage| match reply {
        SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or("NULL").to_owned()),
        _ => None,
    };
    let replies = client.simple_query(sql).unwrap();
    replies.iter().find_map(first).expect("no row")
}

#[track_caller]
pub fn pid(client: &mut Client) -> String {
    value(client, "SELECT pg_backend_pid()")
}

/// The SQLSTATE of a call that must fail.
#[track_caller]
pub fn code<T>(result: Result<T, postgres::Error>) -> String {
    let error = result.err().expect("it succeeded");
    let code = error.code().unwrap_or_else(|| panic!("{error:?}"));
    code.code().to_owned()
}
