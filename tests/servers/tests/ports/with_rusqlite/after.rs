use ebbpool::{Pool, r2d2::Adapter};
use r2d2_sqlite::SqliteConnectionManager;

type DbPool = Pool<Adapter<SqliteConnectionManager>>;

fn open(manager: SqliteConnectionManager) -> Result<DbPool, Box<dyn std::error::Error>> {
    let manager = manager.with_init(|conn| conn.execute_batch("PRAGMA foreign_keys = ON"));
    Ok(Pool::builder(Adapter::new(manager)).max_size(4).build()?)
}
