//! Clearing a session between borrowers.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use postgres::error::SqlState;
use postgres::fallible_iterator::FallibleIterator;
use postgres::{Client, Error, SimpleQueryMessage};

/// How much of a session is cleared between borrowers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reset {
    /// Clears the transaction, role, settings, temporary tables, advisory locks, cursors, sequence
    /// values, `LISTEN`s, notifications, query plans and statements made by `PREPARE`.
    #[default]
    Full,
    /// Rolls back an open transaction. Everything else reaches the next borrower.
    ///
    /// With no set-up SQL, nothing is sent after a borrower who only read and wrote rows through
    /// [`cached`](super::Connection::cached), and so cannot have begun a transaction.
    Rollback,
    /// Sends nothing. Even an open transaction reaches the next borrower, who may commit it.
    None,
}

/// A bare `ROLLBACK` would log a warning on every idle session.
const ROLLBACK: &str = "BEGIN;ROLLBACK";

/// `DISCARD ALL` without its `DEALLOCATE ALL`, which would break the driver. Behind a pooler,
/// `RESET ALL` also undoes the encoding that the driver asked for. A plan must go too: it holds
/// the tables that its borrower's names meant, and skips the checks that its borrower passed.
const CLEAR: &str = "RESET ALL;SET client_encoding='UTF8';SET SESSION AUTHORIZATION DEFAULT;\
    RESET ROLE;CLOSE ALL;UNLISTEN *;DISCARD TEMP;DISCARD SEQUENCES;DISCARD PLANS";

const UNLOCK: &str = "pg_catalog.pg_advisory_unlock_all()";

/// A statement prepared in each session. It releases advisory locks and lists what `PREPARE` has
/// made. Its absence betrays a `DEALLOCATE ALL` or `DISCARD ALL`.
const SWEEP: &str = "ebbpool_reset";

/// Commits what came before, and is silent inside a message of several statements.
const COMMIT: &str = "BEGIN;COMMIT";

/// The messages that start and reset the sessions of one manager.
pub(super) struct Script {
    level: Reset,
    /// The user's SQL, ended so that more can follow, or empty.
    setup: String,
    /// The reset of a session that is ours alone.
    private: String,
    /// The reset behind a transaction pooler, where the sweep may be in another session.
    shared: String,
    is_shared: AtomicBool,
    setup_goes_apart: bool,
}

impl Script {
    pub(super) fn new(level: Reset, setup: &[String]) -> Self {
        // The line break ends a trailing comment, and the commit a forgotten transaction.
        let setup: String = setup
            .iter()
            .flat_map(|sql| [sql, "\n;", COMMIT, ";"])
            .collect();
        // A whole message is read under the last borrower's encoding and string syntax, and runs
        // before the statements that the sweep lists can be dropped.
        let setup_goes_apart = level == Reset::Full
            && (!setup.is_ascii()
                || setup.contains('\\')
                || setup.to_ascii_lowercase().contains("prepare"));
        let inline = if setup_goes_apart { "" } else { &setup };
        let message = |unlock: String| match level {
            Reset::Full if inline.is_empty() => format!("{ROLLBACK};{CLEAR};{unlock}"),
            // The set-up must not run in a transaction that began under a borrower's defaults.
            Reset::Full => format!("{ROLLBACK};{CLEAR};{unlock};{COMMIT};{inline}"),
            Reset::Rollback | Reset::None => format!("{ROLLBACK};{inline}"),
        };
        Self {
            level,
            private: message(format!("EXECUTE {SWEEP}")),
            shared: message(format!("SELECT NULL,{UNLOCK}")),
            is_shared: AtomicBool::new(false),
            setup_goes_apart,
            setup,
        }
    }

    pub(super) fn level(&self) -> Reset {
        self.level
    }

    /// Whether a reset could change anything.
    pub(super) fn is_needed(&self, is_in_doubt: bool) -> bool {
        match self.level {
            // Any statement can call a function that changes the session.
            Reset::Full => true,
            Reset::Rollback => is_in_doubt || !self.setup.is_empty(),
            Reset::None => false,
        }
    }

    /// Readies a new session for [`reset`](Self::reset).
    pub(super) fn install(&self, client: &mut Client) -> Result<(), Error> {
        if self.level != Reset::Full || self.is_shared.load(Relaxed) {
            return Ok(());
        }
        // The function behind the view `pg_prepared_statements` is cheaper for a new session.
        let prepare = format!(
            "PREPARE {SWEEP} AS SELECT name,{UNLOCK} \
             FROM pg_catalog.pg_prepared_statement() WHERE from_sql"
        );
        match client.batch_execute(&prepare) {
            // Only a pooler gives a new connection a session that has been used.
            Err(error) if error.code() == Some(&SqlState::DUPLICATE_PSTATEMENT) => {
                self.is_shared.store(true, Relaxed);
                Ok(())
            }
            result => result,
        }
    }

    /// Runs the set-up SQL on a new session.
    pub(super) fn set_up(&self, client: &mut Client) -> Result<(), Error> {
        if self.setup.is_empty() {
            return Ok(());
        }
        client.batch_execute(&self.setup)?;
        if self.level == Reset::Rollback {
            // SQL that cannot run over its own effects fails here, in a caller's sight, rather
            // than at every release.
            self.reset(client)?;
        }
        Ok(())
    }

    pub(super) fn reset(&self, client: &mut Client) -> Result<(), Error> {
        let message = if self.is_shared.load(Relaxed) {
            &self.shared
        } else {
            &self.private
        };
        let replies = match client.simple_query(message) {
            Err(error) if error.code() == Some(&SqlState::IN_FAILED_SQL_TRANSACTION) => {
                client.simple_query(&format!("ROLLBACK;{message}"))
            }
            replies => replies,
        }?;
        if self.level != Reset::Full {
            return Ok(());
        }

        let mut rest: String = left_prepared(&replies)
            .map(|name| format!("DEALLOCATE \"{}\";", name.replace('"', "\"\"")))
            .collect();
        if self.setup_goes_apart {
            rest.push_str(&self.setup);
        }
        if !rest.is_empty() {
            client.batch_execute(&rest)?;
        }

        let mut notifications = client.notifications();
        while !notifications.is_empty() {
            notifications.iter().next()?;
        }
        Ok(())
    }
}

/// The names that the sweep listed. Its rows come first; any later ones are the set-up's.
fn left_prepared(replies: &[SimpleQueryMessage]) -> impl Iterator<Item = &str> {
    replies
        .iter()
        .skip_while(|reply| !matches!(reply, SimpleQueryMessage::Row(_)))
        .map_while(|reply| match reply {
            SimpleQueryMessage::Row(row) => row.get(0),
            _ => None,
        })
        .filter(|name| *name != SWEEP)
}
