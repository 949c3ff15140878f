//! Compares pools in one run. The contenders take turns, so that noise falls on all alike.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};

const ROUNDS: usize = 11;

/// A name, and one round of measurement that returns seconds. Lower is better.
pub type Contender<'a> = (&'a str, &'a mut dyn FnMut() -> f64);

/// What each contender measured in each round. A contender is named by its place in the list.
pub struct Rounds(Vec<Vec<f64>>);

impl Rounds {
    /// A contender's median, to three digits.
    pub fn time(&self, place: usize) -> String {
        let [_, seconds, _] = spread(self.0.iter().map(|round| round[place]));
        let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
        let unit = units.into_iter().find(|&(size, _)| seconds >= size);
        let (size, unit) = unit.unwrap_or((1e-9, "ns"));
        let count = seconds / size;
        let decimals = usize::from(count < 100.0) + usize::from(count < 10.0);
        format!("{count:.decimals$} {unit}")
    }

    /// How many times as fast `ours` was as `peer` in the same round: the least, the median and
    /// the greatest.
    pub fn ratios(&self, ours: usize, peer: usize) -> [f64; 3] {
        spread(self.0.iter().map(|round| round[peer] / round[ours]))
    }
}

/// Criterion reports on the first contender. A line for each of the others gives its median, and
/// the median and range of how many times faster the first was in the same round.
///
/// Returns `None` if the filter on the command line leaves this title out, and under `--test`.
pub fn compare(
    criterion: &mut Criterion,
    title: &str,
    contenders: &mut [Contender<'_>],
) -> Option<Rounds> {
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
    if rounds.len() < 2 {
        return None;
    }
    let rounds = Rounds(rounds.split_off(1));
    for (place, (name, _)) in contenders.iter().enumerate() {
        let (time, [low, ratio, high]) = (rounds.time(place), rounds.ratios(0, place));
        match place {
            0 => println!("= {title}: {name} {time}"),
            _ => println!("=     {name} {time}: {ratio:.2}x ({low:.2} to {high:.2})"),
        }
    }
    Some(rounds)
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
