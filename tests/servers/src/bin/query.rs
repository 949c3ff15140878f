//! `query SQL [CONNECTION STRING]` prints one value, as `psql -At -c` does.
//!
//! It connects through `from_url` or `from_env`, in a process whose environment a test can set.
//! Errors, in every form, and all logs go to standard error.

use std::error::Error;
use std::process::ExitCode;

use ebbpool::Manager;
use ebbpool::postgres::PostgresManager;
use server_tests::PATIENCE;

struct Stderr;

impl log::Log for Stderr {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        eprintln!("{}", record.args());
    }

    fn flush(&self) {}
}

fn query(sql: &str, text: Option<String>) -> Result<String, Box<dyn Error>> {
    let manager = match text {
        Some(text) => PostgresManager::from_url(&text)?,
        None => PostgresManager::from_env()?,
    };
    log::debug!("{manager:?}");
    Ok(manager.connect(PATIENCE)?.query_one(sql, &[])?.get(0))
}

fn main() -> ExitCode {
    log::set_logger(&Stderr).unwrap();
    log::set_max_level(log::LevelFilter::Trace);
    let mut arguments = std::env::args().skip(1);
    match query(&arguments.next().expect("no SQL"), arguments.next()) {
        Ok(value) => {
            println!("{value}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{error:#}\n{error:?}");
            ExitCode::from(2)
        }
    }
}
