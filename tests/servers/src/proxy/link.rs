//! One connection through the proxy.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};
use std::{mem, thread};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::prctl::set_timerslack;

use super::Meter;

const CHUNK: usize = 64 * 1024;

/// What a link lets through.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Flow {
    #[default]
    Free,
    /// This many more bytes from the server, then silence.
    ForBytes(usize),
    /// This many more round trips, then silence.
    ForRoundTrips(usize),
    Silent,
    Cut,
}

#[derive(Debug)]
pub(super) struct Link {
    client: TcpStream,
    server: TcpStream,
    state: Mutex<State>,
    flow_changed: Condvar,
    meter: Arc<Meter>,
}

#[derive(Debug)]
struct State {
    flow: Flow,
    /// The server's next byte begins an answer.
    servers_turn: bool,
}

impl Link {
    /// The link lives as long as one of its two threads.
    pub(super) fn start(
        client: TcpStream,
        server: TcpStream,
        flow: Flow,
        meter: Arc<Meter>,
    ) -> Weak<Self> {
        client.set_nodelay(true).unwrap();
        server.set_nodelay(true).unwrap();
        let link = Arc::new(Self {
            client,
            server,
            state: Mutex::new(State {
                flow,
                servers_turn: true,
            }),
            flow_changed: Condvar::new(),
            meter,
        });
        link.spawn(Self::carry_requests, |link| &link.server);
        link.spawn(Self::carry_answers, |link| &link.client);
        Arc::downgrade(&link)
    }

    pub(super) fn set_flow(&self, flow: Flow) {
        let mut state = self.state.lock().unwrap();
        if state.flow != Flow::Cut {
            state.flow = flow;
        }
        if flow == Flow::Cut {
            let _ = self.client.shutdown(Shutdown::Both);
            let _ = self.server.shutdown(Shutdown::Both);
        }
        self.flow_changed.notify_all();
    }

    pub(super) fn is_silent(&self) -> bool {
        self.state.lock().unwrap().flow == Flow::Silent
    }

    /// True from the client's close on, even with its last bytes unread.
    pub(super) fn client_has_left(&self) -> bool {
        // A close that arrives while a preempted thread is writing here waits in the kernel's
        // backlog, where a poll does not look. Setting an option waits until that is worked off.
        let _ = self.client.set_nodelay(true);
        let hang_up = PollFlags::from_bits_retain(nix::libc::POLLRDHUP);
        self.client_shows(hang_up, Duration::ZERO)
    }

    /// Carries one direction, and then passes on its end.
    fn spawn(self: &Arc<Self>, carry: fn(&Self) -> io::Result<()>, to: fn(&Self) -> &TcpStream) {
        let link = self.clone();
        thread::spawn(move || {
            let _ = carry(&link);
            drop(link.wait_out_silence());
            let _ = to(&link).shutdown(Shutdown::Write);
        });
    }

    fn carry_requests(&self) -> io::Result<()> {
        // By default a timer may be 50 µs late, which is 5% of a 1 ms link.
        set_timerslack(1)?;
        let mut buffer = vec![0; CHUNK];
        let mut in_flight = VecDeque::<(Instant, Vec<u8>)>::new();
        loop {
            let next_due = in_flight.front().map(|(due, _)| *due);
            if next_due.is_some_and(|due| !self.client_speaks_before(due)) {
                self.send_request(&in_flight.pop_front().unwrap().1)?;
            } else if let Ok(length @ 1..) = (&self.client).read(&mut buffer) {
                let delay = Duration::from_nanos(self.meter.delay_nanos.load(Relaxed));
                in_flight.push_back((Instant::now() + delay, buffer[..length].to_vec()));
            } else {
                break;
            }
        }
        in_flight.into_iter().try_for_each(|(due, request)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            self.send_request(&request)
        })
    }

    fn client_speaks_before(&self, deadline: Instant) -> bool {
        (deadline.checked_duration_since(Instant::now()))
            .is_some_and(|left| self.client_shows(PollFlags::POLLIN, left))
    }

    fn client_shows(&self, event: PollFlags, within: Duration) -> bool {
        let mut client = [PollFd::new(self.client.as_fd(), event)];
        ppoll(&mut client, Some(within.into()), None) == Ok(1)
    }

    fn send_request(&self, request: &[u8]) -> io::Result<()> {
        self.wait_out_silence().servers_turn = true;
        (&self.server).write_all(request)
    }

    fn carry_answers(&self) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK];
        while let length @ 1.. = (&self.server).read(&mut buffer)? {
            let mut rest = &buffer[..length];
            while !rest.is_empty() {
                let (now, later) = rest.split_at(self.allow_answer(rest.len()));
                (&self.client).write_all(now)?;
                rest = later;
            }
        }
        Ok(())
    }

    /// How many of the server's next `length` bytes may pass now.
    fn allow_answer(&self, length: usize) -> usize {
        let mut state = self.wait_out_silence();
        let begins = mem::take(&mut state.servers_turn);
        self.meter.round_trips.fetch_add(begins.into(), Relaxed);
        let (allowed, flow) = match state.flow {
            Flow::ForBytes(left) if left <= length => (left, Flow::Silent),
            Flow::ForBytes(left) => (length, Flow::ForBytes(left - length)),
            Flow::ForRoundTrips(0) if begins => (0, Flow::Silent),
            Flow::ForRoundTrips(left) if begins => (length, Flow::ForRoundTrips(left - 1)),
            flow => (length, flow),
        };
        state.flow = flow;
        allowed
    }

    fn wait_out_silence(&self) -> MutexGuard<'_, State> {
        let state = self.state.lock().unwrap();
        (self.flow_changed)
            .wait_while(state, |state| state.flow == Flow::Silent)
            .unwrap()
    }
}
