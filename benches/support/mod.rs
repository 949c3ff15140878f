//! Compares pools in one run. The contenders take turns, so that noise falls on all alike.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};

const ROUNDS: usize = 11;

/// A name, and one round of measurement that returns seconds. Lower is better.
pub type Contender<'a> = (&'a str, &'a mut dyn FnMut() -> f64);

/// Criterion reports on the first contender. A line for each of the others gives its median, and
/// the median and range of how many times faster the first was in the same round.
pub fn compare(criterion: &mut Criterion, title: &str, contenders: &mut [Contender<'_>]) {
    let mut rounds: Vec<Vec<f64>> = Vec::new();
    let mut group = criterion.benchmark_group(title);
    group.sampling_mode(SamplingMode::Flat).sample_size(ROUNDS);
    group.warm_up_time(Duration::from_millis(1));
    group.measurement_time(Duration::from_secs(60));
    group.bench_function(contenders[0].0.to_owned(), |bencher| {
        bencher.iter_custom(|iterations| {
            let round: Vec<_> = contenders.iter_mut().map(|(_, run)| run()).collect();
            let time = Duration::from_secs_f64(round[0] * iterations as f64);
            rounds.push(round);
            time
        });
    });
    group.finish();

    // The first round is the warm-up, or the only one under `--test`.
    let Some(rounds @ [_, ..]) = rounds.get(1..) else {
        return;
    };
    for (place, (name, _)) in contenders.iter().enumerate() {
        let [_, time, _] = spread(rounds.iter().map(|round| round[place]));
        let [low, ratio, high] = spread(rounds.iter().map(|round| round[place] / round[0]));
        let time = Duration::from_secs_f64(time);
        match place {
            0 => println!("= {title}: {name} {time:.2?}"),
            _ => println!("=     {name} {time:.2?}: {ratio:.2}x ({low:.2} to {high:.2})"),
        }
    }
}

/// The least, the median and the greatest.
pub fn spread(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    [0, values.len() / 2, values.len() - 1].map(|place| values[place])
}

/// Repeats `operation` on `threads` threads for `time`. Returns seconds per operation, all
/// threads together.
pub fn time_per_op(threads: usize, time: Duration, operation: impl Fn() + Sync) -> f64 {
    let (start, stop) = (Barrier::new(threads + 1), AtomicBool::new(false));
    let repeat = || {
        start.wait();
        let (began, mut count) = (Instant::now(), 0_u64);
        while !stop.load(Ordering::Relaxed) {
            operation();
            count += 1;
        }
        (began, Instant::now(), count)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(repeat)).collect();
        start.wait();
        thread::sleep(time);
        stop.store(true, Ordering::Relaxed);
        let runs = threads.into_iter().map(|thread| thread.join().unwrap());
        let all = runs.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1), a.2 + b.2));
        let (began, ended, count) = all.expect("at least one thread");
        (ended - began).as_secs_f64() / count as f64
    })
}
