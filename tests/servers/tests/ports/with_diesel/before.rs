use diesel::prelude::*;
use diesel::r2d2::{ConnectionManager, Pool, PooledConnection};

type DbPool = Pool<ConnectionManager<PgConnection>>;
type DbConn = PooledConnection<ConnectionManager<PgConnection>>;

fn open(url: &str) -> Result<DbPool, Box<dyn std::error::Error>> {
    let manager = ConnectionManager::new(url);
    Ok(Pool::builder().max_size(16).build(manager)?)
}
