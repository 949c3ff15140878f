//! The client, as the rig sees it.

use std::io::{BufReader, Read};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use super::journal::Journal;
use super::protocol::{Event, Order, receive, send};
use crate::daemon::show_end_of_log;
use crate::{PATIENCE, Process};

pub(super) struct Remote {
    child: Child,
    orders: ChildStdin,
    answers: Receiver<usize>,
    complaints: Option<JoinHandle<String>>,
}

impl Remote {
    pub(super) fn start(mut command: Command, journal: Arc<Mutex<Journal>>) -> Self {
        // A driver's panic is one of the faults, and a backtrace of it takes time and memory.
        let mut child = (command.env("RUST_BACKTRACE", "0"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (stdout, mut stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        let (answer, answers) = mpsc::channel();
        thread::spawn(move || {
            for event in receive(BufReader::new(stdout)) {
                match event {
                    Event::Done(value) => drop(answer.send(value)),
                    Event::Job(job) => journal.lock().unwrap().jobs.push(job),
                    Event::Lag(lag) => journal.lock().unwrap().lags.push(lag),
                    Event::Login(login) => journal.lock().unwrap().logins.push(login),
                    Event::OverdueLogin(login) => journal.lock().unwrap().overdue.push(login),
                    Event::Abandoned => journal.lock().unwrap().abandoned += 1,
                }
            }
        });
        let complaints = thread::spawn(move || {
            let mut text = String::new();
            let _ = stderr.read_to_string(&mut text);
            text
        });
        answers.recv_timeout(PATIENCE).expect("the client starts");
        Self {
            orders: child.stdin.take().unwrap(),
            child,
            answers,
            complaints: Some(complaints),
        }
    }

    pub(super) fn order(&self, order: Order) -> usize {
        send(&self.orders, &order).unwrap();
        let answer = self.answers.recv_timeout(PATIENCE);
        answer.unwrap_or_else(|error| panic!("the client did not finish {order:?}: {error}"))
    }

    pub(super) fn process(&self) -> Process {
        Process::new(self.child.id().try_into().unwrap())
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let complaints = self.complaints.take().unwrap().join().unwrap_or_default();
        if thread::panicking() {
            show_end_of_log("the client", &complaints);
        }
    }
}
