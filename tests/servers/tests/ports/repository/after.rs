use ebbpool::postgres::{GenericClient, PostgresManager, Transaction};
use postgres::NoTls;

type DbPool = ebbpool::Pool<PostgresManager<NoTls>>;
type PoolError = ebbpool::Error<ebbpool::postgres::Error>;

fn open(url: &str) -> Result<DbPool, Box<dyn std::error::Error>> {
    let manager = PostgresManager::parse(url, NoTls)?;
    Ok(ebbpool::Pool::builder(manager).max_size(16).build()?)
}
