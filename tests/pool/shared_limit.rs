//! Pools that share a limit.

use ebbpool::{Builder, FnManager, Limit};

use crate::prelude::*;

/// Pools named `a`, `b` and so on, on one server. Each could take the whole limit.
fn pools<const N: usize>(
    limit: &Limit,
    settings: impl Fn(Builder<Fake>) -> Builder<Fake>,
) -> (Fake, [Pool<Fake>; N]) {
    let (fake, size) = (Fake::default(), limit.status().max_size);
    let pools = std::array::from_fn(|number| {
        let name = char::from(b'a' + number as u8).to_string();
        let builder = builder(&fake, size).name(name).limit(limit);
        settings(builder).build().unwrap()
    });
    (fake, pools)
}

fn lend(pool: &Pool<Fake>, count: usize) -> Vec<Loan> {
    (0..count).map(|_| pool.get().unwrap()).collect()
}

fn waiter(pool: &Pool<Fake>) -> Caller<Answer> {
    let handle = pool.clone();
    let caller = Caller::spawn(move || handle.get());
    eventually(|| pool.status().waiting > 0);
    caller
}

#[test]
fn a_pool_takes_the_slot_of_the_longest_idle_connection() {
    for release in RELEASES {
        let (fake, [a, b, c, d]) = pools(&Limit::new(3), |b| b);
        fake.release_as(release);
        for pool in [&a, &b, &c, &a] {
            drop(pool.get().unwrap());
            eventually(|| pool.status().idle == 1);
            thread::sleep(ms(120));
        }
        assert_eq!((d.get().unwrap().id, fake.ids(Close)), (4, vec![2]));
        assert_eq!(
            (
                b.stats().counts.closes(CloseReason::Drained),
                fake.take_peak()
            ),
            (1, 3)
        );
    }
}

#[test]
fn a_timeout_names_the_limit_and_the_pools_that_hold_it() {
    let limit = Limit::new(3);
    let (_fake, [a, b, c]) = pools(&limit, |b| b);
    let _held = (lend(&a, 1), lend(&b, 2));
    let report = timeout_of(c.get_timeout(MOMENT));
    assert_eq!(report.cause(), Cause::SharedLimit);
    assert_eq!(report.diagnosis().verdict(), Verdict::LimitReached);
    assert_says(
        &report,
        &[r#"shared limit is reached: 3 of 3 slots taken, 2 by "b", 1 by "a""#],
    );
    assert_matches!(promptly(|| c.try_get()), Err(Error::QueueFull(r)) if r.limit().is_some());
    let status = limit.status();
    assert_eq!(
        (status.size, status.pools, status.is_contended),
        (3, 2, false)
    );
}

#[test]
fn a_close_under_way_keeps_its_slot() {
    let (fake, [a, b]) = pools(&Limit::new(1), |b| b);
    drop(a.get().unwrap());
    let gate = fake.gate(Close);
    let waiter = waiter(&b);
    gate.await_arrivals(1);
    pause();
    assert_eq!(fake.count(Connect), 1);
    drop(gate);
    assert_eq!(waiter.result().unwrap().id, 2);
}

#[test]
fn min_size_yields_to_callers_and_comes_back_when_slots_are_free() {
    let (_fake, [a, b]) = pools(&Limit::new(3), |b| b);
    a.warm_up(PATIENCE).unwrap();
    let held = lend(&b, 3);
    assert_eq!(a.status().size, 0);
    held.into_iter().for_each(Pooled::discard);
    eventually(|| a.status().idle == 3);
}

#[test]
fn busy_pools_starve_no_quiet_one_and_do_not_trade_at_every_loan() {
    for release in RELEASES {
        let (fake, [quiet, busy @ ..]) = pools::<4>(&Limit::new(5), |b| b);
        fake.release_as(release);
        fake.delay(Connect, ms(5));
        let work = || {
            let _loan = fastrand::choice(&busy).unwrap().get().unwrap();
            thread::sleep(ms(1));
        };
        repeating(24, work, || {
            for round in 1..=5 {
                eventually(|| fake.count(OnRelease) > round * 400);
                promptly(|| drop(quiet.get().unwrap()));
            }
        });
        let (connects, loans) = (fake.count(Connect), fake.count(OnRelease));
        assert!(
            connects < loans / 5 && fake.take_peak() == 5,
            "{connects} for {loans}"
        );
    }
}

#[test]
fn a_pool_whose_only_connection_is_lent_for_good_still_gets_another() {
    let (_fake, [watcher, busy @ ..]) = pools::<5>(&Limit::new(3), |b| b);
    let _for_good = watcher.get().unwrap();
    let work = || {
        drop(
            fastrand::choice(&busy)
                .unwrap()
                .get()
                .inspect(|_| thread::sleep(ms(1))),
        )
    };
    repeating(16, work, || {
        eventually(|| busy.iter().all(|pool| pool.stats().counts.checkouts > 0));
        drop(watcher.get().unwrap());
    });
}

#[test]
fn connects_that_hang_take_half_of_the_slots_at_most() {
    for max_abandoned in [0, 3] {
        let limit = Limit::new(4).max_abandoned(max_abandoned);
        let (fake, [hung]) = pools(&limit, |b| b.connect_timeout(OVERRUN));
        let (_healthy, [other]) = pools(&limit, |b| b);
        Pooled::discard(hung.get().unwrap());
        let gate = fake.gate(Connect);
        repeating(
            6,
            || drop(hung.get_timeout(MOMENT)),
            || {
                eventually(|| hung.status().abandoned >= max_abandoned.max(2));
                thread::sleep(2 * OVERRUN);
                let _half = lend(&other, 2);
                assert!(
                    limit.status().abandoned == max_abandoned
                        && gate.arrivals() <= 2 + max_abandoned
                );
            },
        );
    }
}

#[test]
fn a_lower_limit_closes_idle_connections_now_and_others_as_they_return() {
    let limit = Limit::new(6);
    let (fake, [a, b]) = pools(&limit, |b| b);
    fake.release_as(Release::Reuse);
    let (idle, mut held) = (lend(&a, 3), lend(&b, 3));
    drop(idle);
    limit.resize(1).unwrap();
    eventually(|| (a.status().size, fake.live()) == (0, 3));
    held.truncate(1);
    eventually(|| limit.status().size == 1);
    let waiter = waiter(&a);
    limit.resize(2).unwrap();
    assert_eq!(waiter.result().unwrap().id, 7);
}

#[test]
fn pools_of_different_managers_share_a_limit_and_a_dropped_one_frees_its_slots() {
    let limit = Limit::new(1);
    let (_fake, [a]) = pools(&limit, |b| b);
    let manager = FnManager::<_, Refusal>::new(|_| Ok("text"), |_, _| Ok(()));
    let other = Pool::builder(manager).limit(&limit).build().unwrap();
    drop(a.get().unwrap());
    assert_eq!(*other.get().unwrap(), "text");
    drop(other);
    eventually(|| limit.status().pools == 0);
}

#[test]
fn a_limit_of_zero_is_refused_by_name() {
    let built = builder(&Fake::default(), 1).limit(&Limit::new(0)).build();
    for error in [built.unwrap_err(), Limit::new(1).resize(0).unwrap_err()] {
        assert_eq!(error.to_string(), "`limit` must be at least 1");
    }
}

#[test]
fn a_pool_gives_no_slot_to_itself_however_long_its_callers_wait() {
    let (fake, [a]) = pools(&Limit::new(1), |b| b.max_size(2));
    let held = a.get().unwrap();
    let waiter = waiter(&a);
    thread::sleep(OVERRUN);
    drop(held);
    assert_eq!((waiter.result().unwrap().id, fake.count(Close)), (1, 0));
}

#[test]
fn warm_ups_that_the_limit_has_no_room_for_close_nothing() {
    let (fake, pools) = pools::<2>(&Limit::new(2), |b| b.min_size(3).max_size(3));
    for warm_up in crowd(2, |pool| pools[pool].warm_up(OVERRUN)) {
        assert_matches!(warm_up, Err(Error::Timeout(r)) if r.cause() == Cause::SharedLimit);
    }
    assert_eq!((fake.count(Connect), fake.count(Close)), (2, 0));
}

#[test]
fn a_return_to_a_closed_pool_frees_its_slot_for_another() {
    let (_fake, [a, b]) = pools(&Limit::new(1), |b| b);
    let held = a.get().unwrap();
    let waiter = waiter(&b);
    a.close(Duration::ZERO);
    thread::sleep(OVERRUN);
    drop(held);
    assert_eq!(waiter.result().unwrap().id, 2);
}

#[test]
fn the_limit_is_still_the_verdict_once_the_caller_has_given_up() {
    let (_fake, [a, b]) = pools(&Limit::new(1), |b| b);
    let _held = a.get().unwrap();
    assert_eq!(b.diagnose().verdict(), Verdict::Healthy);
    timeout_of(b.get_timeout(MOMENT));
    assert_eq!(b.diagnose().verdict(), Verdict::LimitReached);
}

#[test]
fn a_pool_that_its_own_hung_connects_hold_back_does_not_blame_the_limit() {
    let (fake, [hung]) = pools(&Limit::new(2).max_abandoned(0), |b| {
        b.connect_timeout(MOMENT)
    });
    let _gate = fake.gate(Connect);
    timeout_of(hung.get_timeout(Duration::ZERO));
    eventually(|| hung.status().abandoned == 1);
    let report = timeout_of(hung.get_timeout(OVERRUN));
    assert_eq!(report.cause(), Cause::Stuck, "{report}");
}
