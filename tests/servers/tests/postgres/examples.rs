//! The examples that use PostgreSQL, run as programs.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::{fs, thread};

use prometheus_parse::{Scrape, Value};
use server_tests::{PASSWORD, Postgres, Server, eventually, example};

use crate::support::SERVER;

struct HttpServer {
    process: Child,
    address: String,
}

impl HttpServer {
    fn start(database: &Postgres, options: &str) -> Self {
        let mut command = example("http_server");
        command.env("DATABASE_URL", database.url());
        command.args(["--listen", "127.0.0.1:0", "--max-size", "1"]);
        command.args(options.split(' ')).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let greeting = lines.next().unwrap().unwrap();
        let address = greeting.split_once("http://").unwrap().1.to_owned();
        Self { process, address }
    }

    fn status(&self, path: &str) -> u16 {
        self.get(path).split(' ').nth(1).unwrap().parse().unwrap()
    }

    fn get(&self, path: &str) -> String {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }
}

impl Drop for HttpServer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Runs `test` while a request holds the only connection.
fn while_occupied(database: &Postgres, http: &HttpServer, test: impl FnOnce(&dyn Fn())) {
    let sleeping = "FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    thread::scope(|scope| {
        let holder = scope.spawn(|| http.status("/work?ms=100000"));
        let count = format!("SELECT count(*) {sleeping}");
        eventually("the query runs", || database.sql(&count) == ["1"]);
        test(&|| drop(database.sql(&format!("SELECT pg_cancel_backend(pid) {sleeping}"))));
        assert_eq!(holder.join().unwrap(), 504);
    });
}

#[test]
fn the_http_server_refuses_a_request_that_finds_the_queue_full() {
    let database = Postgres::new();
    let http = HttpServer::start(&database, "--deadline-ms 120000 --query-ms 60000");
    assert_eq!(
        ["/work?ms=1", "/work?ms=x", "/"].map(|path| http.status(path)),
        [200, 400, 404]
    );
    while_occupied(&database, &http, |end_query| {
        thread::scope(|scope| {
            let both = [(); 2].map(|()| scope.spawn(|| http.status("/work?ms=0")));
            eventually("one is answered", || {
                both.iter().any(|one| one.is_finished())
            });
            end_query();
            let mut statuses = both.map(|one| one.join().unwrap());
            statuses.sort_unstable();
            assert_eq!(statuses, [200, 503]);
        });
    });
}

#[test]
fn the_http_servers_metrics_parse_whatever_the_pools_name() {
    let name = "a\"b\"},c\\d\\\\e\\\"f\\n\nforged{}é\\\n\\";
    let options = format!("--deadline-ms 120000 --query-ms 60000 --name {name}");
    let http = HttpServer::start(&SERVER, &options);
    assert_eq!([(); 3].map(|()| http.status("/work?ms=20")), [200; 3]);
    let response = http.get("/metrics");
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    assert!(head.contains("text/plain; version=0.0.4"), "{head}");

    // The parser skips what it cannot read, so it also gets each line alone.
    let parse = |text: &str| Scrape::parse(text.lines().map(|line| Ok(line.into()))).unwrap();
    for line in body
        .lines()
        .filter(|l| !l.is_empty() && !l.starts_with('#'))
    {
        let samples = parse(line).samples;
        let pools = samples
            .iter()
            .map(|s| s.labels.get("db_client_connection_pool_name"));
        assert_eq!(Vec::from_iter(pools), [Some(name)], "{line}");
    }

    let samples = parse(body).samples;
    let value = |metric: &str| &samples.iter().find(|s| s.metric == metric).unwrap().value;
    assert_eq!(value("db_client_connection_max"), &Value::Gauge(1.0));
    // The server borrows once as it starts.
    assert_eq!(value("ebbpool_checkouts"), &Value::Counter(4.0));
    let Value::Histogram(holds) = value("db_client_connection_use_time") else {
        panic!("{body}")
    };
    let within = |seconds| holds.iter().find(|b| b.less_than == seconds).unwrap().count;
    assert!(within(f64::INFINITY) - within(0.01) >= 3.0, "{body}");
}

#[test]
fn the_http_server_stops_waiting_in_time_for_the_query() {
    let database = Postgres::new();
    let http = HttpServer::start(&database, "--deadline-ms 61000 --query-ms 60000");
    while_occupied(&database, &http, |end_query| {
        assert_eq!(http.status("/work?ms=0"), 503);
        end_query();
    });
    database.stop();
    eventually("it reports the outage", || http.status("/work?ms=0") == 503);
    database.start();
    eventually("it serves again", || http.status("/work?ms=0") == 200);
}

fn load_curve(query: &str, options: &str) -> Command {
    let mut command = example("load_curve");
    command.env("DATABASE_URL", SERVER.url());
    command.args(["--query", query]).args(options.split(' '));
    command
}

/// The table's rows, the text below it, and the plot.
fn report(query: &str, options: &str) -> (Vec<Vec<f64>>, String, String) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = load_curve(query, options);
    let output = command.current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    let cell = |cell: &str| cell.trim_end_matches('%').parse().ok();
    let row = |line: &str| line.split_whitespace().map(cell).collect();
    let rows = text.lines().skip(1).map_while(row).collect();
    let plot = fs::read_to_string(folder.path().join("load-curve.svg")).unwrap();
    (rows, text, plot)
}

#[test]
fn the_load_curve_finds_the_size_that_a_load_needs() {
    // Five connections are busy on average. One can serve ten requests a second.
    let options =
        "--rate 50 --sizes 20,1 --repeats 2 --settle-ms 300 --measure-ms 1000 --goal-ms 2000";
    let (rows, text, plot) = report("SELECT pg_sleep(0.1)", options);
    let [size, throughput, errors, wait_p50, hold_p50] = [0, 1, 3, 4, 6];
    assert_eq!([rows[0][size], rows[1][size]], [1.0, 20.0], "{text}");
    assert!(
        rows[0][throughput] <= 11.0 && rows[0][errors] > 0.0,
        "{text}"
    );
    assert!(rows[0][wait_p50] > rows[1][wait_p50], "{text}");
    assert!(rows[1][hold_p50] >= 100.0, "{text}");
    assert!(
        text.contains("knee: 20") && text.contains("size: 20 is"),
        "{text}"
    );
    assert!(plot.starts_with("<svg") && plot.matches("<circle").count() == 6);
}

#[test]
fn the_load_curve_shows_lock_waits_and_admits_that_no_size_helps() {
    let query = "SELECT pg_advisory_xact_lock(77); SELECT pg_sleep(0.05)";
    let options = "--rate 60 --sizes 4 --repeats 1 --settle-ms 300 --measure-ms 700 --goal-ms 20";
    let (rows, text, _) = report(query, options);
    assert!(rows[0][10] > 1.0 && text.contains("size: none"), "{text}");
}

#[test]
fn the_load_curve_names_bad_input_before_it_starts() {
    for (query, options, cause) in [
        ("SELEC 1", "--rate 10", "syntax error"),
        ("SELECT 1", "--rate NaN", "--rate"),
        ("SELECT 1", "--rate 0.1", "a step needs"),
        ("SELECT 1", "--rate 10 --sizes 0", "--sizes"),
        ("SELECT 1", "--rate 10 --plot .", "cannot write"),
    ] {
        let output = load_curve(query, options).output().unwrap();
        let text = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && text.contains(cause), "{text}");
        assert!(!text.contains(PASSWORD) && !text.contains("[1/"), "{text}");
    }
}
