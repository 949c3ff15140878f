//! The redis crate's `Client`, on a real Redis.

use std::thread;
use std::time::Duration;

use ebbpool::r2d2::Adapter;
use ebbpool::{Builder, Error, Failure, Manager, Pool};
use redis::{Client, Commands, ErrorKind};
use server_tests::{PASSWORD, PATIENCE, Proxy, Redis, Server};

fn adapter(url: &str) -> Adapter<Client> {
    Adapter::new(Client::open(url).unwrap())
}

fn builder(url: &str) -> Builder<Adapter<Client>> {
    Pool::builder(adapter(url)).acquire_timeout(PATIENCE)
}

fn increment(pool: &Pool<Adapter<Client>>) -> i64 {
    pool.get().unwrap().incr("tides", 1).unwrap()
}

#[test]
fn many_threads_share_a_few_connections() {
    let server = Redis::new();
    let proxy = Proxy::new(server.address());
    let url = server.url_via(proxy.address());
    let pool = builder(&url).min_size(3).max_size(3).build().unwrap();
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..50).map(|_| increment(&pool)).max());
        }
    });
    assert_eq!(server.command(&["GET", "tides"]), "400");
    assert!(proxy.accepted() <= 3);
}

#[test]
fn with_check_after_zero_no_dead_connection_is_lent() {
    let server = Redis::new();
    let pool = builder(&server.url()).check_after(Duration::ZERO);
    let pool = pool.build().unwrap();
    for count in 1..=3 {
        assert_eq!(increment(&pool), count);
        server.kill_connections();
    }
}

#[test]
fn one_broken_connection_has_the_others_checked() {
    let server = Redis::new();
    let pool = builder(&server.url()).check_after(PATIENCE).min_size(4);
    let pool = pool.build().unwrap();
    pool.warm_up(PATIENCE).unwrap();
    let mut conn = pool.get().unwrap();
    server.kill_connections();
    conn.ping::<()>().unwrap_err();
    drop(conn);
    for mut conn in Vec::from_iter((0..4).map(|_| pool.get().unwrap())) {
        conn.ping::<()>().unwrap();
    }
}

#[test]
fn a_ping_that_hangs_holds_no_caller_past_its_deadline() {
    let server = Redis::new();
    let proxy = Proxy::new(server.address());
    let pool = builder(&server.url_via(proxy.address()))
        .max_size(1)
        .check_after(Duration::ZERO)
        .check_timeout(Duration::from_secs(1))
        .build()
        .unwrap();
    increment(&pool);
    proxy.silence_open_links();
    let early = pool.get_timeout(Duration::from_millis(50)).map(drop);
    assert!(matches!(early, Err(Error::Timeout(_))), "{early:?}");
    // The ping never returns, so this is a new connection.
    assert_eq!(increment(&pool), 2);
}

#[test]
fn a_wrong_password_can_be_classified_and_never_shows() {
    let server = Redis::new();
    server.set_password("another");
    let adapter = adapter(&server.url()).classify_with(|error| match error.kind() {
        ErrorKind::AuthenticationFailed => Failure::Permanent,
        _ => Failure::Transient,
    });
    let error = adapter.connect(PATIENCE).map(drop).unwrap_err();
    assert_eq!(adapter.classify(&error), Failure::Permanent, "{error}");
    let text = format!("{adapter:?} {error} {error:?}");
    assert!(!text.contains(PASSWORD), "{text}");
}
