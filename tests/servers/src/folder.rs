//! A server's folder, and the account that owns it.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, PipeWriter};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use nix::unistd::{Uid, User};

/// Who runs the servers. Most refuse to run as root.
pub(crate) static OWNER: LazyLock<User> = LazyLock::new(|| {
    let me = Uid::effective();
    let user = if me.is_root() {
        User::from_name("nobody")
    } else {
        User::from_uid(me)
    };
    user.unwrap()
        .expect("the servers need an account that is in the user database")
});

/// A private folder. A janitor process removes it once every lease on it is closed, which the
/// kernel sees to even if this process is killed.
#[derive(Debug)]
pub(crate) struct Folder {
    path: PathBuf,
    lease: Option<PipeWriter>,
    janitor: Child,
}

impl Folder {
    pub(crate) fn new() -> Self {
        // Not `TMPDIR`: it may be closed to the owner, or too long for a socket's name.
        let path = tempfile::Builder::new()
            .prefix("ebbpool-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in("/tmp")
            .unwrap()
            .keep();
        hand_over(&path);
        let (leases, lease) = io::pipe().unwrap();
        let janitor = Command::new("sh")
            .args(["-c", r#"cat; rm -rf "$0""#])
            .arg(&path)
            .stdin(leases)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap();
        Self {
            path,
            lease: Some(lease),
            janitor,
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Keeps the folder until it is closed.
    pub(crate) fn lease(&self) -> PipeWriter {
        self.lease.as_ref().unwrap().try_clone().unwrap()
    }

    /// Replaces a file in one step, since a server may be reading it.
    pub(crate) fn write(&self, name: &str, contents: &str) {
        let draft = tempfile::NamedTempFile::new_in(&self.path).unwrap();
        fs::write(&draft, contents).unwrap();
        hand_over(draft.path());
        draft.persist(self.path.join(name)).unwrap();
    }

    /// A command that runs here as the owner, untouched by the caller's `PGPORT` and the like.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.path).env_clear();
        command.env("PATH", "/usr/bin:/bin");
        if Uid::effective().is_root() {
            command.uid(OWNER.uid.as_raw()).gid(OWNER.gid.as_raw());
        }
        command
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        self.lease = None;
        let _ = self.janitor.wait();
    }
}

fn hand_over(path: &Path) {
    chown(path, Some(OWNER.uid.as_raw()), None).unwrap();
}
