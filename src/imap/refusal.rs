//! What a server's "no" means for the next attempt.

use super::Phase;
use crate::Failure;

/// Phrases that classify a reply, in lower case. The first that matches decides.
///
/// The bracketed ones are the response codes of RFC 5530. Wording comes before `[unavailable]`,
/// which older Dovecot gives for its connection limit; Gmail gives only `[ALERT]`.
const SIGNS: &[(&str, Failure)] = &[
    ("[limit]", Failure::ServerFull),
    ("maximum number of connections", Failure::ServerFull),
    ("too many simultaneous connections", Failure::ServerFull),
    ("too many connections", Failure::ServerFull),
    ("[authenticationfailed]", Failure::Permanent),
    ("[authorizationfailed]", Failure::Permanent),
    ("[contactadmin]", Failure::Permanent),
    ("[expired]", Failure::Permanent),
    ("[privacyrequired]", Failure::Permanent),
    ("[inuse]", Failure::Transient),
    ("[serverbug]", Failure::Transient),
    ("[unavailable]", Failure::Transient),
    ("* bye", Failure::Transient),
];

/// A reply that shares this many bytes in a row with a secret is taken to echo it.
const ECHO_LENGTH: usize = 6;

/// The words with which a server turned a session down.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{phase} failed: the IMAP server said: {reply}")]
pub struct Refusal {
    phase: Phase,
    reply: String,
    failure: Failure,
}

impl Refusal {
    pub(super) fn new(phase: Phase, line: &[u8], secrets: &[String]) -> Self {
        let text = String::from_utf8_lossy(line);
        let reply = if secrets.iter().any(|secret| echoes(line, secret)) {
            let sign = sign_in(line).map_or(String::new(), |(sign, _)| sign.to_uppercase() + " ");
            sign + "(text withheld, as it may repeat a secret)"
        } else {
            text.trim_end().replace(char::is_control, "\u{fffd}")
        };
        Self {
            phase,
            reply,
            failure: classify(line),
        }
    }

    /// The step that the server refused.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// The server's lines, joined by `; `. If they repeat part of the password or token, only the
    /// response code.
    pub fn reply(&self) -> &str {
        &self.reply
    }

    /// What the reply says about the next attempt.
    pub fn failure(&self) -> Failure {
        self.failure
    }
}

fn sign_in(reply: &[u8]) -> Option<(&'static str, Failure)> {
    let lower = String::from_utf8_lossy(reply).to_ascii_lowercase();
    SIGNS.iter().copied().find(|(sign, _)| lower.contains(sign))
}

pub(super) fn classify(reply: &[u8]) -> Failure {
    // Quick retries of a login refused for an unknown reason could lock the account.
    sign_in(reply).map_or(Failure::Permanent, |(_, failure)| failure)
}

/// Looks for any part of the secret, since a server may cut short what it repeats.
fn echoes(line: &[u8], secret: &str) -> bool {
    let length = secret.len().clamp(1, ECHO_LENGTH);
    secret.as_bytes().windows(length).any(|part| {
        line.windows(length)
            .any(|seen| seen.eq_ignore_ascii_case(part))
    })
}
