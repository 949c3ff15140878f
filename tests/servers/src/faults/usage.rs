//! What a process holds.

use std::fs;

use crate::Process;

/// The resources of a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// Its threads.
    pub threads: usize,
    /// Its open descriptors.
    pub descriptors: usize,
    /// Its resident heap and stacks, in KiB.
    pub memory_kib: usize,
}

impl Usage {
    pub(super) fn max_of_each(self, other: Self) -> Self {
        Self {
            threads: self.threads.max(other.threads),
            descriptors: self.descriptors.max(other.descriptors),
            memory_kib: self.memory_kib.max(other.memory_kib),
        }
    }

    pub(super) fn of(process: Process) -> Self {
        let status = process.read("status");
        let field = |name| {
            let (_, rest) = status.split_once(name).expect("the client is running");
            rest.split_whitespace().next().unwrap().parse().unwrap()
        };
        let descriptors = fs::read_dir(format!("/proc/{}/fd", process.id())).unwrap();
        Self {
            threads: field("Threads:"),
            descriptors: descriptors.count(),
            memory_kib: field("RssAnon:"),
        }
    }
}
