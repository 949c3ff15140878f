use diesel_migrations::{EmbeddedMigrations, MigrationHarness, embed_migrations};

const MIGRATIONS: EmbeddedMigrations = embed_migrations!("tests/diesel/migrations");

diesel::table! {
    tides {
        id -> Integer,
        height -> Integer,
    }
}

fn record(conn: &mut DbConn, id: i32, height: i32) -> QueryResult<usize> {
    let tide = (tides::id.eq(id), tides::height.eq(height));
    diesel::insert_into(tides::table).values(tide).execute(conn)
}

fn highest(conn: &mut PgConnection) -> QueryResult<Option<i32>> {
    let height = diesel::dsl::max(tides::height);
    tides::table.select(height).first(conn)
}

#[test]
fn a_failed_transaction_records_nothing() {
    let server = server_tests::Postgres::new();
    let pool = open(&server.url()).unwrap();
    let mut conn = pool.get().unwrap();
    conn.run_pending_migrations(MIGRATIONS).unwrap();
    record(&mut conn, 1, 40).unwrap();
    let repeated = conn.transaction(|conn| record(conn, 2, 90).and_then(|_| record(conn, 1, 50)));
    repeated.unwrap_err();
    assert_eq!(tides::table.load(&mut conn), Ok(vec![(1, 40)]));
    assert_eq!(highest(&mut pool.get().unwrap()), Ok(Some(40)));
}
