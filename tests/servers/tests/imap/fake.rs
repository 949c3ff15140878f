//! A scripted IMAP server.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use server_tests::HOST;

pub const GREETING: &str = "* OK ready\r\n";
/// Ends a reply after which the server closes the connection.
pub const HANG_UP: &str = "\0";
const CAPABILITIES: &str = "* CAPABILITY IMAP4rev1 UNSELECT AUTH=PLAIN AUTH=XOAUTH2\r\n$ OK\r\n";

/// Hands each client's socket to `serve` on a thread of its own, and returns the port.
pub fn listen(serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> u16 {
    let listener = TcpListener::bind((HOST, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    let serve = Arc::new(serve);
    thread::spawn(move || {
        for client in listener.incoming() {
            let serve = Arc::clone(&serve);
            thread::spawn(move || serve(client?));
        }
    });
    port
}

pub struct Fake {
    pub port: u16,
    heard: Arc<Mutex<Vec<String>>>,
}

impl Fake {
    /// Answers OK to all but the commands that start as one of `rules` does.
    pub fn new(rules: &[(&str, &str)]) -> Self {
        Self::greeting(GREETING, rules)
    }

    pub fn greeting(greeting: &str, rules: &[(&str, &str)]) -> Self {
        let rules: Vec<(String, String)> = (rules.iter())
            .map(|&(start, reply)| (start.into(), reply.into()))
            .collect();
        Self::scripted(greeting, move |command| {
            let rule = rules.iter().find(|(start, _)| command.starts_with(start));
            rule.map(|(_, reply)| reply.clone())
        })
    }

    /// `script` gets each line without its tag. In its reply `$` stands for the newest tag, and an
    /// untagged BYE ends the connection.
    pub fn scripted(
        greeting: &str,
        script: impl Fn(&str) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let heard = Arc::new(Mutex::new(Vec::new()));
        let (log, greeting) = (Arc::clone(&heard), greeting.to_owned());
        let port = listen(move |mut client| {
            client.write_all(greeting.as_bytes())?;
            let mut tag = String::new();
            for line in BufReader::new(client.try_clone()?).lines() {
                let line = line?;
                let command = line.split_once(' ').map_or(&*line, |(first, rest)| {
                    first.clone_into(&mut tag);
                    rest
                });
                log.lock().unwrap().push(command.to_owned());
                let reply = script(command).unwrap_or_else(|| match command {
                    "CAPABILITY" => CAPABILITIES.into(),
                    _ if command.starts_with("AUTHENTICATE") => "+ \r\n".into(),
                    _ => "$ OK\r\n".into(),
                });
                let text = reply.trim_end_matches(HANG_UP).replace('$', &tag);
                client.write_all(text.as_bytes())?;
                if reply.starts_with("* BYE") || reply.ends_with(HANG_UP) {
                    break;
                }
            }
            Ok(())
        });
        Self { port, heard }
    }

    /// Every line from every client, without its tag.
    pub fn heard(&self) -> Vec<String> {
        self.heard.lock().unwrap().clone()
    }

    pub fn count(&self, verb: &str) -> usize {
        let heard = self.heard();
        heard.iter().filter(|line| line.starts_with(verb)).count()
    }
}
