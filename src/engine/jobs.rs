//! What the engine gives to workers: the manager's calls, events, and values to drop.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::{Engine, Handle, Threads, catch};
use crate::core::{Outcome, Slot, Task};
use crate::error::{Fault, InternalError};
use crate::insight::Event;
use crate::manager::{Failure, Manager};
use crate::runtime::Job;

/// A destructor may block, so it runs where a worker counts as busy.
pub(super) fn dropping(value: impl Send + 'static) -> Job {
    Box::new(move || {
        drop(value);
        Box::new(|| ())
    })
}

impl<M: Manager> Engine<M> {
    pub(super) fn calling(self: &Arc<Self>, slot: Slot, task: Task<Threads<M>>) -> Job {
        let handle = Handle::new(self);
        Box::new(move || {
            let outcome = handle.engine().call(task);
            Box::new(move || (handle.engine()).step(|core, now| core.finish(now, slot, outcome)))
        })
    }

    pub(super) fn delivering(self: &Arc<Self>, events: Vec<Event>) -> Job {
        let handle = Handle::new(self);
        Box::new(move || {
            let engine = handle.engine();
            engine.observers.deliver(&engine.config.name, &events);
            catch(|| drop(events));
            Box::new(move || (handle.engine()).locked(|state, _| state.outbox.end_delivery()))
        })
    }

    fn call(self: &Arc<Self>, task: Task<Threads<M>>) -> Outcome<Threads<M>> {
        let (manager, timeout) = (&self.manager, self.config.check_timeout);
        let (result, entry) = match task {
            Task::Connect => return self.connect(),
            Task::Close(conn) => {
                // A panic drops the connection as it unwinds, which closes it as well as can be.
                catch(|| manager.close(conn, timeout));
                return Outcome::Closed;
            }
            // Skipped, since a short program drops its pool right after a loan and would wait for
            // it.
            Task::Check(entry) | Task::Reset(entry) if self.closed.load() => (Ok(()), entry),
            Task::Check(mut entry) => (guarded(|| manager.check(&mut entry.conn, timeout)), entry),
            Task::Reset(mut entry) => (guarded(|| manager.reset(&mut entry.conn, timeout)), entry),
        };
        let Err(fault) = result else {
            return Outcome::Pinged(entry);
        };
        let isolated =
            (fault.driver_error()).and_then(|error| catch(|| manager.is_isolated(error)));
        Outcome::PingFailed {
            entry,
            error: fault.into_shared(),
            isolated: isolated == Some(true),
        }
    }

    fn connect(self: &Arc<Self>) -> Outcome<Threads<M>> {
        let manager = &self.manager;
        match guarded(|| manager.connect(self.config.connect_timeout)) {
            Ok(conn) => Outcome::Connected(conn, Handle::new(self)),
            Err(fault) => {
                let kind =
                    (fault.driver_error()).and_then(|error| catch(|| manager.classify(error)));
                Outcome::ConnectFailed(fault, kind.unwrap_or(Failure::Transient))
            }
        }
    }
}

fn guarded<T, E>(call: impl FnOnce() -> Result<T, E>) -> Result<T, Fault<E>> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.map_err(|error| Fault::Driver(Arc::new(error))),
        Err(payload) => Err(Fault::Internal(InternalError::from_panic(&*payload))),
    }
}
