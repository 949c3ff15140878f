//! The root package's examples, as programs to test.

use std::env;
use std::path::Path;
use std::process::Command;

use crate::process::run;

/// Builds an example of the root package, with all features, and returns a command that runs it.
pub fn example(name: &str) -> Command {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../Cargo.toml");
    let mut cargo = Command::new(env!("CARGO"));
    // Build scripts watch some of the variables that cargo sets for a test, and would run again.
    for (variable, _) in env::vars_os() {
        let text = variable.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&variable);
        }
    }
    // With the whole workspace selected, the build of its tests has already done the work.
    let messages = run(cargo
        .args(["build", "--workspace", "--all-features", "--example", name])
        .args([
            "--message-format=json-render-diagnostics",
            "--manifest-path",
        ])
        .arg(manifest));
    let (_, rest) = messages.rsplit_once(r#""executable":""#).unwrap();
    Command::new(rest.split_once('"').unwrap().0)
}
