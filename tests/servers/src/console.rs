//! The harness's own connection to PostgreSQL or PgBouncer.

use std::fmt;
use std::sync::Mutex;

use postgres::{Client, Config, NoTls, SimpleQueryMessage, SimpleQueryRow};

use crate::PASSWORD;
use crate::daemon::Daemon;

/// A connection over the socket in a server's folder, closed while the server is stopped.
pub(crate) struct Console {
    pub(crate) config: Config,
    client: Mutex<Option<Client>>,
}

impl Console {
    pub(crate) fn new(daemon: &Daemon, user: &str, database: &str) -> Self {
        let mut config = Config::new();
        config.host_path(daemon.folder.path());
        config.port(daemon.address().port());
        config.user(user).password(PASSWORD).dbname(database);
        Self {
            config,
            client: Mutex::new(None),
        }
    }

    /// Says whether the server let it in.
    pub(crate) fn open(&self) -> bool {
        let mut client = self.client.lock().unwrap();
        *client = self.config.connect(NoTls).ok();
        client.is_some()
    }

    pub(crate) fn close(&self) {
        *self.client.lock().unwrap() = None;
    }

    pub(crate) fn run(&self, sql: &str) -> Vec<SimpleQueryRow> {
        self.run_if_open(sql).expect("the server is stopped")
    }

    /// What `pick` finds in the rows, or nothing while the server is stopped.
    pub(crate) fn list(
        &self,
        sql: &str,
        pick: impl Fn(&SimpleQueryRow) -> Option<String>,
    ) -> Vec<String> {
        let rows = self.run_if_open(sql).unwrap_or_default();
        rows.iter().filter_map(pick).collect()
    }

    fn run_if_open(&self, sql: &str) -> Option<Vec<SimpleQueryRow>> {
        let answer = self.client.lock().unwrap().as_mut()?.simple_query(sql);
        let messages = answer.unwrap_or_else(|error| panic!("{sql}: {error:?}"));
        let rows = messages.into_iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        });
        Some(rows.collect())
    }
}

impl fmt::Debug for Console {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.config.fmt(f)
    }
}
