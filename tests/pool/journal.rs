//! An observer that writes down what it hears.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use ebbpool::{Call, CloseReason, Decision, Failure, Holder, Observer};
use parking_lot::Mutex;

use crate::rig::eventually;

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Open(u64),
    ConnectError(String, Failure),
    CheckError(u64, String),
    Closed(u64, CloseReason),
    Abandon(Call),
    Decided(Decision),
    LongHold(Holder),
    LongHoldEnd(Holder),
}

#[derive(Clone, Default)]
pub struct Journal(Arc<Mutex<Vec<Event>>>);

impl Journal {
    pub fn events(&self) -> Vec<Event> {
        self.0.lock().clone()
    }

    /// All events so far, once there are at least `count`.
    #[track_caller]
    pub fn await_events(&self, count: usize) -> Vec<Event> {
        eventually(|| self.0.lock().len() >= count);
        self.events()
    }

    fn note(&self, event: Event) {
        self.0.lock().push(event);
    }
}

impl Observer for Journal {
    fn on_open(&self, _: &str, connection: u64, _: Duration) {
        self.note(Event::Open(connection));
    }

    fn on_connect_error(&self, _: &str, error: &(dyn Error + 'static), kind: Failure) {
        self.note(Event::ConnectError(error.to_string(), kind));
    }

    fn on_check_error(&self, _: &str, connection: u64, error: &(dyn Error + 'static)) {
        self.note(Event::CheckError(connection, error.to_string()));
    }

    fn on_close(&self, _: &str, connection: u64, reason: CloseReason, _: Duration) {
        self.note(Event::Closed(connection, reason));
    }

    fn on_abandon(&self, _: &str, call: Call) {
        self.note(Event::Abandon(call));
    }

    fn on_decision(&self, _: &str, decision: &Decision) {
        self.note(Event::Decided(*decision));
    }

    fn on_long_hold(&self, _: &str, holder: &Holder) {
        self.note(Event::LongHold(*holder));
    }

    fn on_long_hold_end(&self, _: &str, holder: &Holder) {
        self.note(Event::LongHoldEnd(*holder));
    }
}
