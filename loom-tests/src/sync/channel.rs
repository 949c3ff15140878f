//! A bounded channel that promises only that a message's send happens before its receipt.
//!
//! Without a fence on each side, a receiver can find it empty after a send. Crossbeam's is stronger
//! today, but does not say so.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{AtomicU64, Ordering, Unseen};

/// So small that a model can overflow it.
const MOST: usize = 1;

pub(crate) type Sender<T> = Arc<Channel<T>>;
pub(crate) type Receiver<T> = Arc<Channel<T>>;

pub(crate) struct Channel<T> {
    capacity: usize,
    /// Each message has its number in the order of sending.
    messages: Unseen<VecDeque<(u64, T)>>,
    sent: AtomicU64,
}

pub(crate) struct Full<T>(T);

impl<T> Full<T> {
    pub(crate) fn into_inner(self) -> T {
        self.0
    }
}

pub(crate) fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    let channel = Arc::new(Channel {
        capacity: capacity.min(MOST),
        messages: Unseen::default(),
        sent: AtomicU64::new(0),
    });
    (Arc::clone(&channel), channel)
}

impl<T> Channel<T> {
    pub(crate) fn try_send(&self, message: T) -> Result<(), Full<T>> {
        let number = self.sent.fetch_add(1, Ordering::Release);
        if self.len() == self.capacity {
            return Err(Full(message));
        }
        self.messages.with(|all| all.push_back((number, message)));
        Ok(())
    }

    pub(crate) fn try_recv(&self) -> Result<T, ()> {
        let seen = self.sent.load(Ordering::Acquire);
        let next = (self.messages).with(|all| all.pop_front_if(|(number, _)| *number < seen));
        next.map(|(_, message)| message).ok_or(())
    }

    /// A gauge: it orders nothing.
    pub(crate) fn len(&self) -> usize {
        self.messages.with(|all| all.len())
    }
}
