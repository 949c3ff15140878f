//! The congestion guard on real threads: 96 of them share at most 64 connections to a fake server,
//! through this pool and through r2d2. Neither pool is told the server's capacity.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use ebbpool::{FnManager, Pool};

const THREADS: usize = 96;
const MAX_SIZE: u16 = 64;
const SECONDS: usize = 10;
const WORK: Duration = Duration::from_millis(10);
const CONNECT: Duration = Duration::from_millis(30);
const PING: Duration = Duration::from_micros(500);

/// Runs `capacity` queries at full speed. Beyond that its total speed falls, as in the simulator.
struct Server {
    capacity: f64,
    running: AtomicU32,
}

impl Server {
    /// Sleeps for an exponential time, stretched by the load that the query finds.
    fn query(&self) {
        let running = f64::from(self.running.fetch_add(1, Relaxed) + 1);
        let excess = (running / self.capacity - 1.0).max(0.0);
        let stretch = (1.0 + excess) * (1.0 + 0.05 * excess + 0.02 * excess * excess);
        thread::sleep(WORK.mul_f64(-(1.0 - fastrand::f64()).ln() * stretch));
        self.running.fetch_sub(1, Relaxed);
    }
}

fn round_trip(time: Duration) -> Result<(), Infallible> {
    thread::sleep(time);
    Ok(())
}

struct R2d2Manager;

impl r2d2::ManageConnection for R2d2Manager {
    type Connection = ();
    type Error = Infallible;

    fn connect(&self) -> Result<(), Infallible> {
        round_trip(CONNECT)
    }

    fn is_valid(&self, (): &mut ()) -> Result<(), Infallible> {
        round_trip(PING)
    }

    fn has_broken(&self, (): &mut ()) -> bool {
        false
    }
}

/// Prints the queries of each second. Returns their mean over the whole run and its second half.
fn run<C>(name: &str, capacity: f64, get: impl Fn() -> C + Sync) -> [f64; 2] {
    let running = AtomicU32::new(0);
    let server = Server { capacity, running };
    let (done, stop) = (AtomicU32::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                while !stop.load(Relaxed) {
                    let _connection = get();
                    server.query();
                    done.fetch_add(1, Relaxed);
                }
            });
        }
        let seconds = [(); SECONDS].map(|()| {
            let start = Instant::now();
            thread::sleep(Duration::from_secs(1));
            f64::from(done.swap(0, Relaxed)) / start.elapsed().as_secs_f64()
        });
        stop.store(true, Relaxed);
        println!("  {name:8}{seconds:.0?}");
        [&seconds[..], &seconds[SECONDS / 2..]]
            .map(|part| part.iter().sum::<f64>() / part.len() as f64)
    })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for (capacity, goal) in [(8.0, 2.0), (f64::INFINITY, 0.97)] {
        println!("A server with a capacity of {capacity} queries:");
        let manager = FnManager::new(|_| round_trip(CONNECT), |(), _| round_trip(PING));
        let builder = Pool::builder(manager).congestion_guard(true);
        let pool = builder.max_size(MAX_SIZE.into()).build()?;
        let ours = run("ebbpool", capacity, || pool.get().expect("a connection"));
        drop(pool);

        // r2d2 opens all its connections here, before the clock starts. Ours starts cold.
        let builder = r2d2::Pool::builder().max_size(MAX_SIZE.into());
        let pool = builder.build(R2d2Manager)?;
        let theirs = run("r2d2", capacity, || pool.get().expect("a connection"));
        let [whole, settled] = [0, 1].map(|part| ours[part] / theirs[part]);
        println!("  {whole:.2}x r2d2 from cold, {settled:.2}x in the second half (goal {goal}x)");
    }
    Ok(())
}
