use r2d2_sqlite::rusqlite::{self, Connection};

const SCHEMA: &str = "
    CREATE TABLE ports (name TEXT PRIMARY KEY);
    CREATE TABLE tides (port TEXT REFERENCES ports);
    INSERT INTO ports VALUES ('Brest')";

fn record(conn: &mut Connection, ports: &[&str]) -> rusqlite::Result<()> {
    let tx = conn.transaction()?;
    for port in ports {
        tx.execute("INSERT INTO tides VALUES (?1)", [port])?;
    }
    tx.commit()
}

#[test]
fn a_file_and_a_database_in_memory_keep_what_was_committed() {
    let folder = tempfile::tempdir().unwrap();
    let file = SqliteConnectionManager::file(folder.path().join("tides.db"));
    for manager in [file, SqliteConnectionManager::memory()] {
        let pool = open(manager).unwrap();
        let conn = pool.get().unwrap();
        conn.execute_batch(SCHEMA).unwrap();
        record(&mut pool.get().unwrap(), &["Brest", "Brest"]).unwrap();
        record(&mut pool.get().unwrap(), &["Brest", "Atlantis"]).unwrap_err();
        let count = conn.query_row("SELECT count(*) FROM tides", [], |row| row.get(0));
        assert_eq!(count, Ok(2));
    }
}
