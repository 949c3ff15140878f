//! What is cleared between borrowers, and the messages that do it.

use std::sync::Arc;

use hashlink::LruCache;
use parking_lot::Mutex;
use postgres::Error;

use super::session::Session;
use super::sql::may_control_transactions;
use super::wire::{Cleanup, Traces};

/// How much of a session is cleared between borrowers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reset {
    /// Rolls back an open transaction and runs `DISCARD ALL`, which clears the role, settings,
    /// temporary tables, advisory locks, cursors, sequence values, `LISTEN`s, query plans and
    /// prepared statements. No borrower waits for its reply.
    #[default]
    Full,
    /// Rolls back an open transaction. Everything else reaches the next borrower.
    ///
    /// With no transaction open and no set-up SQL, nothing is sent.
    Rollback,
    /// Sends nothing. Even an open transaction reaches the next borrower, who may commit it.
    None,
}

const DISCARD: &[&str] = &["DISCARD ALL"];

/// On older servers `DISCARD ALL` drops the role that the login set. On some it also shares the
/// next statement's transaction, whose error would bring the last borrower's state back.
const DISCARD_ON_OLD_SERVER: &[&str] = &["DISCARD ALL", "BEGIN", "RESET ROLE", "COMMIT"];

/// Behind a pooler even the encoding that the driver asked for was set with `SET`.
const DISCARD_BEHIND_POOLER: &[&str] = &["DISCARD ALL", "SET client_encoding = 'UTF8'"];

/// Lists statements that restore what a pooler has set. The role comes last, since it may lack
/// the right to the others.
const POOLER_SETTINGS: &str = "\
    SELECT pg_catalog.format('SELECT pg_catalog.set_config(%L, %L, false);', name, setting) FROM (
        SELECT 1, name, setting FROM pg_catalog.pg_settings
        WHERE source = 'session' AND name NOT IN
            ('transaction_isolation', 'transaction_read_only', 'transaction_deferrable')
        UNION ALL SELECT 2, 'session_authorization', session_user::text
        UNION ALL SELECT 3, 'role', pg_catalog.current_setting('role')
    ) AS settings (place, name, setting) ORDER BY place";

/// How the sessions of one manager are set up and reset.
pub(super) struct Policy {
    pub(super) level: Reset,
    pub(super) setup: Vec<String>,
    /// What a pooler had set for the first session of each login. A later connect may be given a
    /// server session that still has a borrower's settings.
    pooler_settings: Mutex<LruCache<String, Arc<str>>>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            level: Reset::default(),
            setup: Vec::new(),
            pooler_settings: Mutex::new(LruCache::new(16)),
        }
    }
}

impl Policy {
    /// Runs the set-up SQL on a new session, and returns what is to follow each of its loans.
    /// `login` tells apart the settings that sessions are opened with.
    pub(super) fn set_up(
        &self,
        session: &mut Session,
        login: impl FnOnce() -> String,
    ) -> Result<Cleanup, Error> {
        let (script, fails_closed) = self.script();
        let is_direct = !session.is_behind_pooler();
        let (statements, restore) = match self.level {
            Reset::Full if is_direct => (
                discard(&session.parameter("server_version").unwrap_or_default()),
                "".into(),
            ),
            Reset::Full => (DISCARD_BEHIND_POOLER, self.restore(session, login())?),
            Reset::Rollback | Reset::None => (&[][..], "".into()),
        };
        // SQL that cannot run over its own effects fails here, in a caller's sight, rather than
        // at every release.
        let runs = if self.level == Reset::Rollback { 2 } else { 1 };
        for _ in (0..runs).filter(|_| !script.is_empty()) {
            session.client.batch_execute(&script)?;
        }
        let facts = &mut session.wire.lock().protocol.facts;
        facts.traces = Traces::default();
        Ok(match self.level {
            Reset::None => Cleanup::default(),
            Reset::Full | Reset::Rollback => Cleanup {
                statements,
                script: format!("{restore}{script}"),
                // A pooler may move on to another session at the script's reply.
                fails_closed: fails_closed && is_direct,
                may_default_to_snapshots: facts.may_default_to_snapshots,
            },
        })
    }

    /// The set-up SQL as one message, and whether its failure leaves a transaction aborted.
    fn script(&self) -> (String, bool) {
        // The line break ends a trailing comment.
        let fails_closed = !self.setup.iter().any(|sql| may_control_transactions(sql));
        let wrap = |sql| match fails_closed {
            true => format!("BEGIN;{sql}\n;COMMIT;"),
            // This commits a forgotten transaction, and raises no warning if there is none.
            false => format!("{sql}\n;BEGIN;COMMIT;"),
        };
        (self.setup.iter().map(wrap).collect(), fails_closed)
    }

    fn restore(&self, session: &mut Session, login: String) -> Result<Arc<str>, Error> {
        if let Some(known) = self.pooler_settings.lock().get(&login) {
            return Ok(known.clone());
        }
        let found = session.column(POOLER_SETTINGS)?.concat().into();
        let mut settings = self.pooler_settings.lock();
        let first = settings.get(&login).cloned().unwrap_or(found);
        settings.insert(login, first.clone());
        Ok(first)
    }
}

fn discard(server_version: &str) -> &'static [&'static str] {
    let mut numbers = server_version.split(|c: char| !c.is_ascii_digit());
    let mut next = || {
        numbers
            .next()
            .and_then(|it| it.parse().ok())
            .unwrap_or(0_u32)
    };
    match (next(), next()) {
        // These date from November 2024.
        (15, 10..) | (16, 6..) | (17, 2..) | (18.., _) => DISCARD,
        _ => DISCARD_ON_OLD_SERVER,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_server_that_is_known_to_be_recent_gets_the_short_reset() {
        for version in ["15.10", "17.2 (Debian 17.2-1)", "19beta1"] {
            assert_eq!(discard(version), DISCARD, "{version}");
        }
        for version in ["17.0", "16.4", "14.20", "9.6.24", "unusual", ""] {
            assert_eq!(discard(version), DISCARD_ON_OLD_SERVER, "{version}");
        }
    }
}
