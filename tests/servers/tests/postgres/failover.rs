//! Several hosts: a real primary and its streaming standby.

use std::collections::HashSet;
use std::error::Error;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ebbpool::postgres::{PostgresManager, Reset, SessionAttrs};
use ebbpool::{Builder, Failure, Manager, Observer, Pool};
use postgres::NoTls;
use server_tests::{Cluster, PATIENCE, PgBouncer, Postgres, Proxy, Server, eventually};

use crate::support::*;

const SIZE: usize = 4;
const PORT: &str = "SELECT inet_server_port()";

/// What the log says of failed checks.
#[derive(Clone, Default)]
struct Reasons(Arc<Mutex<String>>);

impl Observer for Reasons {
    fn on_check_error(&self, _: &str, _: u64, error: &(dyn Error + 'static)) {
        *self.0.lock().unwrap() += &format!("{error:#}\n");
    }
}

impl Reasons {
    fn await_mention(&self, words: &str) {
        eventually(words, || self.0.lock().unwrap().contains(words));
    }
}

fn parse(url: &str) -> Plain {
    PostgresManager::parse(url, NoTls).unwrap()
}

fn filled(builder: Builder<Plain>) -> (Pool<Plain>, Reasons) {
    let reasons = Reasons::default();
    let pool = builder.observer(reasons.clone()).build().unwrap();
    pool.warm_up(PATIENCE).unwrap();
    (pool, reasons)
}

fn reached(manager: &Plain) -> Option<String> {
    let mut conn = manager.connect(PATIENCE).ok()?;
    Some(value(&mut conn, PORT))
}

/// Repeats `sql`, which returns a port, until `server` has answered it many times in a row. No
/// connection may fail it twice. Returns how often it failed.
#[track_caller]
fn moves_to(server: &Postgres, pool: &Pool<Plain>, sql: &str) -> usize {
    let (mut failures, mut survivors, mut streak) = (0, HashSet::new(), 0);
    eventually("the work moves", || {
        let mut conn = pool.get().unwrap();
        match conn.query_one(sql, &[]) {
            Ok(row) if row.get::<_, i32>(0) == i32::from(server.port()) => streak += 1,
            Ok(_) => streak = 0,
            Err(error) => {
                (failures, streak) = (failures + 1, 0);
                if let Ok(row) = conn.query_one("SELECT pg_backend_pid()", &[]) {
                    assert!(survivors.insert(row.get::<_, i32>(0)), "{error:?}");
                }
            }
        }
        streak == 5 * SIZE
    });
    assert!(failures <= SIZE, "{failures} failures");
    failures
}

#[test]
fn every_target_session_attrs_picks_the_server_that_psql_picks() {
    let cluster = Cluster::new();
    let (primary, standby) = (Some(cluster.primary.port()), Some(cluster.standby.port()));
    let picks = |ports: [Option<u16>; 6]| {
        let all = [
            "any",
            "read-write",
            "read-only",
            "primary",
            "standby",
            "prefer-standby",
        ];
        for (attrs, port) in all.into_iter().zip(ports) {
            let (url, port) = (cluster.url(attrs), port.map(|port| port.to_string()));
            assert_eq!(reached(&parse(&url)), port, "{attrs}");
            let mut psql = Command::new(Postgres::psql());
            let psql = psql.env_clear().args(["-XAtw", "-c", PORT, &url]).output();
            let printed = String::from_utf8(psql.unwrap().stdout).unwrap();
            assert_eq!(printed.trim(), port.unwrap_or_default(), "psql, {attrs}");
        }
    };
    picks([primary, primary, standby, primary, standby, standby]);
    cluster.primary.set_read_only(true);
    picks([primary, None, primary, primary, standby, standby]);
    cluster.standby.promote();
    picks([primary, standby, primary, primary, None, primary]);
    cluster.primary.stop();
    picks([standby, standby, None, standby, None, standby]);
}

#[test]
fn a_config_keeps_its_own_attrs_unless_the_manager_sets_others() {
    let cluster = Cluster::new();
    let config = || {
        cluster
            .url("read-only")
            .replace("hostaddr=&", "")
            .parse()
            .unwrap()
    };
    let manager = PostgresManager::new(config(), NoTls);
    assert_eq!(reached(&manager), Some(cluster.standby.port().to_string()));
    let manager = manager.target_session_attrs(SessionAttrs::Primary);
    assert_eq!(reached(&manager), Some(cluster.primary.port().to_string()));
}

#[test]
fn the_error_gives_every_hosts_reason_and_is_worth_retrying() {
    let cluster = Cluster::new();
    cluster.primary.stop();
    let manager = parse(&cluster.url("read-write"));
    let error = manager.connect(PATIENCE).unwrap_err();
    let text = format!("{error:#}");
    let [first, second] = [&cluster.primary, &cluster.standby].map(|s| s.address().to_string());
    for part in [&*first, "refused", &second, "read-only"] {
        assert!(text.contains(part), "{text}");
    }
    assert_eq!(manager.classify(&error), Failure::Transient);
}

#[test]
fn a_silent_host_uses_only_its_own_time_and_is_then_tried_last() {
    let silent = Proxy::new(SERVER.address());
    let url = SERVER
        .url()
        .replace('@', &format!("@{},", silent.address()));
    // Before the server's first byte, and in the middle of the login.
    for (round_trips, parameter, timeout) in [
        (0, "&connect_timeout=2", Duration::MAX),
        (1, "", Duration::from_secs(6)),
    ] {
        silent.stall_handshakes(round_trips);
        let manager = parse(&format!("{url}{parameter}"));
        let before = silent.accepted();
        for _ in 0..3 {
            manager.connect(timeout).unwrap();
            assert_eq!(silent.accepted(), before + 1);
        }
    }
}

#[test]
fn a_host_that_failed_is_still_tried_when_no_other_will_do() {
    let cluster = Cluster::new();
    let manager = parse(&cluster.url("read-write"));
    cluster.primary.stop();
    assert_eq!(reached(&manager), None);
    cluster.primary.start();
    assert_eq!(reached(&manager), Some(cluster.primary.port().to_string()));
}

#[test]
fn a_silent_standby_is_waited_for_once_when_it_is_only_preferred() {
    let silent = Proxy::new(SERVER.address());
    silent.stall_handshakes(0);
    let url = SERVER
        .url()
        .replace("/app?", &format!(",{}/app?", silent.address()));
    let manager = parse(&(url + "&target_session_attrs=prefer-standby"));
    for _ in 0..3 {
        manager.connect(Duration::from_secs(6)).unwrap();
        assert_eq!(silent.accepted(), 1);
    }
}

#[test]
fn hosts_are_shuffled_when_load_is_to_be_balanced() {
    let cluster = Cluster::new();
    let manager = parse(&(cluster.url("any") + "&load_balance_hosts=random"));
    let mut ports = HashSet::new();
    eventually("both hosts are reached", || {
        ports.insert(reached(&manager).unwrap());
        ports.len() == 2
    });
}

#[test]
fn writes_move_on_after_the_primary_is_killed() {
    let cluster = Cluster::new();
    let (pool, _) = filled(patient(parse(&cluster.url("read-write")), SIZE));
    assert_eq!(moves_to(&cluster.primary, &pool, Cluster::WRITE), 0);
    cluster.primary.crash();
    cluster.standby.promote();
    moves_to(&cluster.standby, &pool, Cluster::WRITE);
}

#[test]
fn writes_move_on_after_the_primary_hangs() {
    let cluster = Cluster::new();
    let manager = parse(&(cluster.url("read-write") + "&connect_timeout=2"));
    let pinging = patient(manager, SIZE).check_after(Duration::ZERO);
    let (pool, _) = filled(pinging.check_timeout(Duration::from_secs(2)));
    let _frozen = cluster.hang_primary();
    cluster.standby.promote();
    assert_eq!(moves_to(&cluster.standby, &pool, Cluster::WRITE), 0);
}

#[test]
fn writes_move_on_after_a_demotion_that_ends_no_session() {
    for level in [Reset::Full, Reset::Rollback, Reset::None] {
        let cluster = Cluster::new();
        let manager = parse(&cluster.url("read-write")).reset_level(level);
        let (pool, reasons) = filled(patient(manager, SIZE));
        assert_eq!(moves_to(&cluster.primary, &pool, Cluster::WRITE), 0);
        cluster.primary.set_read_only(true);
        cluster.standby.promote();
        moves_to(&cluster.standby, &pool, Cluster::WRITE);
        reasons.await_mention("the session is read-only");
        eventually("the old sessions end", || {
            cluster.primary.connections() == 0
        });
    }
}

#[test]
fn behind_a_pooler_the_server_itself_is_asked() {
    let bouncer = PgBouncer::new();
    let url = bouncer.url() + "&target_session_attrs=read-write";
    let (pool, reasons) = filled(patient(parse(&url).reset_level(Reset::Rollback), SIZE));
    bouncer.postgres().set_read_only(true);
    assert_eq!(reached(&parse(&url)), None);
    eventually("every session is retired", || {
        drop(pool.get_timeout(Duration::from_millis(10)));
        reasons.0.lock().unwrap().matches("is read-only").count() == SIZE
    });
}

#[test]
fn sessions_leave_a_standby_that_is_promoted() {
    for attrs in ["standby", "read-only"] {
        let cluster = Cluster::new();
        let spare = cluster.primary.standby();
        let hosts = format!(",{}/app", spare.address());
        let (pool, reasons) = filled(patient(
            parse(&cluster.url(attrs).replace("/app?", &(hosts + "?"))),
            SIZE,
        ));
        assert_eq!(moves_to(&cluster.standby, &pool, PORT), 0);
        cluster.standby.promote();
        assert_eq!(moves_to(&spare, &pool, PORT), 0);
        reasons.await_mention("target_session_attrs");
    }
}

#[test]
fn a_session_is_kept_when_only_the_borrower_or_the_set_up_made_it_read_only() {
    const READ_ONLY: &str = "SET default_transaction_read_only = on";
    let url = SERVER.url() + "&target_session_attrs=read-write";
    let pool = single(parse(&url));
    for sql in [READ_ONLY, "BEGIN READ ONLY; SELECT 1"] {
        assert_eq!(
            value(&mut after(&pool, sql), "SHOW transaction_read_only"),
            "off"
        );
    }
    let pool = single(parse(&url).setup(READ_ONLY));
    assert_eq!(
        value(&mut after(&pool, "SELECT 1"), "SHOW transaction_read_only"),
        "on"
    );
}
