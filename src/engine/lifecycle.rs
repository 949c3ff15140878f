//! Operations on the pool as a whole.

use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::slots::Phase;
use super::turn::State;
use crate::error::Error;
use crate::insight::Status;
use crate::manager::{Failure, Manager};
use crate::policy::Time;
use crate::sync;

/// The longest that dropping a pool waits for its idle connections to close.
const DROP_TIMEOUT: Duration = Duration::from_millis(250);

impl<M: Manager> Engine<M> {
    pub(crate) fn warm_up(self: &Arc<Self>, timeout: Duration) -> Result<(), Error<M::Error>> {
        let started = self.turn(|turn| {
            turn.state.warm = true;
            turn.state.warming += 1;
            turn.now
        });
        self.wait_for(started + timeout, |state| state.warm_up_result().is_some());
        self.turn(|turn| {
            turn.state.warming -= 1;
            let result = turn.state.warm_up_result();
            result.unwrap_or_else(|| Err(Error::Timeout(turn.report(turn.now - started))))
        })
    }

    pub(crate) fn resize(self: &Arc<Self>, min: usize, max: usize) {
        self.turn(|turn| {
            if !turn.state.closed {
                turn.state.min_size = min;
                turn.state.slots.set_max(max);
                turn.state.sizer.resize(min, max);
            }
        });
    }

    pub(crate) fn invalidate(self: &Arc<Self>) {
        self.turn(|turn| {
            turn.state.valid_from = turn.epoch() + 1;
            turn.state.backoff.clear();
            turn.set_fault(None);
            turn.suspect_all();
        });
    }

    pub(crate) fn close(self: &Arc<Self>, timeout: Duration) -> Status {
        self.shut_down(timeout, |state| state.slots.held());
        self.status()
    }

    pub(crate) fn close_on_drop(self: &Arc<Self>) {
        self.shut_down(DROP_TIMEOUT, |state| {
            state.slots.held() - state.slots[Phase::Circulating] - state.slots.stuck()
        });
    }

    /// Closes the pool, and waits until `remaining` is zero and all events are delivered.
    fn shut_down(self: &Arc<Self>, timeout: Duration, remaining: fn(&State<M>) -> usize) {
        let started = self.turn(|turn| {
            turn.state.closed = true;
            turn.state.slots.cut_to(0);
            while let Some(waiter) = turn.state.waiters.take_oldest() {
                turn.answer(&waiter, Err(Error::Closed));
            }
            turn.suspect_all();
            turn.now
        });
        self.wait_for(started + timeout, |state| {
            remaining(state) == 0 && state.outbox.is_idle()
        });
    }

    fn wait_for(&self, deadline: Time, done: impl Fn(&State<M>) -> bool) {
        let mut state = self.state.lock();
        while !done(&state) && sync::wait(&self.slots_changed, &mut state, deadline) {}
    }
}

impl<M: Manager> State<M> {
    /// `None` while there is hope.
    fn warm_up_result(&self) -> Option<Result<(), Error<M::Error>>> {
        if self.closed {
            Some(Err(Error::Closed))
        } else if self.slots.open() >= self.min_size {
            Some(Ok(()))
        } else if self.backoff.failure() == Some(Failure::Permanent)
            && self.slots[Phase::Opening] == 0
        {
            self.fault.clone().map(|fault| Err(fault.into()))
        } else {
            None
        }
    }
}
