use diesel::prelude::*;
use diesel::r2d2::ConnectionManager;
use ebbpool::{Pool, Pooled, r2d2::Adapter};

type DbPool = Pool<Adapter<ConnectionManager<PgConnection>>>;
type DbConn = Pooled<Adapter<ConnectionManager<PgConnection>>>;

fn open(url: &str) -> Result<DbPool, Box<dyn std::error::Error>> {
    let manager = ConnectionManager::new(url);
    Ok(Pool::builder(Adapter::new(manager)).max_size(16).build()?)
}
