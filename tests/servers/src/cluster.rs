//! A PostgreSQL primary with a streaming standby.

use crate::{DATABASE, Frozen, PASSWORD, Postgres, Server, USER};

/// Two servers, named for the roles in which they start. [`USER`] can write to the table `notes`.
#[derive(Debug)]
pub struct Cluster {
    /// The first host of the URL.
    pub primary: Postgres,
    /// The second.
    pub standby: Postgres,
}

impl Cluster {
    /// A write that returns the port of the server that took it.
    pub const WRITE: &str = "INSERT INTO notes VALUES (1) RETURNING inet_server_port()";

    /// Starts both.
    pub fn new() -> Self {
        let primary = Postgres::new();
        primary.sql(&format!(
            "CREATE TABLE notes (n int); GRANT ALL ON notes TO {USER}"
        ));
        let standby = primary.standby();
        Self { primary, standby }
    }

    /// A URL with both hosts and this `target_session_attrs`. No `PG*` variable can redirect it.
    pub fn url(&self, attrs: &str) -> String {
        let (first, second) = (self.primary.address(), self.standby.address());
        format!(
            "postgres://{USER}:{PASSWORD}@{first},{second}/{DATABASE}\
             ?hostaddr=&sslmode=disable&target_session_attrs={attrs}"
        )
    }

    /// Freezes the primary and its sessions. It still accepts connections, and answers none.
    pub fn hang_primary(&self) -> Vec<Frozen> {
        let processes = [vec![self.primary.process()], self.primary.backends()].concat();
        processes
            .into_iter()
            .map(|process| process.freeze())
            .collect()
    }
}

impl Default for Cluster {
    fn default() -> Self {
        Self::new()
    }
}
