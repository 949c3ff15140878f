//! Tests of what belongs to a whole process: its heap, its logger and its threads.

mod logging;
mod memory;
#[cfg(target_os = "linux")]
mod threads;

use std::process::Command;
use std::{env, thread};

/// Runs this test again as the only one in a new process, and `body` there.
fn in_own_process(body: impl FnOnce()) {
    const MARK: &str = "EBBPOOL_TEST_IN_OWN_PROCESS";
    if env::var_os(MARK).is_some() {
        return body();
    }
    // The harness names each test's thread after it.
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
        .env(MARK, "1")
        .output()
        .unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    eprint!("{err}");
    assert!(
        output.status.success() && out.contains(" 1 passed"),
        "{out}"
    );
}
