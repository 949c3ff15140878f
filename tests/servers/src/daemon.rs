//! What all servers have in common: a folder, a port, certificates, a log and a process.

use std::fmt::Display;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::Mutex;
use std::{fs, thread};

use nix::sys::signal::Signal;

use crate::folder::Folder;
use crate::{Certificates, Port, Process, eventually};

/// Runs a server until standard input closes, which the kernel sees to even if the test is
/// killed. The server is held still while its children are listed, so that it forks no more. It
/// then gets the signal in `$0`.
const SUPERVISOR: &str = r#"
"$@" >>log 2>&1 &
echo $!
read -r _
kill -STOP $! && kill -KILL $(cat /proc/$!/task/$!/children)
kill -"$0" $! && kill -CONT $!
wait
"#;

/// How to run one kind of server, from its folder.
#[derive(Debug)]
pub(crate) struct Launch {
    pub(crate) program: PathBuf,
    pub(crate) arguments: &'static [&'static str],
    /// Ends it at once, and leaves nothing outside its folder.
    pub(crate) kill_with: Signal,
}

#[derive(Debug)]
pub struct Daemon {
    // Declared first, because the folder waits for it when dropped.
    running: Mutex<Option<Running>>,
    launch: Launch,
    port: Port,
    pub(crate) folder: Folder,
    pub(crate) certificates: Certificates,
}

#[derive(Debug)]
struct Running {
    supervisor: Child,
    server: Process,
}

impl Daemon {
    /// Prepares a folder with `cert.pem`, `key.pem` and `ca.pem`, and starts nothing.
    pub(crate) fn new(launch: Launch) -> Self {
        let folder = Folder::new();
        let certificates = Certificates::new();
        folder.write("ca.pem", certificates.ca_pem());
        folder.write("cert.pem", certificates.server_pem());
        folder.write("key.pem", certificates.server_key_pem());
        folder.write("log", "");
        Self {
            running: Mutex::new(None),
            launch,
            port: Port::reserve(),
            folder,
            certificates,
        }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub(crate) fn log(&self) -> String {
        let log = fs::read(self.folder.path().join("log")).unwrap_or_default();
        String::from_utf8_lossy(&log).into_owned()
    }

    /// The main process, unless the server is stopped.
    pub(crate) fn process(&self) -> Option<Process> {
        let running = self.running.lock().unwrap();
        running.as_ref().map(|running| running.server)
    }

    pub(crate) fn start(&self, mut is_ready: impl FnMut() -> bool) {
        assert!(self.process().is_none(), "the server is already running");
        let mut supervisor = (self.folder.command("sh"))
            .args([
                "-c",
                SUPERVISOR,
                &(self.launch.kill_with as i32).to_string(),
            ])
            .arg(&self.launch.program)
            .args(self.launch.arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(self.folder.lease())
            .process_group(0)
            .spawn()
            .unwrap();
        let mut output = BufReader::new(supervisor.stdout.take().unwrap()).lines();
        let server = Process::new(output.next().unwrap().unwrap().parse().unwrap());
        *self.running.lock().unwrap() = Some(Running { supervisor, server });
        eventually("the server starts", || {
            assert!(server.is_alive(), "the server exited:\n{}", self.log());
            is_ready()
        });
    }

    /// Lets the server shut down in its own way.
    pub(crate) fn stop(&self, signal: Signal) {
        let server = self.process().expect("the server is already stopped");
        for child in server.children() {
            child.signal(Signal::SIGCONT);
        }
        server.signal(signal);
        server.signal(Signal::SIGCONT);
        eventually("the server stops", || !server.is_alive());
        self.kill();
    }

    /// Ends the server and its children with no goodbye.
    pub(crate) fn kill(&self) {
        drop(self.running.lock().unwrap().take());
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if thread::panicking() {
            show_end_of_log(self.launch.program.display(), &self.log());
        }
    }
}

pub(crate) fn show_end_of_log(whose: impl Display, log: &str) {
    let lines: Vec<_> = log.lines().collect();
    let end = lines[lines.len().saturating_sub(20)..].join("\n");
    eprintln!("The log of {whose} ends:\n{end}");
}

impl Drop for Running {
    fn drop(&mut self) {
        // This closes the supervisor's input first.
        let _ = self.supervisor.wait();
    }
}
