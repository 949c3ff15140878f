#[derive(Debug, thiserror::Error)]
enum BankError {
    #[error("no connection")]
    Pool(#[from] PoolError),
    #[error("a query failed")]
    Query(#[from] postgres::Error),
}

fn balance(db: &mut impl GenericClient, id: i32) -> Result<Option<i64>, postgres::Error> {
    let row = db.query_opt("SELECT balance FROM accounts WHERE id = $1", &[&id])?;
    Ok(row.map(|row| row.get(0)))
}

fn credit(tx: &mut Transaction<'_>, id: i32, amount: i64) -> Result<u64, postgres::Error> {
    let update = "UPDATE accounts SET balance = balance + $2 WHERE id = $1";
    tx.execute(update, &[&id, &amount])
}

fn create_schema(client: &mut postgres::Client) -> Result<(), postgres::Error> {
    client.batch_execute(
        "CREATE TABLE accounts (id int PRIMARY KEY, balance bigint CHECK (balance >= 0));
         INSERT INTO accounts VALUES (1, 100), (2, 0)",
    )
}

struct Bank(DbPool);

impl Bank {
    fn balance(&self, id: i32) -> Result<Option<i64>, BankError> {
        Ok(balance(&mut *self.0.get()?, id)?)
    }

    /// Returns what the payer has left.
    fn transfer(&self, from: i32, to: i32, amount: i64) -> Result<Option<i64>, BankError> {
        let mut conn = self.0.get()?;
        let mut tx = conn.transaction()?;
        credit(&mut tx, to, amount)?;
        credit(&mut tx, from, -amount)?;
        let left = balance(&mut tx, from)?;
        tx.commit()?;
        Ok(left)
    }
}

#[test]
fn a_transfer_happens_wholly_or_not_at_all() {
    let server = server_tests::Postgres::new();
    let bank = Bank(open(&server.url()).unwrap());
    create_schema(&mut bank.0.get().unwrap()).unwrap();
    assert_eq!(bank.transfer(1, 2, 30).unwrap(), Some(70));
    assert!(matches!(bank.transfer(1, 2, 71), Err(BankError::Query(_))));
    let balances = [1, 2, 3].map(|id| bank.balance(id).unwrap());
    assert_eq!(balances, [Some(70), Some(30), None]);
}
