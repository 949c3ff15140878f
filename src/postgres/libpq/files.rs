//! Finding and reading the user's files.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::postgres::conninfo::{Params, ParseError};

/// The folder in which libpq looks for files that nothing names.
pub(super) struct Home(pub(super) Option<PathBuf>);

impl Home {
    pub(super) fn find() -> Self {
        #[allow(deprecated, reason = "Rust 1.87 lifts the deprecation")]
        Self(if cfg!(windows) {
            env::var_os("APPDATA").map(|folder| Path::new(&folder).join("postgresql"))
        } else {
            env::home_dir()
        })
    }

    /// The file that `key` names, or else the one at `default` in this folder.
    pub(super) fn file(
        &self,
        params: &Params,
        key: &str,
        default: &str,
    ) -> Result<Option<File>, ParseError> {
        match params.text(key) {
            Some(text) if is_contents(key, text) => {
                params.invalid(key, "must be a file's name, and not its contents")
            }
            Some(path) => Ok(Some(File::required(path))),
            None => Ok(self.optional(default)),
        }
    }

    pub(super) fn optional(&self, name: &str) -> Option<File> {
        let name = match name {
            ".pgpass" if cfg!(windows) => "pgpass.conf",
            _ if cfg!(windows) => name.trim_start_matches(".postgresql/"),
            _ => name,
        };
        Some(File::optional(self.0.as_ref()?.join(name)))
    }
}

/// Whether a secret was given in place of its file's name, which an error would quote.
fn is_contents(key: &str, text: &str) -> bool {
    // The start of a PEM file: plain, and in Base64 as secret stores keep it.
    const PEM: [&str; 2] = ["-----BEGIN", "LS0tLS1CRUdJT"];
    let is_password_line = key == "passfile" && text.matches(':').count() >= 4;
    is_password_line || PEM.iter().any(|start| text.contains(start))
}

#[derive(Clone, Debug)]
pub(super) struct File {
    pub(super) path: PathBuf,
    pub(super) is_required: bool,
}

impl File {
    pub(super) fn required(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            is_required: true,
        }
    }

    pub(super) fn optional(path: PathBuf) -> Self {
        Self {
            path,
            is_required: false,
        }
    }

    /// The contents, or `None` for an optional file that is not there.
    pub(super) fn read(&self) -> Result<Option<Vec<u8>>, ParseError> {
        match fs::read(&self.path) {
            Ok(bytes) => {
                let unmarked = bytes.strip_prefix("\u{feff}".as_bytes());
                Ok(Some(unmarked.unwrap_or(&bytes).to_vec()))
            }
            Err(error) if !self.is_required && self.is_absent(&error) => Ok(None),
            Err(error) => Err(self.error(error)),
        }
    }

    /// A service that has dropped its privileges often keeps a `HOME` that it cannot read.
    fn is_absent(&self, error: &io::Error) -> bool {
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => true,
            ErrorKind::PermissionDenied => fs::metadata(&self.path).is_err(),
            _ => false,
        }
    }

    /// Refuses a file of secrets that others can open. If root owns it, the group may be given the
    /// rights in `root_may_grant`.
    pub(super) fn check_private(&self, root_may_grant: u32) -> Result<(), ParseError> {
        #[cfg(unix)]
        if let Ok(metadata) = fs::metadata(&self.path) {
            use std::os::unix::fs::MetadataExt;

            let granted = if metadata.uid() == 0 {
                root_may_grant
            } else {
                0
            };
            if metadata.is_file() && metadata.mode() & 0o077 & !granted != 0 {
                return Err(self.error("other users have access to it; run `chmod 600` on it"));
            }
        }
        #[cfg(not(unix))]
        let _ = root_may_grant;
        Ok(())
    }

    pub(super) fn error(&self, why: impl Display) -> ParseError {
        ParseError(format!("cannot use {:?}: {why}", self.path))
    }
}
