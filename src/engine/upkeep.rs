//! What the pool does on time alone.

use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::entry::Seat;
use super::turn::Turn;
use crate::insight::Holder;
use crate::manager::Manager;
use crate::policy::Time;
use crate::runtime::Alarm;
use crate::sync;

impl<M: Manager> Alarm for Engine<M> {
    fn ring(self: Arc<Self>) {
        self.last_turn(|turn| turn.on_alarm());
    }
}

impl<M: Manager> Turn<'_, M> {
    /// Each step, and settling after them, asks again for the next alarm that it needs.
    fn on_alarm(&mut self) {
        self.state.alarm = Time::NEVER;
        self.watch_calls();
        if self.now >= self.state.next_sweep {
            self.sweep();
        }
        self.tend_reserve();
        let long_held = self.watch_holders();
        let load = self.load();
        self.state.sizer.on_tick(self.now, &load, long_held);
    }

    /// Takes idle connections out of circulation. Only those that are needed come back, so the
    /// pool learns its true peak without counting on the lock-free path.
    ///
    /// If there were none, the gate stays shut and the next checkout or return restarts the sweeps.
    fn sweep(&mut self) {
        self.state.next_sweep = match self.recall() {
            0 => Time::NEVER,
            _ => self.now + self.engine.sweep_period,
        };
    }

    /// Retires idle connections whose life has ended, and pings those due for a keepalive.
    fn tend_reserve(&mut self) {
        for _ in 0..self.state.reserve.len() {
            let entry = self.state.reserve.pop_front().expect("counted above");
            let due = entry.upkeep_at();
            if self.now < due {
                self.wake_by(due);
                self.state.reserve.push_back(entry);
            } else {
                self.check(entry);
            }
        }
    }

    /// Reports holds past the `long_hold` setting. Returns how many the sizer takes for long.
    fn watch_holders(&mut self) -> usize {
        let (rough, unusual) = (sync::rough_now(), self.state.sizer.long_hold());
        let (mut long_held, mut to_report, mut next) = (0, Vec::new(), Time::NEVER);
        for seat in self.state.seats.values() {
            let Some(holder) = seat.holder(rough) else {
                continue;
            };
            long_held += usize::from(holder.held > unusual);
            let threshold = self.engine.config.long_hold;
            match threshold.map(|threshold| threshold.saturating_sub(holder.held)) {
                Some(Duration::ZERO) => to_report.push((Arc::clone(seat), holder)),
                // The rough clock may not have moved by then, so do not come back too soon.
                Some(left) => next = next.min(self.now + left.max(Duration::from_millis(2))),
                None => {}
            }
        }
        self.wake_by(next);
        for (seat, holder) in to_report {
            self.report_long_hold(&seat, holder);
        }
        long_held
    }

    /// Reports each loan once.
    pub(super) fn report_long_hold(&mut self, seat: &Seat<M>, holder: Holder) {
        let loan = seat.loans.load();
        if seat.reported.load() != loan {
            seat.reported.store(loan);
            self.emit(move |observer, pool| observer.on_long_hold(pool, &holder));
        }
    }
}
