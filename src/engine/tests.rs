//! What only the inside of the engine can show, or can show without depending on time.

use std::convert::Infallible;
use std::panic::Location;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{mem, thread};

use super::calls::{Calls, Task};
use super::checkout::Admission;
use super::idle::{Gate, IdleQueue};
use super::slots::Phase::{self, *};
use super::slots::Slots;
use super::turn::Turn;
use super::waiters::Ticket;
use super::{Engine, Entry, Request, Return};
use crate::config::{Config, Shape};
use crate::error::Cause;
use crate::insight::Audience;
use crate::manager::{FnManager, Release};
use crate::policy::{Load, Sizer, Time};
use crate::sync;

const HOUR: Duration = Duration::from_secs(3600);

type Fake = FnManager<(), Infallible>;
type Loan = Box<Entry<Fake>>;

/// A pool that neither pings nor shrinks on time alone.
struct Rig(Arc<Engine<Fake>>);

impl Rig {
    fn new(max_size: usize) -> Self {
        let manager = Fake::new(|_| Ok(()), |(), _| Ok(()));
        let config = Config {
            check_after: Duration::MAX,
            ..Config::default()
        };
        let audience = Audience::new(Vec::new());
        Self(Engine::new(manager, &shape(max_size), config, audience))
    }

    fn lend<const N: usize>(&self) -> [Loan; N] {
        let request = || Request {
            timeout: Duration::MAX,
            max_waiters: 1,
            cancel: None,
        };
        std::array::from_fn(|_| self.0.get(Location::caller(), request).unwrap())
    }

    #[track_caller]
    fn until(&self, reached: impl Fn(&mut Turn<'_, Fake>) -> bool) {
        let started = Instant::now();
        while !self.0.turn(&reached) {
            assert!(started.elapsed().as_secs() < 15, "{:?}", self.0.status());
            thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.0.close(Duration::ZERO);
    }
}

fn shape(max_size: usize) -> Shape {
    Shape {
        min_size: Some(1),
        max_size,
        shrink_after: 30 * HOUR,
        ..Shape::default()
    }
}

fn take_back(turn: &mut Turn<'_, Fake>, mut loan: Loan, release: Release) {
    let hold = loan.end_loan();
    turn.take_back(loan, Return::Released(release), hold);
}

fn queue_a_caller(turn: &mut Turn<'_, Fake>) -> Ticket {
    match turn.admit(Location::caller(), 1) {
        Admission::Queued(ticket, _) => ticket,
        Admission::Answered(_) => panic!("the caller did not have to wait"),
    }
}

/// Runs `look` as if the pool's connections were in these phases.
fn pretending<R>(
    turn: &mut Turn<'_, Fake>,
    phases: &[Phase],
    look: impl FnOnce(&mut Turn<'_, Fake>) -> R,
) -> R {
    let mut slots = Slots::new(turn.state.slots.max(), Some(0));
    for &phase in phases {
        assert!(slots.grow());
        slots.shift(Opening, phase);
    }
    let real = mem::replace(&mut turn.state.slots, slots);
    let seen = look(turn);
    turn.state.slots = real;
    seen
}

/// Replaces the sizer with one whose guard has cut the pool by a third.
fn congest(turn: &mut Turn<'_, Fake>) {
    let (size, hold) = (turn.state.slots.max(), Duration::from_millis(1));
    let load = Load {
        lent: size,
        waiting: 1,
        oldest_wait: hold,
        ..Load::default()
    };
    let (mut sizer, mut now) = (Sizer::new(shape(size).sizing(), turn.now), turn.now);
    while sizer.ceiling() == size {
        now = now + hold;
        sizer.on_return(now, hold, &load);
    }
    turn.state.sizer = sizer;
}

/// Whether, once a connection has been returned as `first`, it is lent and reused again and again
/// while another thread has the lock.
fn circulates_without_the_lock(first: Release) -> bool {
    let rig = Rig::new(1);
    let borrow = |release| {
        let [loan] = rig.lend();
        loan.give_back(Return::Released(release));
    };
    // A sweep may come between the first loan and the locking, so there are several tries.
    (0..5).any(|_| {
        borrow(first);
        rig.until(|turn| turn.state.slots[Resetting] == 0);
        thread::scope(|scope| {
            let _lock = rig.0.state.lock();
            let (done, finished) = mpsc::channel();
            scope.spawn(move || {
                (0..1000).for_each(|_| borrow(Release::Reuse));
                done.send(())
            });
            finished.recv_timeout(Duration::from_secs(2)).is_ok()
        })
    })
}

#[test]
fn a_reused_connection_needs_no_lock() {
    assert!(circulates_without_the_lock(Release::Reuse));
}

#[test]
fn a_connection_that_a_worker_has_reset_is_claimed_from_the_idle_queue() {
    assert!(circulates_without_the_lock(Release::Reset));
}

#[test]
fn the_gate_admits_whom_it_says_whatever_the_lowest_bit_of_its_time() {
    let queue = IdleQueue::<()>::new(1);
    for nanos in [2, 3].map(Duration::from_nanos) {
        let (past, future) = (Time::ZERO + nanos, Time::ZERO + 1000 * HOUR + nanos);
        while sync::now() <= past {}
        for (gate, newcomers, returns) in [
            (Gate::Open, true, true),
            (Gate::Ajar(future), true, false),
            (Gate::Ajar(past), false, false),
            (Gate::Watched(future), true, true),
            (Gate::Watched(past), false, true),
            (Gate::Shut, false, false),
        ] {
            queue.set_gate(gate);
            let admitted = (queue.admits_newcomer(), queue.admits_return());
            assert_eq!(admitted, (newcomers, returns));
        }
    }
}

#[test]
fn the_sizer_sees_queued_and_reserved_connections_as_idle() {
    let rig = Rig::new(4);
    let [_lent, queued, reserved, resetting] = rig.lend();
    let load = rig.0.turn(|turn| {
        turn.enqueue(queued, IdleQueue::send);
        turn.shelve(reserved);
        take_back(turn, resetting, Release::Reset);
        turn.load()
    });
    assert_eq!((load.lent, load.idle, load.resetting), (1, 2, 1));
}

#[test]
fn the_wait_of_a_caller_who_leaves_the_queue_empty_still_counts_as_pressure() {
    let rig = Rig::new(1);
    let [loan] = rig.lend();
    let pressure = rig.0.turn(|turn| {
        turn.state.sizer = Sizer::new(shape(1).sizing(), turn.now);
        queue_a_caller(turn);
        turn.now = turn.now + Duration::from_millis(20);
        turn.hand_over(loan);
        turn.state.sizer.pressure()
    });
    assert_eq!(pressure, 0.2);
}

#[test]
fn a_caller_who_is_served_at_its_deadline_starts_no_connect() {
    let rig = Rig::new(2);
    let [loan] = rig.lend();
    let opening = rig.0.turn(|turn| {
        let ticket = queue_a_caller(turn);
        turn.hand_over(loan);
        turn.on_timeout(ticket);
        turn.state.slots[Opening]
    });
    assert_eq!(opening, 0);
}

#[test]
fn at_the_ceiling_a_caller_gets_neither_an_idle_connection_nor_a_connect() {
    for idle in [0, 1] {
        let rig = Rig::new(3);
        let _lent = rig.lend::<2>();
        let spare = (0..idle).map(|_| rig.lend()).next();
        rig.0.turn(|turn| {
            congest(turn);
            if let Some([loan]) = spare {
                take_back(turn, loan, Release::Reuse);
            }
            let ticket = queue_a_caller(turn);
            assert_eq!(turn.report(Duration::ZERO).cause(), Cause::Throttled);
            turn.on_timeout(ticket);
            let slots = &turn.state.slots;
            assert_eq!((slots[Reserved], slots.held()), (idle, 2 + idle));
        });
    }
}

#[test]
fn the_timer_tells_the_guard_of_each_long_holder() {
    let rig = Rig::new(6);
    let _long = rig.lend::<1>();
    rig.0.turn(congest);
    let ceiling = rig.0.status().ceiling;
    rig.until(|turn| {
        turn.wake_by(turn.now);
        turn.state.sizer.lendable() == ceiling + 1
    });
}

#[test]
fn a_shrink_keeps_the_connections_that_are_resetting_or_opening_as_extra() {
    let idle = Load {
        idle: 5,
        ..Load::default()
    };
    let phases = [&[Circulating; 5][..], &[Resetting; 2], &[Opening; 3]].concat();
    let drain = Rig::new(10).0.turn(|turn| {
        turn.state.sizer.on_tick(turn.now + 10 * HOUR, &idle, 0);
        pretending(turn, &phases, |turn| {
            turn.follow_sizer();
            turn.state.slots.drain()
        })
    });
    assert_eq!(drain, 1);
}

#[test]
fn an_error_blames_what_holds_the_slots_that_are_not_lent() {
    let rig = Rig::new(4);
    for (phases, cause) in [
        (&[Circulating; 4][..], Cause::AllLent),
        (&[Circulating], Cause::Growing),
        (&[Circulating, Checking], Cause::Checking),
        (&[Circulating, Resetting], Cause::Checking),
        (&[Circulating, Closing], Cause::Checking),
        (&[Circulating, Overdue, Overdue], Cause::Growing),
        (&[Circulating, Overdue, Overdue, Overdue], Cause::Stuck),
    ] {
        let blame = |turn: &mut Turn<'_, Fake>| turn.report(Duration::ZERO).cause();
        let blamed = rig.0.turn(|turn| pretending(turn, phases, blame));
        assert_eq!(blamed, cause, "{phases:?}");
    }
}

#[test]
fn withdrawing_connects_leaves_other_calls_queued() {
    let mut calls = Calls::<Fake>::new();
    for task in [Task::Connect, Task::Close(()), Task::Connect] {
        calls.push(task);
    }
    assert_eq!([(); 2].map(|()| calls.withdraw_connects()), [2, 0]);
}
