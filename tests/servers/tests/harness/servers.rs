use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::{env, thread};

use rustls::{ClientConnection, StreamOwned};
use server_tests::{
    Dovecot, HOST, Options, PASSWORD, PgBouncer, Postgres, Process, Redis, Server, USER, eventually,
};

/// Says whether a connection still works.
type Ping = Box<dyn FnMut() -> bool>;

fn obeys(server: &dyn Server, log_in: impl Fn(&str) -> Option<Ping>) {
    let mut first = log_in(PASSWORD).unwrap();
    assert!(first());
    assert_eq!(server.connections(), 1);
    assert!(!server.backends().is_empty());

    server.set_password("other");
    assert!(log_in(PASSWORD).is_none());
    let mut second = log_in("other").unwrap();
    assert!(first() && second());

    server.kill_connections();
    assert!(!first() && !second());
    server.set_password(PASSWORD);

    let mut third = log_in(PASSWORD).unwrap();
    server.stop();
    assert!(!third());
    assert!(log_in(PASSWORD).is_none());
    assert_eq!(server.connections(), 0);
    server.start();

    server.limit_connections(Some(1));
    let mut only = log_in(PASSWORD).unwrap();
    assert!(only());
    assert!(log_in(PASSWORD).is_none());
    assert!(!server.log().is_empty());
}

fn with_and_without_tls(test: impl Fn(Options, bool)) {
    test(Options::new(), false);
    test(Options::new().tls(), true);
}

fn log_in_to_postgres(server: &dyn Server, url: &str, password: &str) -> Option<Ping> {
    let mut config: postgres::Config = url.parse().unwrap();
    let tls = server.certificates().postgres_tls();
    let mut client = config.password(password).connect(tls).ok()?;
    Some(Box::new(move || client.batch_execute("SELECT 1").is_ok()))
}

/// Logs in to a server that speaks in lines, and answers `good` to a command that worked.
fn log_in_by_line(server: &dyn Server, tls: bool, [login, ping, good]: [&str; 3]) -> Option<Ping> {
    trait Stream: Read + Write {}
    impl<T: Read + Write> Stream for T {}

    let socket = TcpStream::connect(server.address()).ok()?;
    let mut stream = BufReader::<Box<dyn Stream>>::new(if tls {
        let config = Arc::new(server.certificates().client_config());
        let session = ClientConnection::new(config, HOST.try_into().unwrap()).unwrap();
        Box::new(StreamOwned::new(session, socket))
    } else {
        Box::new(socket)
    });
    let (ping, good) = (ping.to_owned(), good.to_owned());
    let mut ask = move |command: &str| {
        let _ = (stream.get_mut()).write_all(format!("{command}\r\n").as_bytes());
        let mut lines = stream.by_ref().lines().map_while(Result::ok);
        (lines.find(|line| !line.starts_with('*'))).is_some_and(|line| line.starts_with(&good))
    };
    ask(login).then(|| Box::new(move || ask(&ping)) as Ping)
}

#[test]
fn postgres_obeys() {
    with_and_without_tls(|options, _| {
        let server = Postgres::with(options);
        obeys(&server, |pw| log_in_to_postgres(&server, &server.url(), pw));
    });
}

#[test]
fn pgbouncer_obeys() {
    with_and_without_tls(|options, _| {
        let server = PgBouncer::with(options);
        obeys(&server, |pw| log_in_to_postgres(&server, &server.url(), pw));
    });
}

#[test]
fn dovecot_obeys() {
    with_and_without_tls(|options, tls| {
        let server = Dovecot::with(options);
        obeys(&server, |password| {
            let login = format!("a LOGIN {USER} {password}");
            log_in_by_line(&server, tls, [&login, "a NOOP", "a OK"])
        });
    });
}

#[test]
fn redis_obeys() {
    with_and_without_tls(|options, tls| {
        let server = Redis::with(options);
        obeys(&server, |password| {
            let login = format!("AUTH {USER} {password}");
            log_in_by_line(&server, tls, [&login, "PING", "+"])
        });
    });
}

#[test]
fn postgres_takes_settings_and_keeps_its_data_through_a_crash() {
    let server = Postgres::with(Options::new().setting("work_mem", "7MB"));
    let sql = "CREATE TABLE kept AS SELECT current_setting('work_mem')";
    server.connect().batch_execute(sql).unwrap();
    server.crash();
    server.start();
    assert_eq!(server.sql("TABLE kept"), ["7MB"]);
}

#[test]
fn a_killed_test_leaves_no_process_or_folder() {
    const VICTIM: &str = "EBBPOOL_TEST_VICTIM";
    if env::var_os(VICTIM).is_some() {
        let server = Postgres::new();
        let _client = server.connect();
        let backend = server.backends()[0];
        let _frozen = backend.freeze();
        let (main, file) = (server.process().id(), server.ca_file());
        let folder = file.parent().unwrap().display();
        eprintln!("{main} {} {folder}", backend.id());
        std::io::stdin().lines().next();
        return;
    }

    let mut victim = Command::new(env::current_exe().unwrap())
        .args([thread::current().name().unwrap(), "--exact", "--nocapture"])
        .env(VICTIM, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(victim.stderr.take().unwrap()).lines();
    let line = lines.next().unwrap().unwrap();
    let (ids, folder) = line.rsplit_once(' ').unwrap();
    let processes = ids.split(' ').map(|id| Process::new(id.parse().unwrap()));
    assert!(Path::new(folder).exists() && processes.clone().all(Process::is_alive));

    victim.kill().unwrap();
    victim.wait().unwrap();
    eventually("all is gone", || {
        !Path::new(folder).exists() && !processes.clone().any(Process::is_alive)
    });
}
