//! Where one caller sleeps. Its answer is posted here, so it wakes without the pool's lock.

use std::mem;

use crate::cancel::Interrupt;
use crate::policy::Time;
use crate::sync::{self, Condvar, Mutex};

pub(crate) struct Mailbox<T> {
    contents: Mutex<Contents<T>>,
    changed: Condvar,
}

struct Contents<T> {
    answer: Option<T>,
    woken: bool,
}

impl<T> Mailbox<T> {
    pub(super) fn new() -> Self {
        Self {
            contents: Mutex::new(Contents {
                answer: None,
                woken: false,
            }),
            changed: Condvar::new(),
        }
    }

    /// Ends the caller's current sleep, or else its next.
    pub(super) fn wake(&self, answer: Option<T>) {
        let mut contents = self.contents.lock();
        contents.woken = true;
        if answer.is_some() {
            contents.answer = answer;
        }
        drop(contents);
        self.changed.notify_one();
    }

    /// Sleeps until woken, or until `deadline`.
    pub(super) fn wait(&self, deadline: Time) -> Option<T> {
        let mut contents = self.contents.lock();
        while !mem::take(&mut contents.woken) && sync::wait(&self.changed, &mut contents, deadline)
        {
        }
        contents.answer.take()
    }
}

impl<T: Send> Interrupt for Mailbox<T> {
    fn interrupt(&self) {
        self.wake(None);
    }
}
