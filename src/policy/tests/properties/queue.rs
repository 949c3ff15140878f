use std::time::Duration;

use fastrand::Rng;

use super::{setting, span};
use crate::policy::{Discipline, Time};

/// Only a standing queue sheds, oldest first, and exactly those who have waited too long.
pub(crate) fn queue(rng: &mut Rng) {
    let (stands_after, shed_after) = (setting(rng), setting(rng));
    let adaptive = Discipline::Adaptive {
        stands_after,
        shed_after,
    };
    let mut later = |time: Time| time + span(rng, Duration::from_secs(100));
    for _ in 0..50 {
        let formed = later(Time::ZERO);
        let arrived = later(formed);
        let now = later(arrived);
        assert!(!Discipline::Fifo.newest_first(formed, now));
        assert!(Discipline::NewestFirst.newest_first(formed, now));
        for plain in [Discipline::Fifo, Discipline::NewestFirst] {
            assert_eq!(plain.shed_at(formed, arrived), Time::NEVER);
        }
        let stands = now - formed >= stands_after;
        let shed_at = adaptive.shed_at(formed, arrived);
        assert_eq!(adaptive.newest_first(formed, now), stands);
        assert_eq!(shed_at <= now, stands && now - arrived >= shed_after);
        assert!(shed_at <= adaptive.shed_at(formed, now));
    }
}
