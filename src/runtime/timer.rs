//! One thread that sleeps until the earliest alarm of any pool.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::policy::Time;
use crate::sync::{self, Mutex, MutexGuard, Parker};

pub(crate) trait Alarm: Send + Sync {
    /// Runs on the timer's thread, so it must not block.
    fn ring(self: Arc<Self>);
}

pub(crate) struct Timer {
    schedule: Mutex<Schedule>,
    linger: Duration,
}

/// Alarms are known by their address, which a `Weak` keeps from being reused.
#[derive(Default)]
struct Schedule {
    by_time: BTreeMap<(Time, usize), Weak<dyn Alarm>>,
    by_address: HashMap<usize, Time>,
    running: bool,
    /// The timer's thread, once it has looked at the schedule.
    sleeper: Option<Parker>,
}

/// Has the timer's thread look at the schedule again.
fn wake(mut schedule: MutexGuard<'_, Schedule>) {
    let sleeper = schedule.sleeper.take();
    drop(schedule);
    sleeper.inspect(Parker::unpark);
}

impl Schedule {
    fn remove(&mut self, address: usize) -> Option<(Time, Weak<dyn Alarm>)> {
        let time = self.by_address.remove(&address)?;
        Some((time, self.by_time.remove(&(time, address))?))
    }

    fn first(&self) -> Option<(Time, usize)> {
        self.by_time.keys().next().copied()
    }
}

impl Timer {
    pub(crate) fn new(linger: Duration) -> Arc<Self> {
        Arc::new(Self {
            schedule: Mutex::new(Schedule::default()),
            linger,
        })
    }

    pub(crate) fn set(self: &Arc<Self>, alarm: Weak<dyn Alarm>, time: Time) -> io::Result<()> {
        let address = alarm.as_ptr().addr();
        let mut schedule = self.schedule.lock();
        // A pool sets its alarm after unlocking, so its requests can arrive in any order.
        let time = schedule.remove(address).map_or(time, |old| old.0.min(time));
        schedule.by_address.insert(address, time);
        schedule.by_time.insert((time, address), alarm);
        if !schedule.running {
            let timer = Arc::clone(self);
            sync::spawn("ebbpool-timer", move || timer.run())?;
            schedule.running = true;
        } else if schedule.first() == Some((time, address)) {
            wake(schedule);
        }
        Ok(())
    }

    pub(crate) fn cancel(&self, alarm: &Weak<dyn Alarm>) {
        let mut schedule = self.schedule.lock();
        let cancelled = schedule.remove(alarm.as_ptr().addr());
        if cancelled.is_some() && schedule.first().is_none() {
            wake(schedule);
        }
    }

    fn run(&self) {
        let parker = Parker::new();
        while let Some(alarm) = self.next_due(&parker) {
            // One pool's fault must not stop the clock for the others.
            let _ = catch_unwind(AssertUnwindSafe(|| alarm.upgrade().map(Alarm::ring)));
        }
    }

    /// Sleeps until an alarm is due. `None` ends the thread.
    fn next_due(&self, parker: &Parker) -> Option<Weak<dyn Alarm>> {
        let mut schedule = self.schedule.lock();
        loop {
            let first = schedule.first();
            let time = first.map_or_else(|| sync::now() + self.linger, |(time, _)| time);
            schedule.sleeper = Some(parker.clone());
            drop(schedule);
            let time_left = parker.park_until(time);
            schedule = self.schedule.lock();
            if time_left || schedule.first() != first {
                continue;
            }
            let due = first.and_then(|(_, address)| schedule.remove(address));
            schedule.running = due.is_some();
            return due.map(|(_, alarm)| alarm);
        }
    }
}
