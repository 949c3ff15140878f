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

#[test]
fn a_reused_connection_goes_out_and_back_while_another_thread_has_the_lock() {
    let manager = FnManager::<(), Infallible>::new(|_| Ok(()), |(), _| Ok(()));
    let config = Config {
        check_after: Duration::MAX,
        ..Config::default()
    };
    let engine = Engine::new(
        manager,
        &Shape::default(),
        config,
        Audience::new(Vec::new()),
    );
    let borrow = || {
        let request = || Request {
            timeout: Duration::MAX,
            max_waiters: 1,
            cancel: None,
        };
        let entry = engine.get(Location::caller(), request).unwrap();
        entry.give_back(Return::Released(Release::Reuse));
    };
    // A sweep may come between the first loan and the locking, so there are several tries.
    let needed_no_lock = (0..5).any(|_| {
        borrow();
        thread::scope(|scope| {
            let _lock = engine.state.lock();
            let (done, finished) = mpsc::channel();
            scope.spawn(move || {
                (0..1000).for_each(|_| borrow());
                done.send(())
            });
            finished.recv_timeout(Duration::from_secs(2)).is_ok()
        })
    });
    engine.close(Duration::ZERO);
    assert!(needed_no_lock);
}
