use r2d2::Pool;
use r2d2_sqlite::SqliteConnectionManager;

type DbPool = Pool<SqliteConnectionManager>;

fn open(manager: SqliteConnectionManager) -> Result<DbPool, Box<dyn std::error::Error>> {
    let manager = manager.with_init(|conn| conn.execute_batch("PRAGMA foreign_keys = ON"));
    Ok(Pool::builder().max_size(4).build(manager)?)
}
