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
const COMPLAINT_LENGTH: usize = 512;

/// Commands whose effect lasts until the session ends.
const LASTING: [&str; 7] = [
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Turn {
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
    turn: Turn,
    command: Frame,
    response: Frame,
    verb: Verb,
    /// The command ran over more than one line before the server had a say.
    multiline: bool,
    /// A reply may come, or has come, that belongs to no known command.
    lost: bool,
    /// The server has said `BYE`, or refused the login.
    dismissed: bool,
    /// Whether the newest command ended in `OK`.
    accepted: bool,
    /// The server's objections to the newest command. An `OK` withdraws them.
    complaint: Vec<u8>,
    /// False only if it is certain that no mailbox is selected.
    selected: bool,
    /// A command that cannot be undone.
    lasting: Option<&'static str>,
    has_condstore: bool,
    /// A command of several lines has passed, and only a ping shows that it had just one reply.
    in_doubt: bool,
    pub(super) capabilities: Capabilities,
}

impl Dialogue {
    /// Whether the server would take these bytes as the client means them, and the client would
    /// read the reply that belongs to them.
    pub(super) fn allows_write(&self, bytes: &[u8]) -> bool {
        match self.turn {
            Turn::Settled => self.is_in_step(),
            Turn::Waiting => false,
            Turn::Invited if self.verb == Verb::Idle => is(bytes, "DONE\r\n"),
            Turn::Sending => !self.lost,
            Turn::Invited | Turn::Continuing => true,
        }
    }

    /// Notes bytes that the client is about to write.
    pub(super) fn on_write(&mut self, bytes: &[u8]) {
        match self.turn {
            Turn::Settled => {
                self.command.clear();
                self.complaint.clear();
                (self.accepted, self.multiline) = (false, false);
                self.turn = Turn::Sending;
            }
            Turn::Invited => self.turn = Turn::Continuing,
            _ => {}
        }
        if self.turn != Turn::Sending {
            return;
        }
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.multiline |= self.command.text().ends_with(b"\n");
            if self.command.is_complete() {
                // A line break in an argument has begun another command.
                self.lost |= !piece.trim_ascii().is_empty();
            } else {
                self.command.push_command(piece);
            }
        }
    }

    /// Whether the command being written has a second one behind a line break.
    pub(super) fn hides_command(&self) -> bool {
        self.turn == Turn::Sending && self.lost
    }

    /// The client flushes once for each command or continuation, at its end.
    pub(super) fn on_flush(&mut self) {
        match self.turn {
            Turn::Sending => self.on_command(),
            // Only a login is invited to go on more than once.
            Turn::Continuing if self.verb != Verb::Login => self.verb = Verb::Other,
            Turn::Continuing => {}
            _ => return,
        }
        self.turn = Turn::Waiting;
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
        self.in_doubt |= self.multiline;
        self.lasting = self.lasting.or(one_of(&LASTING, verb));
        if !self.has_condstore && words.any(|word| one_of(&CONDSTORE_WORDS, word).is_some()) {
            self.has_condstore = true;
            self.lasting.get_or_insert("a use of CONDSTORE");
        }
    }

    /// Notes that the client has read a line, or a piece of one.
    pub(super) fn on_read(&mut self, piece: &[u8]) {
        self.response.push_response(piece);
        if !self.response.is_complete() {
            return;
        }
        self.capabilities.note(self.response.text());
        if self.turn == Turn::Invited && self.verb != Verb::Idle {
            // The client read on, so whatever it writes next is not the rest of this command.
            self.turn = Turn::Waiting;
        }
        let text = self.response.text();
        if self.is_untagged() {
            self.on_untagged();
        } else if self.turn == Turn::Settled {
            self.lost = true;
        } else if text.starts_with(b"+") {
            if matches!(self.verb, Verb::Login | Verb::Append | Verb::Idle) {
                self.turn = Turn::Invited;
            }
        } else if words(text).next() == Some(self.tag()) {
            self.on_completion();
        } else {
            self.note_complaint();
        }
    }

    fn on_untagged(&mut self) {
        let text = self.response.text();
        let says = |status| has_status(text, "*", status);
        let code = response_code(text).next().unwrap_or_default();
        // The server has closed the mailbox that was selected (RFC 9051, 7.1).
        self.selected &= !(self.verb == Verb::Select && says("OK") && is(code, "CLOSED"));
        self.dismissed |= says("BYE");
        if says("NO") || says("BAD") || says("BYE") {
            self.dismissed |= self.verb == Verb::Login && one_of(&LOGIN_REFUSED, code).is_some();
            self.note_complaint();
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
            self.complaint.clear();
        } else {
            self.note_complaint();
            if self.multiline {
                // The server may have stopped at the first line, and run the others as commands.
                (self.lasting).get_or_insert("a refused command of several lines");
            }
        }
        self.dismissed |= bye;
        (self.turn, self.verb, self.accepted) = (Turn::Settled, Verb::Other, accepted);
    }

    fn note_complaint(&mut self) {
        let separator: &[u8] = if self.complaint.is_empty() {
            b""
        } else {
            b"; "
        };
        let text = self.response.text().trim_ascii_end();
        let addition = separator.iter().chain(text.iter().take(COMPLAINT_LENGTH));
        self.complaint.extend(addition);
        // The last words decide.
        let excess = self.complaint.len().saturating_sub(2 * COMPLAINT_LENGTH);
        self.complaint.drain(..excess);
    }

    fn tag(&self) -> &[u8] {
        words(self.command.text()).next().unwrap_or_default()
    }

    /// Whether every command has had its whole reply, and no more than that.
    pub(super) fn is_in_step(&self) -> bool {
        self.turn == Turn::Settled && !self.lost && !self.response.is_partial()
    }

    /// Whether the server owes nothing during an `IDLE`, so that its silence is no fault.
    pub(super) fn is_idling(&self) -> bool {
        self.verb == Verb::Idle && self.turn == Turn::Invited && !self.response.is_partial()
    }

    /// Whether the newest bytes from the server belong to an untagged response.
    pub(super) fn is_untagged(&self) -> bool {
        self.response.text().starts_with(b"*")
    }

    /// Whether they belong to data, such as mail, and not to a status or an invitation.
    pub(super) fn is_data(&self) -> bool {
        is_data(self.response.text())
    }

    /// Whether the server has said that the session is over.
    pub(super) fn is_dismissed(&self) -> bool {
        self.dismissed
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
    pub(super) fn lasting(&self) -> Option<&'static str> {
        self.lasting
    }

    /// Whether there is a mailbox to deselect, or a reason to doubt the session.
    pub(super) fn needs_reset(&self) -> bool {
        // A server may hang up right after a refusal, or refuse all that follows.
        self.selected || self.in_doubt || !self.accepted
    }

    /// Takes the session's present state as the one that each borrower is to find.
    pub(super) fn begin_loan(&mut self) {
        (self.lasting, self.in_doubt) = (None, false);
    }

    /// The server's objections to the newest command, tagged or not.
    pub(super) fn complaint(&self) -> Option<&[u8]> {
        (!self.complaint.is_empty()).then_some(&self.complaint)
    }

    /// The start of the newest response, which may be incomplete.
    pub(super) fn last_response(&self) -> &[u8] {
        let text = self.response.text();
        &text[..text.len().min(COMPLAINT_LENGTH)]
    }
}
