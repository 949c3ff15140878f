//! A running count of the server's sessions and the client's resources.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::Usage;
use super::protocol::{Moment, now};
use super::target::Target;
use crate::Process;

const INTERVAL: Duration = Duration::from_millis(100);

/// A server lists a session for a moment after its client has left, by which time the next may
/// have logged in. So a session counts once it is in this many lists in a row.
const SIGHTINGS: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) at: Moment,
    /// By the server's latest list.
    pub(super) listed: usize,
    /// Those of them that last.
    pub(super) sessions: usize,

    pub(super) usage: Usage,
}

/// Takes samples until dropped.
pub(super) struct Census(Option<(Sender<()>, JoinHandle<()>)>);

impl Census {
    pub(super) fn start(
        server: Arc<dyn Target>,

        client: Process,
        record: impl Fn(Sample) + Send + 'static,
    ) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let mut lists = VecDeque::from(vec![Vec::<String>::new(); SIGHTINGS - 1]);
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let list = server.sessions();
                let lasts = |session: &&String| lists.iter().all(|list| list.contains(session));
                let sessions = list.iter().filter(lasts).count();
                record(Sample {
                    at: now(),
                    listed: list.len(),
                    sessions,

                    usage: Usage::of(client),
                });
                lists.pop_front();
                lists.push_back(list);
            }
        });
        Self(Some((stop, thread)))
    }
}

impl Drop for Census {
    fn drop(&mut self) {
        let (stop, thread) = self.0.take().unwrap();
        drop(stop);
        let went_well = thread.join().is_ok();
        assert!(went_well || thread::panicking(), "the census broke off");
    }
}
