//! The steps from a host's name to a stream that is ready for the login.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::ToSocketAddrs;

use rustls::ClientConnection;

use super::framing::has_status;
use super::socket::{SharedLink, Socket};
use super::stream::Transport;
use super::{Error, Phase, Refusal, tls};

const MAX_LINE_LENGTH: u64 = 8192;
const STARTTLS_TAG: &str = "s1";

type Greeted = BufReader<Box<dyn Transport>>;

pub(super) fn dial(host: &str, port: u16, link: &SharedLink) -> Result<Socket, Error> {
    let addresses: Vec<_> = (host, port)
        .to_socket_addrs()
        .map_err(|error| Error::io(Phase::Lookup, error))?
        .collect();
    Socket::connect(&addresses, link).map_err(|error| Error::io(Phase::Connect, error))
}

pub(super) fn greet(
    transport: impl Transport + 'static,
    link: &SharedLink,
) -> Result<Greeted, Error> {
    let mut reader: Greeted = BufReader::new(Box::new(transport));
    let greeting = read_greeting(&mut reader)?;
    link.lock().dialogue.capabilities.note(&greeting);
    Ok(reader)
}

/// Nothing that was read before TLS is kept, since anyone on the path could have written it.
pub(super) fn start_tls(tls: ClientConnection, mut socket: Socket) -> Result<Greeted, Error> {
    let mut reader = BufReader::new(&mut socket);
    read_greeting(&mut reader)?;
    let command = format!("{STARTTLS_TAG} STARTTLS\r\n");
    let sent = reader.get_mut().write_all(command.as_bytes());
    sent.map_err(|error| Error::io(Phase::StartTls, error))?;
    let reply = loop {
        let line = read_line(&mut reader, Phase::StartTls)?;
        if !line.starts_with(b"* ") || has_status(&line, "*", "BYE") {
            break line;
        }
    };
    if !has_status(&reply, STARTTLS_TAG, "OK") {
        return Err(Error::Refused(Refusal::new(Phase::StartTls, &reply, &[])));
    }
    if !reader.buffer().is_empty() {
        return Err(Error::Unsuitable(
            "plaintext followed the reply to STARTTLS: someone may be tampering with the connection",
        ));
    }
    Ok(BufReader::new(Box::new(tls::handshake(tls, socket)?)))
}

fn read_greeting(reader: &mut impl BufRead) -> Result<Vec<u8>, Error> {
    let line = read_line(reader, Phase::Greeting)?;
    if has_status(&line, "*", "OK") {
        Ok(line)
    } else if has_status(&line, "*", "PREAUTH") {
        // Such a session belongs to an unknown user, and can no longer switch to TLS.
        Err(Error::Unsuitable(
            "the IMAP server greeted with PREAUTH, which allows neither STARTTLS nor a login",
        ))
    } else {
        Err(Error::Refused(Refusal::new(Phase::Greeting, &line, &[])))
    }
}

fn read_line(reader: &mut impl BufRead, phase: Phase) -> Result<Vec<u8>, Error> {
    let mut line = Vec::new();
    let mut limited = reader.take(MAX_LINE_LENGTH);
    let source = match limited.read_until(b'\n', &mut line) {
        Ok(_) if line.ends_with(b"\n") => return Ok(line),
        Ok(_) if limited.limit() == 0 => io::Error::new(ErrorKind::InvalidData, "a line over 8 KB"),
        Ok(_) => ErrorKind::UnexpectedEof.into(),
        Err(error) => error,
    };
    Err(Error::io(phase, source))
}
