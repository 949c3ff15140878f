//! Loads that tempt an adaptive pool into harm, on real threads and a server with no limit.
//!
//! Connections only sleep, so all pools run side by side. r2d2 opens all its connections before its
//! clock starts, and ours starts cold.

use std::convert::Infallible;
use std::sync::Mutex;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use ebbpool::{FnManager, Pool};

const RUN: Duration = Duration::from_secs(30);

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[derive(Clone, Copy)]
enum Script {
    Plain,
    /// Works, borrows a second connection, and works again.
    Nested,
    /// Takes a lock that all share, and then needs a second connection.
    LockHolder,
}

#[derive(Clone, Copy)]
struct Load {
    name: &'static str,
    threads: usize,
    max_size: usize,
    connect: Duration,
    timeout: Duration,
    script: Script,
    /// A hold and a mean think time, at this many seconds into the run.
    times: fn(u64) -> (Duration, Duration),
}

fn load(name: &'static str, threads: usize, max_size: usize) -> Load {
    Load {
        name,
        threads,
        max_size,
        connect: ms(30),
        timeout: RUN,
        script: Script::Plain,
        times: |_| (near(10), Duration::ZERO),
    }
}

fn near(millis: u64) -> Duration {
    ms(millis).mul_f64(0.8 + 0.4 * fastrand::f64())
}

fn exponential(mean: Duration) -> Duration {
    mean.mul_f64(-(1.0 - fastrand::f64()).ln())
}

fn mix(slow_share: f64) -> Duration {
    near(if fastrand::f64() < slow_share {
        1000
    } else {
        2
    })
}

fn loads() -> [Load; 7] {
    [
        Load {
            connect: ms(250),
            script: Script::Nested,
            ..load("nested borrowers", 30, 40)
        },
        Load {
            connect: ms(1000),
            script: Script::LockHolder,
            ..load("a lock holder needs a second", 20, 24)
        },
        Load {
            timeout: ms(1000),
            times: |_| (mix(0.1), ms(1200)),
            ..load("10% of holds are slow", 200, 20)
        },
        Load {
            times: |_| (mix(0.2), Duration::ZERO),
            ..load("20% are, with no pause", 100, 50)
        },
        Load {
            times: |at| (exponential(ms(if at < 10 { 3 } else { 3000 })), ms(600)),
            ..load("holds go from 3 ms to 3 s", 300, 100)
        },
        Load {
            timeout: ms(1000),
            times: |at| [(near(3), ms(300)), (near(300), ms(100))][at as usize / 4 % 2],
            ..load("holds switch every 4 s", 60, 20)
        },
        Load {
            connect: ms(1000),
            times: |at| (near(if at < 10 { 1 } else { 500 }), ms(100)),
            ..load("holds go from 1 to 500 ms", 40, 50)
        },
    ]
}

impl Load {
    /// Returns how many requests were served, and how many timed out.
    fn run<C>(self, get: impl Fn() -> Option<C> + Sync) -> (usize, usize) {
        let (lock, began) = (Mutex::new(()), Instant::now());
        let request = |hold| {
            let _first = get()?;
            let _lock = matches!(self.script, Script::LockHolder).then(|| lock.lock());
            if matches!(self.script, Script::Nested) {
                sleep(hold);
            }
            let _second = match self.script {
                Script::Plain => None,
                Script::Nested | Script::LockHolder => Some(get()?),
            };
            sleep(hold);
            Some(())
        };
        let repeat = || {
            let (mut served, mut timeouts) = (0, 0);
            while began.elapsed() < RUN {
                sleep(exponential((self.times)(began.elapsed().as_secs()).1));
                match request((self.times)(began.elapsed().as_secs()).0) {
                    Some(()) => served += usize::from(began.elapsed() < RUN),
                    None => timeouts += 1,
                }
            }
            (served, timeouts)
        };
        thread::scope(|scope| {
            let threads: Vec<_> = (0..self.threads).map(|_| scope.spawn(repeat)).collect();
            let counts = threads.into_iter().map(|thread| thread.join().unwrap());
            counts.fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1))
        })
    }

    fn on_ebbpool(self, guard: bool) -> (usize, usize) {
        let manager = FnManager::new(
            move |_| r2d2::ManageConnection::connect(&self),
            |(), _| Ok(()),
        );
        let builder = Pool::builder(manager).max_size(self.max_size);
        let pool = builder.congestion_guard(guard).build().unwrap();
        self.run(|| pool.get_timeout(self.timeout).ok())
    }

    fn on_r2d2(self) -> (usize, usize) {
        let builder = r2d2::Pool::builder().max_size(self.max_size as u32);
        let pool = builder.build(self).unwrap();
        self.run(|| pool.get_timeout(self.timeout).ok())
    }
}

impl r2d2::ManageConnection for Load {
    type Connection = ();
    type Error = Infallible;

    fn connect(&self) -> Result<(), Infallible> {
        sleep(self.connect);
        Ok(())
    }

    fn is_valid(&self, (): &mut ()) -> Result<(), Infallible> {
        Ok(())
    }

    fn has_broken(&self, (): &mut ()) -> bool {
        false
    }
}

fn main() {
    let runs = loads().map(|load| {
        let ours = [false, true].map(|guard| thread::spawn(move || load.on_ebbpool(guard)));
        (load, ours, thread::spawn(move || load.on_r2d2()))
    });
    println!("| Load | Threads, `max_size` | Default | Guard on | r2d2 |\n|---|---|---|---|---|");
    for (load, [default, guarded], r2d2) in runs {
        let cells = [default, guarded, r2d2].map(|run| match run.join().unwrap() {
            (served, 0) => served.to_string(),
            (served, timeouts) => format!("{served} ({timeouts} timeouts)"),
        });
        println!(
            "| {} | {}, {} | {} |",
            load.name,
            load.threads,
            load.max_size,
            cells.join(" | ")
        );
    }
}
