//! Defaults, refused values, extreme values, and the traits of the public types.

use std::cell::Cell;
use std::fmt::Debug;
use std::io;

use ebbpool::{
    Builder, CancelToken, ConfigError, Diagnosis, Discipline, FnManager, Stats, Status, Tuning,
};

use crate::prelude::*;

type Setter<T> = fn(Builder<Fake>, T) -> Builder<Fake>;

const TIMES: [(&str, Setter<Duration>); 10] = [
    ("acquire_timeout", Builder::acquire_timeout),
    ("connect_timeout", Builder::connect_timeout),
    ("check_timeout", Builder::check_timeout),
    ("check_after", Builder::check_after),
    ("target_wait", Builder::target_wait),
    ("shrink_after", Builder::shrink_after),
    ("keepalive", |b, time| b.keepalive(Some(time))),
    ("max_lifetime", |b, time| b.max_lifetime(Some(time))),
    ("long_hold", |b, time| b.long_hold(Some(time))),
    ("discipline", |b, time| {
        b.discipline(Discipline::Adaptive {
            stands_after: time,
            shed_after: HOUR.max(time),
        })
    }),
];

fn unbuilt() -> Builder<Fake> {
    Pool::builder(Fake::default())
}

/// Takes a pool through contention, a timeout, a failure and every report.
fn exercise(rig: &Rig) {
    let get = || rig.get_timeout(PATIENCE).unwrap();
    crowd(4, |_| (0..5).for_each(|_| drop(get())));
    let all: Vec<_> = (0..rig.status().max_size).map(|_| get()).collect();
    assert_says(timeout_of(rig.get_timeout(ms(2))), &["all lent"]);
    rig.fake.script_next(OnRelease, 1, TRANSIENT);
    drop(all);
    rig.warm_up(Duration::MAX).unwrap();
    assert_says(rig.diagnose(), &[": "]);
    let stats = rig.stats();
    assert!((0.0..=1.0).contains(&stats.pressure) && (0.0..=1.0).contains(&stats.idleness));
}

#[test]
fn the_default_sizes_are_two_to_ten_with_a_first_target_of_three_times_the_least() {
    let sizes = |builder: Builder<Fake>| {
        let status = builder.build().unwrap().status();
        (status.min_size, status.target, status.max_size)
    };
    assert_eq!(sizes(unbuilt()), (2, 6, 10));
    assert_eq!(sizes(unbuilt().max_size(1)), (1, 1, 1));
    assert_eq!(sizes(unbuilt().min_size(0)), (0, 1, 10));
    assert_eq!(sizes(unbuilt().min_size(5)), (5, 10, 10));
}

#[test]
fn the_other_defaults_are_as_documented() {
    let defaults = [
        "acquire_timeout: 30s",
        "max_waiters: 1024",
        "connect_timeout: 10s",
        "check_timeout: 5s",
        "check_after: 1s",
        "keepalive: Some(120s)",
        "max_lifetime: Some(1800s)",
        "max_uses: None",
        "target_wait: 20ms",
        "shrink_after: 30s",
        "congestion_guard: false",
        "fail_fast: false",
        "long_hold: None",
    ];
    assert_says(format!("{:?}", unbuilt()), &defaults);
    assert_eq!(unbuilt().build().unwrap().name(), "pool");
}

#[test]
fn build_names_the_setting_that_is_wrong_and_what_it_accepts() {
    let tuned = |change: fn(&mut Tuning)| {
        let mut tuning = Tuning::default();
        change(&mut tuning);
        unbuilt().tuning(tuning)
    };
    let cases = [
        (unbuilt().max_size(0), "max_size", "from 1 to"),
        (unbuilt().max_size(65_537), "max_size", "to 65536"),
        (unbuilt().min_size(11), "min_size", "`max_size` (10)"),
        (unbuilt().max_workers(0), "max_workers", "at least 1"),
        (unbuilt().max_uses(Some(0)), "max_uses", "`None`"),
        (tuned(|t| t.alpha = f64::NAN), "tuning.alpha", "above 0"),
        (
            tuned(|t| t.pressure_threshold = 1.0),
            "tuning.pressure_threshold",
            "below 1",
        ),
        (
            tuned(|t| t.idleness_threshold = 0.0),
            "tuning.idleness_threshold",
            "above 0",
        ),
    ];
    for (builder, setting, accepted) in cases {
        let error = builder.build().unwrap_err();
        assert_eq!(error.setting(), setting);
        assert_says(error, &[setting, accepted]);
    }
}

#[test]
fn each_time_at_zero_works_or_is_refused_by_name() {
    let mut refused = Vec::new();
    for (name, set) in TIMES {
        match set(unbuilt(), Duration::ZERO).build() {
            Ok(_) => exercise(&Rig::with(3, |b| set(b.min_size(1), Duration::ZERO))),
            Err(error) => refused.push((name, error.setting())),
        }
    }
    let expected = [
        "connect_timeout",
        "check_timeout",
        "keepalive",
        "max_lifetime",
        "long_hold",
    ];
    assert_eq!(refused, expected.map(|name| (name, name)));
}

#[test]
fn each_time_at_its_greatest_works_alone_and_with_all_others() {
    for (_, set) in TIMES {
        exercise(&Rig::with(3, |b| set(b.min_size(1), Duration::MAX)));
    }
    let set_all = |b| TIMES.iter().fold(b, |b, (_, set)| set(b, Duration::MAX));
    exercise(&Rig::with(3, |b| set_all(b.min_size(0))).releasing(Release::Reuse));
}

#[test]
fn counts_at_their_extremes_work() {
    let settings: [Setter<()>; 4] = [
        |b, ()| b.min_size(0).max_size(1),
        |b, ()| b.max_workers(1).max_abandoned(0).max_uses(Some(1)),
        |b, ()| b.keepalive(None).max_lifetime(None).congestion_guard(false),
        |b, ()| {
            let b = b.max_waiters(usize::MAX).max_workers(usize::MAX);
            b.max_abandoned(usize::MAX).max_uses(Some(u64::MAX))
        },
    ];
    for set in settings {
        for release in RELEASES {
            exercise(&Rig::with(2, |b| set(b, ())).releasing(release));
        }
    }
    let largest = unbuilt().max_size(65_536).build().unwrap();
    assert_eq!(largest.get().unwrap().id, 1);
}

#[test]
fn the_public_types_cross_threads_and_print_whatever_the_manager_is() {
    fn shared<T: Clone + Debug + Send + Sync + 'static>() {}
    fn sent<T: Debug + Send + 'static>() {}
    fn boxable<T: std::error::Error + Send + Sync + 'static>() {}
    // A manager with neither `Clone` nor `Debug` would do, as would a connection without `Sync`.
    type Unshared = FnManager<Cell<Conn>, io::Error>;
    shared::<(
        Pool<Fake>,
        Pool<Unshared>,
        CancelToken,
        Status,
        Stats,
        Diagnosis,
    )>();
    sent::<(Builder<Fake>, Pooled<Fake>, Pooled<Unshared>)>();
    boxable::<Error<Refusal>>();
    boxable::<ConfigError>();

    let manager = FnManager::new(|_| Ok::<_, io::Error>("secret"), |_, _| Ok(()));
    let pool = Pool::builder(manager).name("orders").build().unwrap();
    let printed = format!("{:?} {pool:?} {:?}", pool.get().unwrap(), pool.manager());
    assert_says(
        &printed,
        &["Pooled", "Pool {", "orders", "in_use: 1", "FnManager"],
    );
    assert!(!printed.contains("secret"));
    assert_says(format!("{:?}", CancelToken::new()), &["cancelled: false"]);
}
