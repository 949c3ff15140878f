//! The IMAP adapter, against Dovecot, and against a scripted server for what Dovecot never does.

mod example;
mod fake;
mod login;
mod refusals;
mod reset;
mod security;
mod silence;
mod support;
mod unsound;
