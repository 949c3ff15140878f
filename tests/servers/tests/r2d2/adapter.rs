//! What the adapter does with any manager.

use std::error::Error;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};
use std::{fmt, iter};

use ebbpool::r2d2::Adapter;
use ebbpool::{CloseReason, Failure, Manager, Pool};
use r2d2::{CustomizeConnection, ManageConnection};
use server_tests::PATIENCE;

/// An error that is not `Send`, and gives its source in the old way.
#[derive(Debug)]
struct Local(&'static str, Option<Rc<Local>>);

impl fmt::Display for Local {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl Error for Local {
    fn cause(&self) -> Option<&dyn Error> {
        self.1.as_deref().map(|cause| cause as _)
    }
}

/// A manager and customizer that records each call with its thread, and fails the one named.
#[derive(Clone, Debug, Default)]
struct Recorder {
    calls: Arc<Mutex<Vec<(&'static str, ThreadId)>>>,
    failing: &'static str,
}

impl Recorder {
    fn failing(failing: &'static str) -> Self {
        let calls = Arc::default();
        Self { calls, failing }
    }

    fn adapter(&self) -> Adapter<Self> {
        Adapter::new(self.clone()).connection_customizer(Box::new(self.clone()))
    }

    fn call(&self, name: &'static str) -> Result<(), Local> {
        (self.calls.lock().unwrap()).push((name, thread::current().id()));
        if name != self.failing {
            return Ok(());
        }
        let cause = Local("login", Some(Rc::new(Local("bad password", None))));
        // Many drivers quote a cause in their own message.
        let name = if name == "is_valid" {
            "is_valid: login"
        } else {
            name
        };
        Err(Local(name, Some(Rc::new(cause))))
    }
}

impl ManageConnection for Recorder {
    type Connection = ();
    type Error = Local;

    fn connect(&self) -> Result<(), Local> {
        self.call("connect")
    }

    fn is_valid(&self, (): &mut ()) -> Result<(), Local> {
        self.call("is_valid")
    }

    fn has_broken(&self, (): &mut ()) -> bool {
        self.call("has_broken").is_err()
    }
}

impl CustomizeConnection<(), Local> for Recorder {
    fn on_acquire(&self, (): &mut ()) -> Result<(), Local> {
        self.call("on_acquire")
    }

    fn on_release(&self, (): ()) {
        self.call("on_release").unwrap();
    }
}

#[test]
fn only_has_broken_runs_on_the_borrowers_thread() {
    let recorder = Recorder::default();
    let builder = Pool::builder(recorder.adapter()).max_size(1);
    let pool = builder.check_after(PATIENCE).build().unwrap();
    drop(pool.get().unwrap());
    drop(pool.get().unwrap());
    pool.close(PATIENCE);

    let calls = recorder.calls.lock().unwrap();
    let here = thread::current().id();
    let calls = Vec::from_iter(calls.iter().map(|&(name, thread)| (name, thread == here)));
    let expected = [
        ("connect", false),
        ("on_acquire", false),
        ("has_broken", true),
        ("has_broken", true),
        ("on_release", false),
    ];
    assert_eq!(calls, expected);
}

#[test]
fn an_error_that_is_not_send_keeps_its_whole_chain() {
    for failing in ["connect", "on_acquire"] {
        let pool = Pool::builder(Recorder::failing(failing).adapter());
        let error = pool.build().unwrap().get().unwrap_err();
        let chain = iter::successors(error.source(), |&error| error.source());
        let chain = Vec::from_iter(chain.map(ToString::to_string));
        assert_eq!(chain, [failing, "login", "bad password"]);
    }
}

#[test]
fn an_error_names_each_cause_once() {
    for (failing, chain) in [
        ("connect", "connect: login: bad password"),
        ("on_acquire", "on_acquire: login: bad password"),
    ] {
        let error = Recorder::failing(failing)
            .adapter()
            .connect(PATIENCE)
            .unwrap_err();
        assert_eq!([format!("{error}"), format!("{error:#}")], [failing, chain]);
    }
    let error = Recorder::failing("is_valid")
        .adapter()
        .check(&mut (), PATIENCE)
        .unwrap_err();
    assert_eq!(error.to_string(), "is_valid: login");
    assert_eq!(error.source().unwrap().to_string(), "bad password");
}

#[test]
fn a_connection_that_holds_no_data_is_closed_after_a_panic() {
    let pool = Pool::builder(Recorder::default().adapter())
        .build()
        .unwrap();
    crate::panic_while_borrowing(&pool);
    pool.close(PATIENCE);
    assert_eq!(pool.stats().counts.closes(CloseReason::Panicked), 1);
}

#[test]
fn errors_are_transient_unless_classified() {
    let class = |adapter: Adapter<_>| adapter.classify(&adapter.connect(PATIENCE).unwrap_err());
    let adapter = || Recorder::failing("connect").adapter();
    assert_eq!(class(adapter()), Failure::Transient);
    let classified = adapter().classify_with(|_| Failure::ServerFull);
    assert_eq!(class(classified), Failure::ServerFull);
}

#[test]
fn a_single_connection_that_failed_to_open_is_tried_again() {
    let pool = Recorder::failing("on_acquire")
        .adapter()
        .single_connection();
    let pool = pool.build().unwrap();
    for _ in 0..2 {
        let error = pool.manager().connect(PATIENCE).unwrap_err();
        assert_eq!(error.to_string(), "on_acquire");
    }
}
