//! The whole life of a program that runs one query. That program is this one, run again.

use std::env;
use std::process::Command;

use criterion::Criterion;
use ebbpool::Pool;
use ebbpool::postgres::PostgresManager;
use postgres::{Client, NoTls};
use r2d2_postgres::PostgresConnectionManager;
use server_benches::shop::{Link, ROUND, point};
use server_benches::{Table, compare, time_per_op};

/// The first argument of the program when it is run again. The pool and the URL follow.
pub const FLAG: &str = "--one-query";

pub fn race(criterion: &mut Criterion, links: &[Link<'_>]) -> Table {
    let mut table = Table::new("Link | ebbpool | × no pool | × r2d2");
    let program = &env::current_exe().unwrap();
    for Link { name, url, .. } in links {
        let launch = |pool: &'static str| {
            move || {
                time_per_op(1, ROUND, || {
                    let status = Command::new(program).args([FLAG, pool, url]).status();
                    assert!(status.unwrap().success());
                })
            }
        };
        let rounds = compare(
            criterion,
            &format!("short program: {name}"),
            &mut [
                ("ebbpool", &mut launch("ebbpool")),
                ("no pool", &mut launch("none")),
                ("r2d2", &mut launch("r2d2")),
            ],
        );
        if let Some(rounds) = rounds {
            table.push_result(name, &rounds, 0, &[1, 2]);
        }
    }
    table
}

pub fn run(pool: &str, url: &str) {
    match pool {
        "ebbpool" => {
            let manager = PostgresManager::parse(url, NoTls).unwrap();
            let pool = Pool::builder(manager).build().unwrap();
            point(&mut pool.get().unwrap());
        }
        "r2d2" => {
            let manager = PostgresConnectionManager::new(url.parse().unwrap(), NoTls);
            let pool = r2d2::Pool::new(manager).unwrap();
            point(&mut *pool.get().unwrap());
        }
        _ => point(&mut Client::connect(url, NoTls).unwrap()),
    }
}
