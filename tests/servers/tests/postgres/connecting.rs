//! Logging in: TLS, changing credentials, socket options, and what failures say.

use std::error::Error as _;
use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ebbpool::postgres::{Error, PostgresManager};
use ebbpool::{Failure, Manager, Pool};
use postgres::NoTls;
use postgres::config::SslMode;
use server_tests::{Certificates, Options, PASSWORD, PATIENCE, Port, Postgres, Server};

use crate::support::*;

#[track_caller]
pub fn assert_refused(manager: &impl Manager<Error = Error>, failure: Failure, reason: &str) {
    let error = manager.connect(PATIENCE).err().expect("it connected");
    let text = format!("{error:#}");
    assert!(text.contains(reason), "{text}");
    assert_eq!(manager.classify(&error), failure, "{text}");
    assert!(!format!("{text} {error:?}").contains(PASSWORD));
}

#[test]
fn mistakes_in_the_settings_are_permanent_and_named() {
    for (change, reason) in [
        (
            format!("password={PASSWORD}x"),
            "password authentication failed",
        ),
        ("password=".into(), "password missing"),
        ("user=nobody".into(), "nobody"),
        (
            "dbname=nowhere".into(),
            "database \"nowhere\" does not exist",
        ),
        ("options=-cwrok_mem%3D1".into(), "wrok_mem"),
        ("options=-cwork_mem%3Dlots".into(), "lots"),
        ("channel_binding=require".into(), "channel binding"),
        ("sslmode=require".into(), "server does not support TLS"),
    ] {
        let manager = PostgresManager::parse(&format!("{}&{change}", SERVER.url()), NoTls).unwrap();
        assert_refused(&manager, Failure::Permanent, reason);
        assert!(!format!("{manager:?}").contains(PASSWORD));
    }
}

#[test]
fn a_full_server_and_a_stopped_one_are_told_apart() {
    let server = Postgres::new();
    let manager = PostgresManager::new(server.config(), NoTls);
    server.limit_connections(Some(0));
    assert_refused(&manager, Failure::ServerFull, "too many connections");
    server.stop();
    assert_refused(&manager, Failure::Transient, &server.address().to_string());
    assert_refused(&manager, Failure::Transient, "refused");
}

#[test]
fn a_caller_sees_the_reason_and_can_reach_the_drivers_error() {
    let mut config = SERVER.config();
    config.dbname("nowhere");
    let error = single(PostgresManager::new(config, NoTls))
        .get()
        .unwrap_err();
    let ours = error.source().unwrap().downcast_ref::<Error>().unwrap();
    assert_eq!(ours.code().unwrap().code(), "3D000");
    assert!(ours.source().unwrap().is::<postgres::Error>());
    assert!(!ours.to_string().contains("nowhere"), "{ours}");
    assert_eq!(format!("{error:#}").matches("nowhere").count(), 1);
}

#[test]
fn tls_works_and_its_failures_are_permanent() {
    let server = Postgres::with(Options::new().tls());
    let url = server.url().replace("require", "verify-full");
    let manager = PostgresManager::parse(&url, server.tls()).unwrap();
    let pool = Pool::builder(manager).max_size(1).build().unwrap();
    for _ in 0..2 {
        let encrypted = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
        assert_eq!(value(&mut pool.get().unwrap(), encrypted), "t");
    }

    let stranger = PostgresManager::new(server.config(), Certificates::new().postgres_tls());
    assert_refused(&stranger, Failure::Permanent, "certificate");
    let mut config = server.config();
    assert_refused(
        &PostgresManager::new(config.clone(), NoTls),
        Failure::Permanent,
        "TLS",
    );
    config.ssl_mode(SslMode::Disable);
    assert_refused(
        &PostgresManager::new(config, NoTls),
        Failure::Permanent,
        "no encryption",
    );
}

#[test]
fn a_closure_supplies_the_credentials_of_each_connect() {
    let server = Postgres::new();
    let vault = Arc::new(Mutex::new(Some(PASSWORD)));
    let (config, secret) = (server.config(), vault.clone());
    let fetch = move || {
        let password = secret.lock().unwrap().ok_or("the vault is sealed")?;
        Ok(config.clone().password(password).clone())
    };
    let pool = single(PostgresManager::from_fn(fetch, NoTls));
    let first = pid(&mut pool.get().unwrap());

    server.set_password("p@ss 'wörd'");
    *vault.lock().unwrap() = Some("p@ss 'wörd'");
    pool.invalidate();
    assert_ne!(pid(&mut pool.get().unwrap()), first);

    *vault.lock().unwrap() = None;
    assert_refused(pool.manager(), Failure::Transient, "the vault is sealed");
}

#[test]
fn the_next_host_is_tried_and_any_timeout_will_do() {
    let closed = Port::reserve();
    let url = SERVER
        .url()
        .replace('@', &format!("@{},", closed.address()));
    let manager = PostgresManager::parse(&url, NoTls).unwrap();
    let mut conn = manager.connect(Duration::MAX).unwrap();
    manager.check(&mut conn, Duration::MAX).unwrap();
    manager.reset(&mut conn, Duration::MAX).unwrap();
}

/// Seconds until the kernel's first keepalive probe on a new connection.
fn keepalive_timer(parameters: &str) -> Option<u64> {
    let manager = PostgresManager::parse(&(SERVER.url() + parameters), NoTls).unwrap();
    let mut conn = manager.connect(PATIENCE).unwrap();
    let port: u16 = value(&mut conn, "SELECT inet_client_port()")
        .parse()
        .unwrap();
    let ends = format!(":{port:04X} 0100007F:{:04X} 01 ", SERVER.port());
    let line = server_tests::wait_for("the socket is listed", || {
        let sockets = fs::read_to_string("/proc/net/tcp").unwrap();
        Some(
            sockets
                .lines()
                .find(|line| line.contains(&ends))?
                .to_owned(),
        )
    });
    let timer = line.split_whitespace().nth(5).unwrap();
    Some(u64::from_str_radix(timer.strip_prefix("02:")?, 16).unwrap() / 100)
}

#[test]
fn keepalives_start_early_unless_the_user_says_otherwise() {
    assert!(matches!(keepalive_timer(""), Some(..=15)));
    assert!(matches!(
        keepalive_timer("&keepalives_idle=600"),
        Some(500..=600)
    ));
    assert_eq!(keepalive_timer("&keepalives=0"), None);
}
