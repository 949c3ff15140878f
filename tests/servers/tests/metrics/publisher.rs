//! What a `Publisher` exports, read back through a parser of Prometheus's format.

use std::time::Duration;

use ebbpool::metrics::Publisher;
use ebbpool::r2d2::Adapter;
use ebbpool::{Pool, Pooled, Verdict};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use prometheus_parse::{Scrape, Value};
use r2d2_sqlite::SqliteConnectionManager;

/// Any manager that answers `Release::Reuse` would do.
type Sqlite = Adapter<SqliteConnectionManager>;

fn pool(name: &str, size: usize) -> Pool<Sqlite> {
    let manager = Adapter::new(SqliteConnectionManager::file(":memory:"));
    let builder = Pool::builder(manager).name(name).check_after(Duration::MAX);
    let pool = builder.min_size(size).max_size(size).build().unwrap();
    pool.warm_up(Duration::MAX).unwrap();
    pool
}

struct Exporter(PrometheusRecorder);

impl Exporter {
    fn new() -> Self {
        let builder = PrometheusBuilder::new().set_buckets(&[0.01]).unwrap();
        Self(builder.build_recorder())
    }

    fn publish(&self, publisher: &Publisher<Sqlite>) {
        metrics::with_local_recorder(&self.0, || publisher.publish());
    }

    /// The series of this name that has a label with this value. A histogram gives its buckets.
    #[track_caller]
    fn read(&self, metric: &str, label: &str) -> Vec<f64> {
        let text = self.0.handle().render();
        let scrape = Scrape::parse(text.lines().map(|line| Ok(line.into()))).unwrap();
        let mut samples = scrape.samples.into_iter();
        let sample = samples.find(|s| s.metric == metric && s.labels.values().any(|v| v == label));
        match sample.map(|sample| sample.value) {
            Some(Value::Counter(value) | Value::Gauge(value)) => vec![value],
            Some(Value::Histogram(buckets)) => buckets.iter().map(|bucket| bucket.count).collect(),
            _ => panic!("no {metric} with {label} in:\n{text}"),
        }
    }
}

#[test]
fn gauges_follow_the_pool_and_each_event_is_counted_once() {
    let (exporter, pool) = (Exporter::new(), pool("events", 3));
    let publisher = Publisher::new(&pool);
    let mut held = Vec::from_iter((0..3).map(|_| pool.get().unwrap()));
    pool.get_timeout(Duration::ZERO).unwrap_err();
    exporter.publish(&publisher);
    assert_eq!(exporter.read("db_client_connection_count", "used"), [3.0]);
    assert_eq!(exporter.read("db_client_connection_count", "idle"), [0.0]);

    pool.get_timeout(Duration::ZERO).unwrap_err();
    pool.try_get().unwrap_err();
    Pooled::discard(held.remove(0));
    drop(held);
    exporter.publish(&publisher);
    exporter.publish(&publisher);
    for (metric, label, expected) in [
        ("db_client_connection_count", "used", 0.0),
        ("db_client_connection_limit", "events", 3.0),
        ("db_client_connection_max", "events", 3.0),
        ("db_client_connection_timeouts", "events", 2.0),
        ("db_client_connection_wait_time", "events", 3.0),
        ("db_client_connection_use_time", "events", 3.0),
        ("ebbpool_checkouts", "events", 3.0),
        ("ebbpool_refusals", "events", 1.0),
        ("ebbpool_closes", "discarded", 1.0),
        ("ebbpool_closes", "broken", 0.0),
    ] {
        assert_eq!(
            exporter.read(metric, label).last(),
            Some(&expected),
            "{metric}"
        );
    }
}

#[test]
fn a_histogram_counts_a_million_checkouts_exactly() {
    let (exporter, pool) = (Exporter::new(), pool("busy", 1));
    (0..1_000_000).for_each(|_| drop(pool.get().unwrap()));
    exporter.publish(&Publisher::new(&pool));
    assert_eq!(exporter.read("ebbpool_checkouts", "busy"), [1e6]);
    assert_eq!(
        exporter.read("db_client_connection_wait_time", "busy"),
        [1e6; 2]
    );
}

#[test]
fn sampling_keeps_the_share_of_long_holds() {
    let (exporter, pool) = (Exporter::new(), pool("mixed", 200));
    let all = || Vec::from_iter((0..200).map(|_| pool.get().unwrap()));
    let held = all();
    std::thread::sleep(Duration::from_millis(50));
    drop(held);
    (0..2_500_000).for_each(|_| drop(pool.get().unwrap()));
    exporter.publish(&Publisher::new(&pool));

    let holds = pool.stats().hold;
    let long = holds
        .buckets()
        .filter(|(time, _)| time.as_secs_f64() > 0.01);
    let share = long.map(|(_, count)| count).sum::<u64>() as f64 / holds.count() as f64;
    let buckets = exporter.read("db_client_connection_use_time", "mixed");
    assert!(share > 7e-5 && buckets[1] == 2e6, "{share} {buckets:?}");
    assert!((buckets[1] - buckets[0] - share * 2e6).abs() <= 1.0);
    assert!(exporter.read("ebbpool_longest_hold", "mixed")[0] > 0.04);
}

#[test]
fn pools_with_one_name_do_not_overwrite_each_other() {
    let exporter = Exporter::new();
    let max_size = |name| exporter.read("db_client_connection_limit", name);
    let twins = [1, 2].map(|size| Publisher::new(&pool("twin", size)));
    twins.iter().for_each(|twin| exporter.publish(twin));
    assert_eq!([max_size("twin"), max_size("twin-2")], [[1.0], [2.0]]);

    drop(twins);
    exporter.publish(&Publisher::new(&pool("twin", 3)));
    assert_eq!(max_size("twin"), [3.0]);
}

#[test]
fn pools_with_one_name_keep_their_labels_from_one_publisher_to_the_next() {
    let exporter = Exporter::new();
    let pools = [1, 2].map(|size| pool("scraped", size));
    for index in [0, 1, 1, 0] {
        drop(pools[index].get().unwrap());
        exporter.publish(&Publisher::new(&pools[index]));
    }
    for (label, size) in [("scraped", 1.0), ("scraped-2", 2.0)] {
        assert_eq!(exporter.read("db_client_connection_limit", label), [size]);
        assert_eq!(exporter.read("ebbpool_checkouts", label), [2.0]);
    }
}

#[test]
fn a_publisher_that_is_made_again_carries_on() {
    let (exporter, pool) = (Exporter::new(), pool("again", 1));
    let assert_counted = |expected| {
        assert_eq!(exporter.read("ebbpool_checkouts", "again"), [expected]);
        let waits = exporter.read("db_client_connection_wait_time", "again");
        assert_eq!(waits.last(), Some(&expected));
    };
    (0..3).for_each(|_| drop(pool.get().unwrap()));
    (0..3).for_each(|_| exporter.publish(&Publisher::new(&pool)));
    assert_counted(3.0);

    // The new one is made while the old one lives, as in an assignment.
    let old = Publisher::new(&pool);
    drop(pool.get().unwrap());
    exporter.publish(&Publisher::new(&pool.clone()));
    exporter.publish(&old);
    assert_counted(4.0);
    assert!(!exporter.0.handle().render().contains("again-2"));
}

#[test]
fn a_pool_that_replaces_another_adds_to_its_counters() {
    let exporter = Exporter::new();
    // The allocator would give many of these the address of an earlier one.
    for _ in 0..200 {
        let pool = pool("rebuilt", 1);
        drop(pool.get().unwrap());
        exporter.publish(&Publisher::new(&pool));
    }
    assert_eq!(exporter.read("ebbpool_checkouts", "rebuilt"), [200.0]);
}

#[test]
fn a_closed_pool_that_has_lost_its_label_counts_nothing_twice() {
    let exporter = Exporter::new();
    let [old, new] = [1, 2].map(|size| pool("handed", size));
    (0..5).for_each(|_| drop(old.get().unwrap()));
    exporter.publish(&Publisher::new(&old));
    old.close(Duration::MAX);
    drop(new.get().unwrap());
    exporter.publish(&Publisher::new(&new));
    exporter.publish(&Publisher::new(&old));
    let checkouts = ["handed", "handed-2"].map(|label| exporter.read("ebbpool_checkouts", label));
    assert_eq!(checkouts, [[6.0], [0.0]]);
    assert_eq!(exporter.read("db_client_connection_limit", "handed"), [2.0]);
}

#[test]
fn many_pools_with_one_name_are_numbered_in_order() {
    let pools = Vec::from_iter((0..2000).map(|_| pool("many", 1)));
    let publishers = Vec::from_iter(pools.iter().map(Publisher::new));
    for (number, publisher) in (1..).zip(&publishers).skip(1) {
        assert!(format!("{publisher:?}").contains(&format!("\"many-{number}\"")));
    }
}

#[test]
fn exactly_the_verdict_that_holds_is_one() {
    let folder = tempfile::tempdir().unwrap();
    let manager = SqliteConnectionManager::file(folder.path().join("missing/tides.db"));
    let pool = Pool::builder(Adapter::new(manager))
        .name("ill")
        .build()
        .unwrap();
    let (exporter, publisher) = (Exporter::new(), Publisher::new(&pool));
    let raised = || {
        exporter.publish(&publisher);
        let is_raised = |v: &&Verdict| exporter.read("ebbpool_verdict", &v.to_string()) == [1.0];
        Vec::from_iter(Verdict::ALL.iter().filter(is_raised).copied())
    };
    assert_eq!(raised(), [Verdict::Healthy]);
    pool.get().unwrap_err();
    assert_eq!(raised(), [Verdict::ServerUnreachable]);
}
