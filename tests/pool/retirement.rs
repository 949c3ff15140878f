//! `max_lifetime` and `max_uses`.

use std::collections::BTreeSet;

use crate::prelude::*;

#[test]
fn an_idle_connection_is_closed_at_the_end_of_its_life_on_time_alone() {
    for release in RELEASES {
        let rig = Rig::with(1, |b| b.max_lifetime(Some(MOMENT))).releasing(release);
        let started = Instant::now();
        drop(rig.get().unwrap());
        rig.until(|status| status.size == 0);
        assert!(rig.fake.calls(Close)[0].at - started >= MOMENT * 3 / 4);
        assert_eq!(
            (
                rig.closes(CloseReason::MaxLifetime),
                rig.fake.count(Connect)
            ),
            (1, 1)
        );
    }
}

#[test]
fn a_borrower_keeps_a_connection_past_its_lifetime_and_is_its_last() {
    for release in RELEASES {
        let rig = Rig::with(1, |b| b.max_lifetime(Some(ms(10)))).releasing(release);
        let loan = rig.get().unwrap();
        pause();
        assert_eq!(rig.fake.count(Close), 0);
        drop(loan);
        assert_eq!(rig.get().unwrap().id, 2);
    }
}

/// HikariCP #2203
#[test]
fn connections_that_opened_together_retire_spread_out_under_load() {
    let lifetime = ms(400);
    // A machine that stalls bunches the closes, so a round may need repeating.
    eventually(|| {
        let rig = Rig::with(20, |b| b.max_lifetime(Some(lifetime))).releasing(Release::Reuse);
        let started = Instant::now();
        rig.warm_up(PATIENCE).unwrap();
        let first_twenty = || {
            let mut closes = rig.fake.calls(Close);
            closes.retain(|close| close.conn <= 20);
            closes
        };
        rig.under_load(4, ms(1), || eventually(|| first_twenty().len() == 20));
        let closes = first_twenty();
        assert!(closes[0].at - started >= lifetime * 3 / 4);
        let few_queued = rig.stats().wait.quantile(0.9).is_zero();
        few_queued && closes[15].at - closes[4].at >= lifetime / 16
    });
}

#[test]
fn each_connection_is_lent_up_to_max_uses_less_at_most_a_quarter() {
    for (release, limit) in RELEASES.into_iter().flat_map(|r| [(r, 1), (r, 20)]) {
        let rig = Rig::with(1, |b| b.max_uses(Some(limit as u64))).releasing(release);
        let mut uses = [0; 21];
        while uses[20] == 0 {
            uses[rig.get().unwrap().id - 1] += 1;
            assert!(uses.iter().all(|&count| count <= limit), "{uses:?}");
        }
        let limits = BTreeSet::from_iter(&uses[..20]);
        assert!(
            limits.iter().all(|&count| count * 4 >= limit * 3),
            "{uses:?}"
        );
        assert_eq!(limits.len() > 1, limit > 1, "{uses:?}");
        assert!(rig.closes(CloseReason::MaxUses) >= 20);
    }
}
