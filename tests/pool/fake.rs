//! A scriptable manager, which also plays the server: it counts the connections that it sees.

use std::collections::{BTreeSet, VecDeque};
use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use ebbpool::{Failure, Manager, Release};
use parking_lot::{Condvar, Mutex};

use crate::rig::eventually;

/// A method of the manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Connect,
    Check,
    Reset,
    Close,
    Classify,
    OnRelease,
    LooksAlive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Pass,
    Fail(Failure),
    Panic,
}

pub const TRANSIENT: Outcome = Outcome::Fail(Failure::Transient);
pub const PERMANENT: Outcome = Outcome::Fail(Failure::Permanent);

/// The driver's error.
#[derive(Debug, thiserror::Error)]
#[error("the server said no")]
pub struct Refusal(pub Failure);

/// The start of a call into the manager.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub conn: usize,
    pub at: Instant,
    pub timeout: Duration,
    pub thread: ThreadId,
}

/// Counts against the bound from the start of its connect until it is dropped.
pub struct Conn {
    /// The number of the attempt that opened it, from 1.
    pub id: usize,
    /// What a borrower leaves behind, and a reset clears.
    pub dirty: bool,
    fake: Fake,
}

impl Drop for Conn {
    fn drop(&mut self) {
        let mut server = self.fake.0.lock();
        server.live -= 1;
        server.admitted.remove(&self.id);
    }
}

#[derive(Clone, Default)]
pub struct Fake(Arc<Mutex<Server>>);

#[derive(Default)]
struct Server {
    scripts: [Script; 7],
    calls: [Vec<Record>; 7],
    release: Option<Release>,
    attempts: usize,
    admitted: BTreeSet<usize>,
    limit: Option<usize>,
    live: usize,
    peak: usize,
}

#[derive(Default)]
struct Script {
    /// A gate, and how many more calls it catches.
    gate: Option<(Arc<Latch>, usize)>,
    next: VecDeque<Outcome>,
    usual: Option<Arc<dyn Fn() -> Outcome + Send + Sync>>,
}

/// Scripting.
impl Fake {
    pub fn script(&self, step: Step, outcome: Outcome) {
        self.script_with(step, move || outcome);
    }

    pub fn delay(&self, step: Step, time: Duration) {
        self.script_with(step, move || {
            thread::sleep(time);
            Outcome::Pass
        });
    }

    /// `act` runs inside each call, under no lock of the fake's.
    pub fn script_with(&self, step: Step, act: impl Fn() -> Outcome + Send + Sync + 'static) {
        self.0.lock().scripts[step as usize].usual = Some(Arc::new(act));
    }

    pub fn script_next(&self, step: Step, calls: usize, outcome: Outcome) {
        let next = &mut self.0.lock().scripts[step as usize].next;
        next.extend(vec![outcome; calls]);
    }

    /// Blocks every call from now on. Each learns its outcome once it is let through.
    pub fn gate(&self, step: Step) -> Gate {
        self.gate_next(step, usize::MAX)
    }

    pub fn gate_next(&self, step: Step, calls: usize) -> Gate {
        let gate = Gate::default();
        self.0.lock().scripts[step as usize].gate = Some((gate.latch(), calls));
        gate
    }

    pub fn release_as(&self, release: Release) {
        self.0.lock().release = Some(release);
    }

    /// Refuses connects as `ServerFull` while this many are open.
    pub fn limit(&self, connections: usize) {
        self.0.lock().limit = Some(connections);
    }

    /// Makes every connection that is open now fail its checks and resets.
    pub fn kill_all(&self) {
        self.0.lock().admitted.clear();
    }

    /// Ends all scripted behaviour. Calls that are at a gate stay there.
    pub fn heal(&self) {
        let mut server = self.0.lock();
        server.limit = None;
        let scripts = std::mem::take(&mut server.scripts);
        // A script may own the last handle to a pool, whose drop calls the manager.
        drop(server);
        drop(scripts);
    }
}

/// What the server saw.
impl Fake {
    pub fn calls(&self, step: Step) -> Vec<Record> {
        self.0.lock().calls[step as usize].clone()
    }

    pub fn count(&self, step: Step) -> usize {
        self.0.lock().calls[step as usize].len()
    }

    /// The connection of each call, sorted.
    pub fn ids(&self, step: Step) -> Vec<usize> {
        let mut ids: Vec<_> = self.calls(step).iter().map(|call| call.conn).collect();
        ids.sort_unstable();
        ids
    }

    /// Connections that are opening, open or closing.
    pub fn live(&self) -> usize {
        self.0.lock().live
    }

    /// The most that were live since the last call.
    pub fn take_peak(&self) -> usize {
        let server = &mut *self.0.lock();
        std::mem::replace(&mut server.peak, server.live)
    }
}

impl Fake {
    fn play(&self, step: Step, conn: usize, timeout: Duration) -> Result<(), Refusal> {
        let mut server = self.0.lock();
        server.calls[step as usize].push(Record {
            conn,
            at: Instant::now(),
            timeout,
            thread: thread::current().id(),
        });
        if let Some((latch, left @ 1..)) = &mut server.scripts[step as usize].gate {
            *left -= 1;
            let latch = Arc::clone(latch);
            drop(server);
            latch.pass();
            server = self.0.lock();
        }
        let script = &mut server.scripts[step as usize];
        let (next, usual) = (script.next.pop_front(), script.usual.clone());
        drop(server);
        match next.or_else(|| usual.map(|act| act())) {
            None | Some(Outcome::Pass) => Ok(()),
            Some(Outcome::Fail(kind)) => Err(Refusal(kind)),
            Some(Outcome::Panic) => panic_quietly(),
        }
    }

    fn ping(&self, step: Step, conn: &Conn, timeout: Duration) -> Result<(), Refusal> {
        self.play(step, conn.id, timeout)?;
        let alive = self.0.lock().admitted.contains(&conn.id);
        alive.then_some(()).ok_or(Refusal(Failure::Transient))
    }
}

/// Skips the panic hook, which would fill the output.
pub fn panic_quietly() -> ! {
    resume_unwind(Box::new("as scripted"))
}

impl Manager for Fake {
    type Connection = Conn;
    type Error = Refusal;

    fn connect(&self, timeout: Duration) -> Result<Conn, Refusal> {
        let mut server = self.0.lock();
        server.attempts += 1;
        server.live += 1;
        server.peak = server.peak.max(server.live);
        let conn = Conn {
            id: server.attempts,
            dirty: false,
            fake: self.clone(),
        };
        drop(server);
        self.play(Step::Connect, conn.id, timeout)?;
        let mut server = self.0.lock();
        if server.admitted.len() >= server.limit.unwrap_or(usize::MAX) {
            return Err(Refusal(Failure::ServerFull));
        }
        server.admitted.insert(conn.id);
        Ok(conn)
    }

    fn check(&self, conn: &mut Conn, timeout: Duration) -> Result<(), Refusal> {
        self.ping(Step::Check, conn, timeout)
    }

    fn reset(&self, conn: &mut Conn, timeout: Duration) -> Result<(), Refusal> {
        self.ping(Step::Reset, conn, timeout)?;
        conn.dirty = false;
        Ok(())
    }

    fn close(&self, conn: Conn, timeout: Duration) {
        let _ = self.play(Step::Close, conn.id, timeout);
    }

    fn classify(&self, error: &Refusal) -> Failure {
        let _ = self.play(Step::Classify, 0, Duration::ZERO);
        error.0
    }

    /// A permanent failure stands for one that concerns this connection alone.
    fn is_isolated(&self, error: &Refusal) -> bool {
        error.0 == Failure::Permanent
    }

    fn looks_alive(&self, conn: &mut Conn, _: Duration) -> bool {
        self.play(Step::LooksAlive, conn.id, Duration::ZERO).is_ok()
    }

    fn on_release(&self, conn: &mut Conn) -> Release {
        match self.play(Step::OnRelease, conn.id, Duration::ZERO) {
            Ok(()) => self.0.lock().release.unwrap_or(Release::Reset),
            Err(_) => Release::Broken,
        }
    }
}

/// Holds threads until it is dropped.
#[derive(Default)]
#[must_use = "a gate opens when it is dropped"]
pub struct Gate(Arc<Latch>);

#[derive(Default)]
pub struct Latch {
    /// How many have arrived, and whether it is open.
    state: Mutex<(usize, bool)>,
    opened: Condvar,
}

impl Latch {
    pub fn pass(&self) {
        let mut state = self.state.lock();
        state.0 += 1;
        self.opened.wait_while(&mut state, |(_, open)| !*open);
    }
}

impl Gate {
    pub fn latch(&self) -> Arc<Latch> {
        Arc::clone(&self.0)
    }

    pub fn arrivals(&self) -> usize {
        self.0.state.lock().0
    }

    #[track_caller]
    pub fn await_arrivals(&self, count: usize) {
        eventually(|| self.arrivals() >= count);
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.state.lock().1 = true;
        self.0.opened.notify_all();
    }
}
