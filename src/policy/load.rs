//! What the sizer sees of its pool.

use std::time::Duration;

/// The pool at one instant. Connections that are due to drain are left out.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    pub(crate) lent: usize,
    /// Includes those in a ping before a loan, or a keepalive.
    pub(crate) idle: usize,
    /// Out for the ping that follows a release.
    pub(crate) resetting: usize,
    pub(crate) opening: usize,
    pub(crate) waiting: usize,
    pub(crate) oldest_wait: Duration,
}

impl Load {
    /// What the target counts. Waits behind release pings are too short to raise pressure, so
    /// counting those connections too would stall growth early.
    pub(super) fn size(&self) -> usize {
        self.lent + self.idle
    }

    pub(super) fn busy(&self) -> usize {
        self.lent + self.resetting
    }

    pub(super) fn open(&self) -> usize {
        self.size() + self.resetting
    }
}
