//! What only the inside of the engine can show.

use std::convert::Infallible;
use std::panic::Location;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::{Engine, Request, Return};
use crate::config::{Config, Shape};
use crate::insight::Audience;
use crate::manager::{FnManager, Release};

/// Whether, once a connection has been returned as `first`, it is lent and reused again and again
/// while another thread has the lock.
fn circulates_without_the_lock(first: Release) -> bool {
    let manager = FnManager::<(), Infallible>::new(|_| Ok(()), |(), _| Ok(()));
    let config = Config {
        check_after: Duration::MAX,
        ..Config::default()
    };
    let shape = Shape {
        max_size: 1,
        ..Shape::default()
    };
    let engine = Engine::new(manager, &shape, config, Audience::new(Vec::new()));
    let borrow = |release| {
        let request = || Request {
            timeout: Duration::MAX,
            max_waiters: 1,
            cancel: None,
        };
        let entry = engine.get(Location::caller(), request).unwrap();
        entry.give_back(Return::Released(release));
    };
    // A sweep may come between the first loan and the locking, so there are several tries.
    let needed_no_lock = (0..5).any(|_| {
        borrow(first);
        while engine.status().idle == 0 {
            thread::yield_now();
        }
        thread::scope(|scope| {
            let _lock = engine.state.lock();
            let (done, finished) = mpsc::channel();
            scope.spawn(move || {
                (0..1000).for_each(|_| borrow(Release::Reuse));
                done.send(())
            });
            finished.recv_timeout(Duration::from_secs(2)).is_ok()
        })
    });
    engine.close(Duration::ZERO);
    needed_no_lock
}

#[test]
fn a_reused_connection_needs_no_lock() {
    assert!(circulates_without_the_lock(Release::Reuse));
}

#[test]
fn a_connection_that_a_worker_has_reset_is_claimed_from_the_idle_queue() {
    assert!(circulates_without_the_lock(Release::Reset));
}
