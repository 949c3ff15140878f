//! Finding programs, running them, and signalling a server's processes.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::eventually;

/// Looks on `PATH`, and where Debian puts servers.
pub(crate) fn find_program(name: &str, package: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let postgres_versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
    env::split_paths(&path)
        .chain(["/usr/sbin".into()])
        .chain(postgres_versions.map(|version| version.unwrap().path().join("bin")))
        .map(|folder| folder.join(name))
        .find(|program| program.is_file())
        .unwrap_or_else(|| {
            panic!("`{name}` is missing: run `.ci/test`, or `apt-get install {package}`")
        })
}

/// Runs a command that must succeed, and returns what it printed.
pub(crate) fn run(command: &mut Command) -> String {
    let output = command.output();
    let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {complaint}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub(crate) fn terminate_all(backends: &[Process]) {
    backends.iter().for_each(|backend| backend.terminate());
    eventually("the backends exit", || {
        !backends.iter().any(|backend| backend.is_alive())
    });
}

/// One process of a throw-away server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(Pid);

impl Process {
    /// Takes an id that the server gave, as from `pg_backend_pid()`.
    pub fn new(id: i32) -> Self {
        assert!(id > 1, "{id} is not the id of a server's process");
        Self(Pid::from_raw(id))
    }

    /// The process id.
    pub fn id(self) -> i32 {
        self.0.as_raw()
    }

    /// Stops it until the guard is dropped. Its sockets stay open, and the kernel still
    /// acknowledges what is sent to them.
    pub fn freeze(self) -> Frozen {
        self.signal(Signal::SIGSTOP);
        Frozen(self)
    }

    /// Asks it to end. A backend then says goodbye to its client.
    pub fn terminate(self) {
        self.signal(Signal::SIGTERM);
    }

    /// Whether it has yet to exit.
    pub fn is_alive(self) -> bool {
        let status = self.read("status");
        !status.is_empty() && !status.contains("State:\tZ")
    }

    pub(crate) fn signal(self, signal: Signal) {
        // A backend may have exited since it was listed.
        let _ = kill(self.0, signal);
    }

    pub(crate) fn children(self) -> Vec<Self> {
        self.read(&format!("task/{}/children", self.0))
            .split_whitespace()
            .map(|id| Self::new(id.parse().unwrap()))
            .collect()
    }

    /// A file under `/proc`, or nothing if the process is gone.
    pub(crate) fn read(self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.0)).unwrap_or_default()
    }
}

/// Lets a frozen process go on when dropped.
#[derive(Debug)]
#[must_use = "the process thaws when this is dropped"]
pub struct Frozen(Process);

impl Drop for Frozen {
    fn drop(&mut self) {
        self.0.signal(Signal::SIGCONT);
    }
}
