//! Follows the commands and replies of one session. It does no I/O.
//!
//! The `imap` crate keeps no record of a session's state, and a borrower may ignore its errors.
//! After a parse error or a wrong tag the rest of a reply is still unread, and after a failed
//! `APPEND` the server may take the next command for mail. Only the traffic can tell.

#[cfg(test)]
mod tests;

use super::capabilities::Capabilities;
use super::framing::{Frame, has_status, is, is_data, one_of, response_code, words};

/// How much is kept of the server's reasons for a refusal.
const REASON_LENGTH: usize = 512;

/// Commands whose effect lasts until the session ends.
const IRREVERSIBLE: [&str; 7] = [
    "COMPARATOR",
    "COMPRESS",
    "ENABLE",
    "LANGUAGE",
    "LOGOUT",
    "NOTIFY",
    "UNAUTHENTICATE",
];

/// A command with one of these words turns `CONDSTORE` on until the session ends (RFC 7162).
const CONDSTORE_WORDS: [&str; 6] = [
    "CHANGEDSINCE",
    "CONDSTORE",
    "HIGHESTMODSEQ",
    "MODSEQ",
    "QRESYNC",
    "UNCHANGEDSINCE",
];

/// Response codes that end a login even without a tag, after which some servers say nothing more.
const LOGIN_REFUSED: [&str; 2] = ["AUTHENTICATIONFAILED", "AUTHORIZATIONFAILED"];

/// How far the newest command has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    /// Every command has had its whole reply.
    #[default]
    Settled,
    /// The client is writing a command.
    Sending,
    /// The server owes a reply.
    Waiting,
    /// The server has asked for the rest of the command.
    Invited,
    /// The client is writing that rest.
    Continuing,
}

/// The kinds of command that the dialogue must tell apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Verb {
    Login,
    Select,
    Deselect,
    /// An `APPEND` whose message is still to be sent.
    Append,
    /// An `IDLE` whose `DONE` is still to be sent.
    Idle,
    #[default]
    Other,
}

#[derive(Default)]
pub(super) struct Dialogue {
    stage: Stage,
    command: Frame,
    response: Frame,
    verb: Verb,
    /// The client sent more than one line of the command without waiting for the server.
    multiline: bool,
    /// A reply may come, or has come, that belongs to no known command.
    out_of_sync: bool,
    /// The server has said `BYE`, or refused the login.
    ended: bool,
    /// Whether the newest command ended in `OK`.
    accepted: bool,
    /// The server's reasons for refusing the newest command. An `OK` clears them.
    reasons: Vec<u8>,
    /// False only if it is certain that no mailbox is selected.
    selected: bool,
    /// A command that cannot be undone.
    irreversible: Option<&'static str>,
    has_condstore: bool,
    /// A command of several lines was sent, and only a ping can show that no second reply follows.
    needs_ping: bool,
    pub(super) capabilities: Capabilities,
}

impl Dialogue {
    /// Whether the server would take these bytes as the client means them, and the client would
    /// read the reply that belongs to them.
    pub(super) fn allows_write(&self, bytes: &[u8]) -> bool {
        match self.stage {
            Stage::Settled => self.is_in_sync(),
            Stage::Waiting => false,
            Stage::Invited if self.verb == Verb::Idle => is(bytes, "DONE\r\n"),
            Stage::Sending => !self.out_of_sync,
            Stage::Invited | Stage::Continuing => true,
        }
    }

    /// Notes bytes that the client is about to write.
    pub(super) fn on_write(&mut self, bytes: &[u8]) {
        match self.stage {
            Stage::Settled => {
                self.command.clear();
                self.reasons.clear();
                (self.accepted, self.multiline) = (false, false);
                self.stage = Stage::Sending;
            }
            Stage::Invited => self.stage = Stage::Continuing,
            _ => {}
        }
        if self.stage != Stage::Sending {
            return;
        }
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.multiline |= self.command.text().ends_with(b"\n");
            if self.command.is_complete() {
                // A line break in an argument has begun another command.
                self.out_of_sync |= !piece.trim_ascii().is_empty();
            } else {
                self.command.push_command(piece);
            }
        }
    }

    /// Whether the command being written has a second one behind a line break.
    pub(super) fn hides_command(&self) -> bool {
        self.stage == Stage::Sending && self.out_of_sync
    }

    /// The client flushes once for each command or continuation, at its end.
    pub(super) fn on_flush(&mut self) {
        match self.stage {
            Stage::Sending => self.on_command(),
            // Only a login can have more than one continuation.
            Stage::Continuing if self.verb != Verb::Login => self.verb = Verb::Other,
            Stage::Continuing => {}
            _ => return,
        }
        self.stage = Stage::Waiting;
    }

    fn on_command(&mut self) {
        let mut words = words(self.command.text()).skip(1);
        let verb = words.next().unwrap_or_default();
        self.verb = match &*verb.to_ascii_uppercase() {
            b"LOGIN" | b"AUTHENTICATE" => Verb::Login,
            b"SELECT" | b"EXAMINE" => Verb::Select,
            b"UNSELECT" | b"CLOSE" => Verb::Deselect,
            b"APPEND" if self.command.is_partial() => Verb::Append,
            b"IDLE" => Verb::Idle,
            _ => Verb::Other,
        };
        self.needs_ping |= self.multiline;
        self.irreversible = self.irreversible.or(one_of(&IRREVERSIBLE, verb));
        if !self.has_condstore && words.any(|word| one_of(&CONDSTORE_WORDS, word).is_some()) {
            self.has_condstore = true;
            self.irreversible.get_or_insert("a use of CONDSTORE");
        }
    }

    /// Notes that the client has read a line, or a piece of one.
    pub(super) fn on_read(&mut self, piece: &[u8]) {
        self.response.push_response(piece);
        if !self.response.is_complete() {
            return;
        }
        self.capabilities.note(self.response.text());
        if self.stage == Stage::Invited && self.verb != Verb::Idle {
            // The client read on, so whatever it writes next is not the rest of this command.
            self.stage = Stage::Waiting;
        }
        let text = self.response.text();
        if self.is_untagged() {
            self.on_untagged();
        } else if self.stage == Stage::Settled {
            self.out_of_sync = true;
        } else if text.starts_with(b"+") {
            if matches!(self.verb, Verb::Login | Verb::Append | Verb::Idle) {
                self.stage = Stage::Invited;
            }
        } else if words(text).next() == Some(self.tag()) {
            self.on_completion();
        } else {
            self.note_reason();
        }
    }

    fn on_untagged(&mut self) {
        let text = self.response.text();
        let says = |status| has_status(text, "*", status);
        let code = response_code(text).next().unwrap_or_default();
        // The server has closed the mailbox that was selected (RFC 9051, 7.1).
        self.selected &= !(self.verb == Verb::Select && says("OK") && is(code, "CLOSED"));
        self.ended |= says("BYE");
        if says("NO") || says("BAD") || says("BYE") {
            self.ended |= self.verb == Verb::Login && one_of(&LOGIN_REFUSED, code).is_some();
            self.note_reason();
        }
    }

    fn on_completion(&mut self) {
        let says = |status| has_status(self.response.text(), self.tag(), status);
        let (accepted, refused, bye) = (says("OK"), says("NO") || says("BAD"), says("BYE"));
        match self.verb {
            // A refusal should deselect, but a server that throttles has not looked at the command.
            Verb::Select => self.selected |= !refused,
            Verb::Deselect => self.selected &= !accepted,
            _ => {}
        }
        if accepted {
            self.reasons.clear();
        } else {
            self.note_reason();
            if self.multiline {
                // The server may have stopped at the first line, and run the others as commands.
                (self.irreversible).get_or_insert("a refused command of several lines");
            }
        }
        self.ended |= bye;
        (self.stage, self.verb, self.accepted) = (Stage::Settled, Verb::Other, accepted);
    }

    fn note_reason(&mut self) {
        let separator: &[u8] = if self.reasons.is_empty() { b"" } else { b"; " };
        let text = self.response.text().trim_ascii_end();
        let addition = separator.iter().chain(text.iter().take(REASON_LENGTH));
        self.reasons.extend(addition);
        // Keep the end, since the final line matters most.
        let excess = self.reasons.len().saturating_sub(2 * REASON_LENGTH);
        self.reasons.drain(..excess);
    }

    fn tag(&self) -> &[u8] {
        words(self.command.text()).next().unwrap_or_default()
    }

    /// Whether every command has had its whole reply, and no more than that.
    pub(super) fn is_in_sync(&self) -> bool {
        self.stage == Stage::Settled && !self.out_of_sync && !self.response.is_partial()
    }

    /// Whether the server owes nothing during an `IDLE`, so that its silence is no fault.
    pub(super) fn is_idling(&self) -> bool {
        self.verb == Verb::Idle && self.stage == Stage::Invited && !self.response.is_partial()
    }

    /// Whether the newest bytes from the server belong to an untagged response.
    pub(super) fn is_untagged(&self) -> bool {
        self.response.text().starts_with(b"*")
    }

    /// Whether they belong to data, such as mail, and not to a status or a continuation request.
    pub(super) fn is_data(&self) -> bool {
        is_data(self.response.text())
    }

    /// Whether the server has said that the session is over.
    pub(super) fn has_ended(&self) -> bool {
        self.ended
    }

    /// Whether the server accepted the newest command.
    pub(super) fn ended_in_ok(&self) -> bool {
        self.accepted
    }

    /// Whether a mailbox is selected, or may be.
    pub(super) fn may_have_selection(&self) -> bool {
        self.selected
    }

    /// Notes that the server has shown in another way that no mailbox is selected.
    pub(super) fn on_deselected(&mut self) {
        self.selected = false;
    }

    /// The first command since [`begin_loan`](Self::begin_loan) that cannot be undone.
    pub(super) fn irreversible(&self) -> Option<&'static str> {
        self.irreversible
    }

    /// Whether there is a mailbox to deselect, or a reason to ping the session.
    pub(super) fn needs_reset(&self) -> bool {
        // A server may hang up right after a refusal, or refuse all that follows.
        self.selected || self.needs_ping || !self.accepted
    }

    /// Takes the session's present state as the one that each borrower is to find.
    pub(super) fn begin_loan(&mut self) {
        (self.irreversible, self.needs_ping) = (None, false);
    }

    /// The server's reasons for refusing the newest command, tagged or not.
    pub(super) fn refusal_reasons(&self) -> Option<&[u8]> {
        (!self.reasons.is_empty()).then_some(&self.reasons)
    }

    /// The start of the newest response, which may be incomplete.
    pub(super) fn last_response(&self) -> &[u8] {
        let text = self.response.text();
        &text[..text.len().min(REASON_LENGTH)]
    }
}
