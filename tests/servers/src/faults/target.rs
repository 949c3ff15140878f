//! What differs between the servers.

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::BORROWERS;
use super::protocol::Endpoint;
use crate::{Dovecot, Options, PgBouncer, Postgres, Server, USER, eventually};

/// Longer than `check_after`, as any real one is.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

/// The servers that faults are put to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerKind {
    /// PostgreSQL.
    Postgres,
    /// PgBouncer in transaction mode.
    PgBouncer,
    /// Dovecot.
    Dovecot,
}

impl ServerKind {
    /// Each of them.
    pub const ALL: [Self; 3] = [Self::Postgres, Self::PgBouncer, Self::Dovecot];

    /// Starts the server, with an empty ledger.
    pub(super) fn start(self, options: Options) -> Arc<dyn Target> {
        let target: Arc<dyn Target> = match self {
            Self::Postgres => Arc::new(Postgres::with(options)),
            Self::PgBouncer => Arc::new(PgBouncer::with(options)),
            Self::Dovecot => Arc::new(Dovecot::with(options)),
        };
        target.create_ledger();
        target
    }
}

pub(super) trait Target: Server {
    fn endpoint(&self, via: SocketAddr) -> Endpoint;

    fn create_ledger(&self);

    /// The id of every entry that the server has.
    fn read_ledger(&self) -> Vec<u64>;

    /// Whether the server should have a careless job's entry.
    fn keeps_careless_entries(&self) -> bool {
        false
    }

    /// Holds for later connections. Zero is no timeout.
    fn set_idle_timeout(&self, timeout: Duration);

    /// Returns once the timeout has ended every connection.
    fn wait_out_idle_timeout(&self) {
        eventually("idle connections time out", || self.connections() == 0);
    }
}

impl Target for Postgres {
    fn endpoint(&self, via: SocketAddr) -> Endpoint {
        postgres_endpoint(self, self.url_via(via))
    }

    fn create_ledger(&self) {
        self.sql(&format!(
            "CREATE TABLE ledger (id bigint); ALTER TABLE ledger OWNER TO {USER}"
        ));
    }

    fn read_ledger(&self) -> Vec<u64> {
        let ids = self.sql("TABLE ledger");
        ids.iter().map(|id| id.parse().unwrap()).collect()
    }

    fn set_idle_timeout(&self, timeout: Duration) {
        let millis = timeout.as_millis();
        self.sql(&format!(
            "ALTER ROLE {USER} SET idle_session_timeout = {millis};
             ALTER ROLE {USER} SET idle_in_transaction_session_timeout = {millis}"
        ));
    }
}

impl Target for PgBouncer {
    fn endpoint(&self, via: SocketAddr) -> Endpoint {
        postgres_endpoint(self, self.url_via(via))
    }

    fn create_ledger(&self) {
        self.postgres().create_ledger();
    }

    fn read_ledger(&self) -> Vec<u64> {
        self.postgres().read_ledger()
    }

    fn set_idle_timeout(&self, timeout: Duration) {
        self.set("client_idle_timeout", timeout.as_secs());
        self.set("idle_transaction_timeout", timeout.as_secs());
    }
}

fn postgres_endpoint(server: &dyn Server, url: String) -> Endpoint {
    let ca_pem = server.certificates().ca_pem().into();
    Endpoint::Postgres { url, ca_pem }
}

/// Each borrower has a mailbox of its own, because Dovecot polls for a locked one.
impl Target for Dovecot {
    fn endpoint(&self, via: SocketAddr) -> Endpoint {
        let tls = self.address() != self.plaintext_address();
        Endpoint::Imap {
            port: via.port(),
            ca_pem: tls.then(|| self.certificates().ca_pem().into()),
        }
    }

    fn create_ledger(&self) {
        (0..BORROWERS).for_each(|borrower| self.create_mailbox(&borrower.to_string()));
    }

    fn read_ledger(&self) -> Vec<u64> {
        let id = |message: String| message["Subject:".len()..].trim().parse().unwrap();
        (0..BORROWERS)
            .flat_map(|borrower| self.messages(&borrower.to_string()))
            .map(id)
            .collect()
    }

    fn keeps_careless_entries(&self) -> bool {
        true
    }

    /// Dovecot's is fixed at 30 minutes.
    fn set_idle_timeout(&self, _: Duration) {}

    /// Ends the sessions as that timeout does: with an untagged BYE and a close.
    fn wait_out_idle_timeout(&self) {
        thread::sleep(IDLE_TIMEOUT);
        self.kill_connections();
    }
}
