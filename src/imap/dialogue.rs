//! Follows the commands and replies of one session. It does no I/O.
//!
//! The `imap` crate keeps no record of a session's state, and a borrower may ignore its errors.
//! After a parse error or a wrong tag the rest of a reply is still unread, and after a failed
//! `APPEND` the server may take the next command for mail. Only the traffic can tell.

/// How much of a line is kept: enough for a tag, or for the reason of a refusal.
const KEPT_LINE_LENGTH: usize = 512;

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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Turn {
    /// Every command has had its whole reply.
    #[default]
    Settled,
    /// The client is writing.
    Sending,
    /// The server owes a reply.
    Waiting,
    /// The server has asked for the rest of the command.
    Invited,
}

/// What commands have left behind on the server.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Traces {
    /// A mailbox may be selected.
    pub(super) selected: bool,
    /// A command that cannot be undone.
    pub(super) lasting: Option<&'static str>,
    /// Something passed that this record cannot follow, so only a ping shows the session sound.
    in_doubt: bool,
}

#[derive(Default)]
pub(super) struct Dialogue {
    turn: Turn,
    /// The newest command's tag.
    tag: Vec<u8>,
    /// Whether the newest command is `IDLE`, and `DONE` has not been sent.
    idle: bool,
    /// The start of the newest line from the server.
    line: Vec<u8>,
    mid_line: bool,
    has_condstore: bool,
    traces: Traces,
}

impl Dialogue {
    /// Notes bytes that the client is about to write.
    pub(super) fn on_write(&mut self, bytes: &[u8]) {
        self.idle = false;
        // A second line, even an empty one, may get a reply of its own.
        let text = bytes.strip_suffix(b"\r\n").unwrap_or(bytes);
        self.traces.in_doubt |= self.turn != Turn::Settled || text.contains(&b'\n');
        if self.turn == Turn::Settled {
            let mut words = words(bytes);
            words.next().unwrap_or_default().clone_into(&mut self.tag);
            self.on_command(words);
        }
        self.turn = Turn::Sending;
    }

    /// Takes the words after the tag.
    fn on_command<'a>(&mut self, mut words: impl Iterator<Item = &'a [u8]>) {
        let verb = words.next().unwrap_or_default();
        let is = |name: &str| verb.eq_ignore_ascii_case(name.as_bytes());
        self.idle = is("IDLE");
        self.traces.selected |= is("SELECT") || is("EXAMINE");
        self.traces.lasting = (self.traces.lasting).or(listed(&LASTING, verb));

        let mut atoms = words.flat_map(|word| word.split(|byte| b"()".contains(byte)));
        if !self.has_condstore && atoms.any(|atom| listed(&CONDSTORE_WORDS, atom).is_some()) {
            self.has_condstore = true;
            self.traces.lasting.get_or_insert("a use of CONDSTORE");
        }
    }

    /// The client flushes once for each command or continuation, at its end.
    pub(super) fn on_flush(&mut self) {
        if self.turn == Turn::Sending {
            self.turn = Turn::Waiting;
        }
    }

    /// Notes that the client has read a line, or a piece of one.
    ///
    /// A line of a literal, which begins with `{`, can pass for a reply. That only hides a fault
    /// from this record, and the reset's own tag then shows it.
    pub(super) fn on_read(&mut self, piece: &[u8]) {
        if !self.mid_line {
            self.line.clear();
        }
        self.traces.in_doubt =
            self.traces.in_doubt || piece.contains(&b'{') || has_status(piece, "*", "BYE");
        let room = KEPT_LINE_LENGTH - self.line.len();
        self.line.extend(piece.iter().take(room));
        self.mid_line = !piece.ends_with(b"\n");
        if self.mid_line || self.turn == Turn::Settled {
            return;
        }
        if self.line.starts_with(b"+") {
            self.turn = Turn::Invited;
        } else if self.line.starts_with(&self.tag) && words(&self.line).next() == Some(&self.tag) {
            self.turn = Turn::Settled;
        }
    }

    /// Whether every command has had its whole reply.
    pub(super) fn is_settled(&self) -> bool {
        self.turn == Turn::Settled
    }

    /// Whether it is the server's turn.
    pub(super) fn is_waiting(&self) -> bool {
        self.turn == Turn::Waiting
    }

    /// Whether the server owes nothing during an `IDLE`, so that its silence is no fault.
    pub(super) fn is_idling(&self) -> bool {
        self.idle && self.turn == Turn::Invited && !self.mid_line
    }

    /// Whether the server accepted the newest command.
    pub(super) fn ended_in_ok(&self) -> bool {
        has_status(&self.line, &String::from_utf8_lossy(&self.tag), "OK")
    }

    /// Whether the session is surely in step, and as it was when its traces were last taken.
    pub(super) fn is_pristine(&self) -> bool {
        let Traces {
            selected,
            lasting,
            in_doubt,
        } = self.traces;
        // A server may hang up right after a refusal.
        !selected && lasting.is_none() && !in_doubt && self.ended_in_ok()
    }

    pub(super) fn last_line(&self) -> &[u8] {
        &self.line
    }

    pub(super) fn take_traces(&mut self) -> Traces {
        std::mem::take(&mut self.traces)
    }
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty())
}

fn listed(names: &[&'static str], word: &[u8]) -> Option<&'static str> {
    (names.iter().copied()).find(|name| word.eq_ignore_ascii_case(name.as_bytes()))
}

/// Whether a line starts with this tag and status, such as `*` and `OK`.
pub(super) fn has_status(line: &[u8], tag: &str, status: &str) -> bool {
    let mut words = words(line);
    [tag, status].iter().all(|expected| {
        words
            .next()
            .is_some_and(|word| word.eq_ignore_ascii_case(expected.as_bytes()))
    })
}
