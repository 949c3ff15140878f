use postgres::{GenericClient, NoTls, Transaction};
use r2d2_postgres::PostgresConnectionManager;

type DbPool = r2d2::Pool<PostgresConnectionManager<NoTls>>;
type PoolError = r2d2::Error;

fn open(url: &str) -> Result<DbPool, Box<dyn std::error::Error>> {
    let manager = PostgresConnectionManager::new(url.parse()?, NoTls);
    Ok(r2d2::Pool::builder().max_size(16).build(manager)?)
}
