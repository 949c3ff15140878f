use std::time::Duration;

use fastrand::Rng;

use super::span;
use crate::manager::Failure::{Permanent, ServerFull, Transient};
use crate::policy::{Backoff, Time};

/// After every failure there is a pause, within the bounds for its kind, and a success ends it.
pub(crate) fn backoff(rng: &mut Rng) {
    let mut backoff = Backoff::new(rng.u64(..));
    assert!(!backoff.is_proven() && backoff.next_attempt(0) == Time::ZERO);
    let (mut now, mut connected) = (Time::ZERO, false);
    for _ in 0..20 {
        let kind = [Transient, Permanent, ServerFull][rng.usize(..3)];
        let (shortest, longest) = match kind {
            Transient => (10, 400),
            Permanent => (2_000, 30_000),
            ServerFull => (150, 5_000),
        };
        let mut last_pause = Duration::ZERO;
        for failures in 1..rng.u32(2..20) {
            let started = now;
            now = now + span(rng, Duration::from_secs(10));
            backoff.on_failure(kind, started, now);
            assert!(backoff.failure() == Some(kind) && !backoff.is_proven());

            let retry = backoff.next_attempt(1);
            let pause = retry - now;
            assert!((shortest..=longest).contains(&pause.as_millis()));
            assert!(pause >= last_pause / 2, "only jitter shortens a pause");
            assert!(failures < 8 || pause.as_millis() >= longest / 2);
            assert!(backoff.next_attempt(0) >= retry, "waiters never delay it");
            assert_eq!(backoff.next_attempt(0) == Time::NEVER, kind == ServerFull);

            backoff.on_failure(kind, started, now);
            assert_eq!(backoff.next_attempt(1), retry, "one fault, met twice");
            if rng.u8(..10) == 0 {
                backoff.retry_now();
                assert!(backoff.next_attempt(1) <= now && !backoff.is_proven());
            }
            (now, last_pause) = (retry, pause);
        }
        let succeeded = rng.bool();
        if succeeded {
            backoff.on_success(now);
            connected = true;
        } else {
            backoff.clear();
        }
        assert!(backoff.failure().is_none() && backoff.next_attempt(0) <= now);
        assert_eq!(backoff.has_connected(), connected);
        assert_eq!(backoff.is_proven(), succeeded);
    }
}
