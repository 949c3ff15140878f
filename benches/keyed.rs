//! A `KeyedPool` beside a map of r2d2 pools. Needs no server.
//!
//! The r2d2 pools send no pings, open connections only on demand, and share their threads.

mod support;

use std::collections::HashMap;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, RwLock};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use criterion::{Criterion, criterion_group, criterion_main};
use ebbpool::{KeyedPool, Limit, Pool, Release};
use scheduled_thread_pool::ScheduledThreadPool;
use support::{compare, spread, time_per_op};

const MS: Duration = Duration::from_millis(1);
const MAX_SIZE: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(1);

/// A server that refuses connections once it has no room.
#[derive(Clone)]
struct Server {
    room: Arc<AtomicUsize>,
    connect: Duration,
    close: Duration,
    /// Has r2d2 close each connection as it returns, its only way to make room for another pool.
    single_use: bool,
    /// Whether ebbpool keeps its default of a ping after a second. r2d2 sends none.
    pings: bool,
}

struct Connection(Server);

impl Drop for Connection {
    fn drop(&mut self) {
        thread::sleep(self.0.close);
        self.0.room.fetch_add(1, Relaxed);
    }
}

impl Server {
    fn with_room(room: usize) -> Self {
        Self {
            room: Arc::new(room.into()),
            connect: Duration::ZERO,
            close: Duration::ZERO,
            single_use: false,
            pings: true,
        }
    }

    fn open(&self) -> io::Result<Connection> {
        let taken = (self.room).fetch_update(Relaxed, Relaxed, |room| room.checked_sub(1));
        taken.map_err(|_| io::Error::other("too many connections"))?;
        thread::sleep(self.connect);
        Ok(Connection(self.clone()))
    }

    fn ebbpool(self) -> KeyedPool<String, Self> {
        KeyedPool::new(&Limit::new(self.room.load(Relaxed)), move |_| {
            let builder = match self.pings {
                true => Pool::builder(self.clone()),
                false => Pool::builder(self.clone()).check_after(Duration::MAX),
            };
            builder.max_size(MAX_SIZE).acquire_timeout(TIMEOUT)
        })
    }

    fn r2d2(self, max_size: usize) -> R2d2Map {
        R2d2Map {
            pools: RwLock::default(),
            server: self,
            max_size: max_size as u32,
        }
    }
}

impl ebbpool::Manager for Server {
    type Connection = Connection;
    type Error = io::Error;

    fn connect(&self, _: Duration) -> io::Result<Connection> {
        self.open()
    }

    fn check(&self, _: &mut Connection, _: Duration) -> io::Result<()> {
        Ok(())
    }

    fn on_release(&self, _: &mut Connection) -> Release {
        Release::Reuse
    }
}

impl r2d2::ManageConnection for Server {
    type Connection = Connection;
    type Error = io::Error;

    fn connect(&self) -> io::Result<Connection> {
        self.open()
    }

    fn is_valid(&self, _: &mut Connection) -> io::Result<()> {
        Ok(())
    }

    fn has_broken(&self, _: &mut Connection) -> bool {
        self.single_use
    }
}

struct R2d2Map {
    pools: RwLock<HashMap<String, r2d2::Pool<Server>>>,
    server: Server,
    max_size: u32,
}

impl R2d2Map {
    fn get(&self, key: &str) -> Result<r2d2::PooledConnection<Server>, r2d2::Error> {
        static THREADS: LazyLock<Arc<ScheduledThreadPool>> =
            LazyLock::new(|| Arc::new(ScheduledThreadPool::new(16)));
        let build = || {
            r2d2::Pool::builder()
                .max_size(self.max_size)
                .min_idle(Some(0))
                .test_on_check_out(false)
                .connection_timeout(TIMEOUT)
                .thread_pool(THREADS.clone())
                .build_unchecked(self.server.clone())
        };
        // A wait under the map's lock would hold up every new key.
        let known = self.pools.read().unwrap().get(key).cloned();
        let pool = known.unwrap_or_else(|| {
            let mut pools = self.pools.write().unwrap();
            pools.entry(key.into()).or_insert_with(build).clone()
        });
        pool.get()
    }
}

/// Keys come at random, and there is room for every connection.
fn borrow_by_key(criterion: &mut Criterion) {
    let shapes = [(10, true), (10_000, true), (10_000, false)];
    for ((keys, pings), threads) in shapes.into_iter().flat_map(|s| [(s, 1), (s, 8)]) {
        let names = Vec::from_iter((0..keys).map(|key| format!("tenant-{key}")));
        let server = || Server {
            pings,
            ..Server::with_room(keys * MAX_SIZE)
        };
        let note = if pings { "" } else { ", no pings" };
        let (ours, theirs) = (server().ebbpool(), server().r2d2(MAX_SIZE));
        let round = |borrow: &(dyn Fn(&str) + Sync)| {
            names.iter().for_each(|name| borrow(name));
            time_per_op(threads, 100 * MS, || {
                borrow(&names[fastrand::usize(..keys)])
            })
        };
        compare(
            criterion,
            &format!("borrow, {keys} keys, {threads} threads{note}"),
            &mut [
                ("ebbpool", &mut || {
                    round(&|key| drop(black_box(ours.get(key).unwrap())))
                }),
                ("r2d2", &mut || {
                    round(&|key| drop(black_box(theirs.get(key).unwrap())))
                }),
            ],
        );
    }
}

/// Whether this part, which criterion does not time, passes the filter on the command line.
fn is_wanted(title: &str) -> bool {
    let mut filters = std::env::args().skip(1).filter(|arg| !arg.starts_with('-'));
    filters.next().is_none_or(|filter| title.contains(&filter))
}

/// Four keys with four threads each fill a server, and a fifth asks ten times a second.
fn quiet_key(_: &mut Criterion) {
    const ROOM: usize = 16;
    const HOLD: Duration = Duration::from_millis(10);

    fn run<C, E>(name: &str, get: impl Fn(&str) -> Result<C, E> + Sync) {
        let (loans, failures) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let borrow = |key: &str| {
            let asked = Instant::now();
            let loan = get(key);
            let waited = asked.elapsed();
            thread::sleep(HOLD.mul_f64(0.5 + fastrand::f64()));
            if loan.is_ok() { &loans } else { &failures }.fetch_add(1, Relaxed);
            waited.as_secs_f64() * 1e3
        };
        let (stop, mut waits) = (AtomicBool::new(false), Vec::new());
        let rate = thread::scope(|scope| {
            for key in ["a", "b", "c", "d"].repeat(ROOM / 4) {
                scope.spawn(|| {
                    while !stop.load(Relaxed) {
                        borrow(key);
                    }
                });
            }
            thread::sleep(500 * MS);
            let (start, before) = (Instant::now(), loans.load(Relaxed));
            while start.elapsed() < 3000 * MS {
                waits.push(borrow("quiet"));
                thread::sleep(100 * MS);
            }
            stop.store(true, Relaxed);
            (loans.load(Relaxed) - before) as f64 / start.elapsed().as_secs_f64()
        });
        let [low, median, high] = spread(waits.into_iter());
        println!(
            "=     {name}: waits {median:.1} ms ({low:.1} to {high:.1}), \
             {failures:?} failed, {rate:.0} loans a second in all"
        );
    }

    if !is_wanted("quiet key") {
        return;
    }
    let (connect, close) = (5 * MS, MS);
    let server = |single_use| Server {
        connect,
        close,
        single_use,
        ..Server::with_room(ROOM)
    };
    println!("= quiet key: a hold takes {HOLD:?}, a close {close:?} and a connect {connect:?}");
    let ours = server(false).ebbpool();
    run("ebbpool", |key| ours.get(key));
    for (name, single_use, max_size) in [
        ("r2d2", false, MAX_SIZE),
        ("r2d2, a fixed share for each key", false, ROOM / 5),
        ("r2d2, closing after each loan", true, MAX_SIZE),
    ] {
        let theirs = server(single_use).r2d2(max_size);
        run(name, |key| theirs.get(key));
    }
}

/// Four threads use each key once. The figures come from Linux's `/proc`.
fn million_keys(_: &mut Criterion) {
    const ROOM: usize = 100;

    fn run(name: &str, keys: usize, borrow: impl Fn(&str) + Sync) {
        let (start, next) = (Instant::now(), AtomicUsize::new(0));
        for until in [0, keys / 10, keys / 2, keys] {
            let take = |key| (key < until).then_some(key + 1);
            let work = || {
                while let Ok(key) = next.fetch_update(Relaxed, Relaxed, take) {
                    borrow(&key.to_string());
                }
            };
            thread::scope(|scope| _ = [(); 4].map(|()| scope.spawn(work)));
            let status = fs::read_to_string("/proc/self/status").unwrap();
            let field = |name| status.lines().find_map(|line| line.strip_prefix(name));
            let [memory, threads] =
                ["RssAnon:", "Threads:"].map(|name| field(name).unwrap().trim());
            let time = start.elapsed();
            println!("=     {name}, {until} keys: {memory}, {threads} threads, {time:.1?}");
        }
    }

    if !is_wanted("million keys") {
        return;
    }
    println!("= million keys, on a server that allows {ROOM}");
    let ours = Server::with_room(ROOM).ebbpool();
    run("ebbpool", 1_000_000, |key| drop(ours.get(key).unwrap()));
    let server = Server {
        single_use: true,
        ..Server::with_room(ROOM)
    };
    // The map only grows, so a tenth of the keys shows enough.
    let theirs = server.r2d2(MAX_SIZE);
    run("r2d2", 100_000, |key| drop(theirs.get(key).unwrap()));
}

// Memory is measured first, before the others leave any behind.
criterion_group!(benches, million_keys, quiet_key, borrow_by_key);
criterion_main!(benches);
