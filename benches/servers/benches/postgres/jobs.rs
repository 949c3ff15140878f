//! What a borrower does, beyond the shop's everyday queries.

use std::io::{self, Write};
use std::sync::LazyLock;

use ebbpool::postgres::GenericClient;
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::ToSql;
use server_benches::shop::{POINT, check, id};

pub const KB: usize = 1_000;
pub const MB: usize = 1_000_000;

/// The tables that these jobs add. Values are stored uncompressed, so that reading one is cheap.
pub const SCHEMA: &str = "
    CREATE TYPE state AS ENUM ('open', 'paid');
    CREATE TABLE orders (id int PRIMARY KEY, name text, state state);
    INSERT INTO orders SELECT id, name, 'paid' FROM items;
    CREATE TABLE files (size bigint PRIMARY KEY, data bytea);
    ALTER TABLE files ALTER data SET STORAGE EXTERNAL;
    INSERT INTO files SELECT size, repeat('x', size)::bytea
        FROM unnest(ARRAY[1000, 1000000, 10000000, 100000000]) size;
    GRANT ALL ON orders, files TO PUBLIC;
    ANALYZE orders, files";

pub fn insert(db: &mut impl GenericClient) {
    let sql = "INSERT INTO sales VALUES ($1, $2)";
    assert_eq!(db.execute(sql, &[&id(), &"a note"]).unwrap(), 1);
}

pub fn copy_in(db: &mut impl GenericClient) {
    let mut transaction = db.transaction().unwrap();
    let create = "CREATE TEMP TABLE lines (line text)";
    transaction.batch_execute(create).unwrap();
    let mut writer = transaction.copy_in("COPY lines FROM STDIN").unwrap();
    let line = "x".repeat(999) + "\n";
    (0..100_000).for_each(|_| writer.write_all(line.as_bytes()).unwrap());
    assert_eq!(writer.finish().unwrap(), 100_000);
}

pub fn copy_out(db: &mut impl GenericClient) {
    let sql = "COPY (SELECT repeat('x', 999) FROM generate_series(1, 100000)) TO STDOUT";
    let copied = io::copy(&mut db.copy_out(sql).unwrap(), &mut io::sink());
    assert_eq!(copied.unwrap(), 100_000_000);
}

pub fn million_rows(db: &mut impl GenericClient) {
    let rows = db.query("SELECT generate_series(1, $1)", &[&1_000_000]);
    assert_eq!(rows.unwrap().len(), 1_000_000);
}

pub fn million_streamed_rows(db: &mut impl GenericClient) {
    let rows = db.query_raw("SELECT generate_series(1, $1)", [1_000_000]);
    assert_eq!(rows.unwrap().count().unwrap(), 1_000_000);
}

pub fn read_value<const SIZE: usize>(db: &mut impl GenericClient) {
    let row = db.query_one("SELECT data FROM files WHERE size = $1", &[&(SIZE as i64)]);
    assert_eq!(row.unwrap().get::<_, &[u8]>(0).len(), SIZE);
}

/// The server does not store the value, because the disk would hide the client's cost.
pub fn write_value<const SIZE: usize>(db: &mut impl GenericClient) {
    static DATA: LazyLock<Vec<u8>> = LazyLock::new(|| vec![b'x'; 100 * MB]);
    let row = db.query_one("SELECT length($1::bytea)", &[&&DATA[..SIZE]]);
    assert_eq!(row.unwrap().get::<_, i32>(0) as usize, SIZE);
}

/// Far more statements than a connection remembers.
pub fn one_of_5000_statements(db: &mut impl GenericClient) {
    let sql = format!("{POINT} LIMIT {}", fastrand::u32(1..=5_000));
    check(db.query_one(&sql, &[&id()]));
}

pub fn hundred_parameters(db: &mut impl GenericClient) {
    static SQL: LazyLock<String> = LazyLock::new(|| {
        let list = Vec::from_iter((1..=100).map(|place| format!("${place}")));
        format!("SELECT name FROM items WHERE id IN ({})", list.join(", "))
    });
    let ids = Vec::from_iter((fastrand::i32(1..=9_900)..).take(100));
    let params = Vec::from_iter(ids.iter().map(|id| id as &(dyn ToSql + Sync)));
    assert_eq!(db.query(SQL.as_str(), &params).unwrap().len(), 100);
}

pub fn enum_column(db: &mut impl GenericClient) {
    check(db.query_one("SELECT name, state FROM orders WHERE id = $1", &[&id()]));
}
