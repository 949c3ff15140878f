//! The writes of a job. A careful one commits whatever its connection has pending, so it would
//! commit a careless one's change if the pool let that through.

use std::error::Error;

use ebbpool::imap::Session;
use ebbpool::imap::imap::{self, types::Flag};
use postgres::Client;

use crate::faults::protocol::Entry;

pub(super) type Written = Result<(), Box<dyn Error>>;

/// A careless job leaves its transaction open.
pub(super) fn insert(client: &mut Client, entry: Entry) -> Written {
    client.batch_execute(&format!("BEGIN; INSERT INTO ledger VALUES ({})", entry.id))?;
    if !entry.is_careless() {
        client.batch_execute("COMMIT")?;
    }
    Ok(())
}

/// A careless job leaves its message marked as deleted, and its mailbox selected.
pub(super) fn append(session: &mut Session, entry: Entry) -> Written {
    let mailbox = entry.borrower.to_string();
    let message = format!("Subject: {}\r\n", entry.id);
    let mut append = session.append(&mailbox, message.as_bytes());
    if entry.is_careless() {
        append.flag(Flag::Deleted).finish()?;
        session.select(&mailbox)?;
        return Ok(());
    }
    append.finish()?;
    match session.close() {
        // No mailbox is selected.
        Err(imap::Error::Bad(_)) => Ok(()),
        closed => Ok(closed?),
    }
}
