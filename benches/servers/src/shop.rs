//! A small shop's database on PostgreSQL, the links to it, and its everyday queries.

use std::time::Duration;

use ebbpool::Pool;
use ebbpool::postgres::{Connection, GenericClient, PostgresManager, Reset};
use postgres::Row;
use server_tests::{Options, Postgres, Proxy, Server};
use tokio_postgres_rustls::MakeRustlsConnect;

const SCHEMA: &str = "
    CREATE TABLE items (id int PRIMARY KEY, name text, maker int);
    CREATE TABLE makers (id int PRIMARY KEY, country int);
    CREATE TABLE countries (id int PRIMARY KEY, name text);
    CREATE TABLE sales (item int, note text);
    INSERT INTO items SELECT n, 'item ' || n, n % 1000 FROM generate_series(1, 10000) n;
    INSERT INTO makers SELECT n, n % 100 FROM generate_series(0, 999) n;
    INSERT INTO countries SELECT n, 'country ' || n FROM generate_series(0, 99) n;
    GRANT ALL ON items, makers, countries, sales TO PUBLIC;
    ANALYZE items, makers, countries";
pub const POINT: &str = "SELECT name FROM items WHERE id = $1";
pub const JOIN: &str = "SELECT i.name, c.name FROM items i JOIN makers m ON m.id = i.maker
                    JOIN countries c ON c.id = m.country WHERE i.id = $1";

/// The size of every pool, unless a row names another.
pub const POOL_SIZE: u16 = 10;
/// How long each contender runs in its turn, unless one operation takes about as long.
pub const ROUND: Duration = Duration::from_millis(150);

/// A server with the shop's tables, and a proxy that adds 1 ms to each round trip.
pub struct Shop {
    proxy: Proxy,
    pub server: Postgres,
}

impl Shop {
    pub fn new(options: Options) -> Self {
        let server = Postgres::with(options);
        server.sql(SCHEMA);
        let proxy = Proxy::with_delay(server.address(), Duration::from_millis(1));
        Self { proxy, server }
    }

    /// The direct link, and the one through the proxy. Each name ends in `suffix`.
    pub fn links(&self, suffix: &str) -> [Link<'_>; 2] {
        let (near, far) = (self.server.address(), self.proxy.address());
        [("Loopback", near), ("1 ms", far)].map(|(name, address)| Link {
            name: format!("{name}{suffix}"),
            url: self.server.url_via(address),
            server: &self.server,
        })
    }
}

/// One way to reach a [`Shop`].
pub struct Link<'a> {
    pub name: String,
    pub url: String,
    pub server: &'a Postgres,
}

impl Link<'_> {
    /// The URL decides whether the connector is used.
    pub fn ebbpool(&self, size: u16, level: Reset) -> Pool<PostgresManager<MakeRustlsConnect>> {
        let manager = PostgresManager::new(self.url.parse().unwrap(), self.server.tls());
        let builder = Pool::builder(manager.reset_level(level));
        builder.max_size(size.into()).build().unwrap()
    }
}

/// An item at random.
pub fn id() -> i32 {
    fastrand::i32(1..=10_000)
}

/// Checks a row that starts with an item's name.
pub fn check(row: Result<Row, postgres::Error>) {
    assert!(row.unwrap().get::<_, &str>(0).starts_with("item"));
}

// On the driver's own client, `GenericClient` makes the driver's own calls.
pub fn point(db: &mut impl GenericClient) {
    check(db.query_one(POINT, &[&id()]));
}

pub fn join(db: &mut impl GenericClient) {
    check(db.query_one(JOIN, &[&id()]));
}

pub fn three_queries(db: &mut impl GenericClient) {
    let mut transaction = db.transaction().unwrap();
    (0..3).for_each(|_| point(&mut transaction));
    transaction.commit().unwrap();
}

pub fn cached_point(conn: &mut Connection) {
    check(conn.cached().query_one(POINT, &[&id()]));
}

pub fn cached_join(conn: &mut Connection) {
    check(conn.cached().query_one(JOIN, &[&id()]));
}

pub fn cached_three_queries(conn: &mut Connection) {
    let mut transaction = conn.transaction().unwrap();
    (0..3).for_each(|_| check(transaction.cached().query_one(POINT, &[&id()])));
    transaction.commit().unwrap();
}
