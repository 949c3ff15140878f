//! Seeded conversations with a scripted server, whose replies are cut at every byte.

use fastrand::Rng;

use super::*;
use crate::postgres::wire::message::request::*;
use crate::postgres::wire::message::{self, put_error, split_first, split_string};
use crate::postgres::wire::splitter::LONGEST_HEAD;

/// Answers as PostgreSQL would. SQL with `fail` in it fails, and with `custom` has a custom type.
#[derive(Default)]
struct Server {
    sql: String,
    is_skipping: bool,
    ran: Vec<String>,
}

impl Server {
    fn answer(&mut self, mut requests: &[u8]) -> BytesMut {
        let mut out = BytesMut::new();
        while let Some(&tag) = requests.first() {
            let (body, rest) = split_first(requests);
            requests = rest;
            self.is_skipping &= tag != SYNC;
            if !self.is_skipping {
                self.answer_one(tag, body, &mut out);
            }
        }
        out
    }

    fn answer_one(&mut self, tag: u8, body: &[u8], out: &mut BytesMut) {
        match tag {
            PARSE => {
                let sql = split_string(split_string(body).1).0;
                self.sql = String::from_utf8_lossy(sql).into_owned();
                self.is_skipping = self.sql.contains("fail");
                match self.is_skipping {
                    true => put_error(out, "42883", "failed"),
                    false => put(out, b'1', &[]),
                }
            }
            BIND => put(out, b'2', &[]),
            CLOSE => put(out, b'3', &[]),
            DESCRIBE => {
                let oid: u32 = if self.sql.contains("custom") {
                    99_999
                } else {
                    23
                };
                put(out, b't', &[&[0, 0]]);
                put(
                    out,
                    b'T',
                    &[b"\0\x01v\0", &[0; 6], &oid.to_be_bytes(), &[0; 8]],
                );
            }
            EXECUTE => {
                self.ran.push(self.sql.clone());
                put(out, b'A', &[&[0; 4], self.sql.as_bytes(), &[0, 0]]);
                (0..3).for_each(|_| put(out, b'D', &[self.sql.as_bytes()]));
                put(out, b'S', &[b"last\0", self.sql.as_bytes(), &[0]]);
                put(out, b'C', &[b"DONE\0"]);
            }
            SYNC | QUERY => put(out, b'Z', &[b"I"]),
            _ => {}
        }
    }
}

/// A wire and its server. Each flight of replies arrives in the pieces that `cut` chooses.
struct Rig<F> {
    protocol: Protocol,
    server: Server,
    cut: F,
}

impl<F: FnMut(usize) -> usize> Rig<F> {
    fn new(cut: F) -> Self {
        let mut rig = Self {
            protocol: Protocol::default(),
            server: Server::default(),
            cut,
        };
        rig.feed(b"Z\0\0\0\x05I").unwrap();
        rig.protocol.to_driver.clear();
        rig
    }

    fn feed(&mut self, mut bytes: &[u8]) -> std::io::Result<()> {
        while !bytes.is_empty() {
            let (piece, rest) = bytes.split_at((self.cut)(bytes.len()).clamp(1, bytes.len()));
            self.protocol.from_server.room().extend_from_slice(piece);
            self.protocol.read()?;
            bytes = rest;
        }
        Ok(())
    }

    /// Sends the driver's messages, and returns what it then reads.
    fn request(&mut self, messages: &[(u8, &[u8])]) -> std::io::Result<Vec<(char, String)>> {
        let mut request = BytesMut::new();
        (messages.iter()).for_each(|&(tag, body)| put(&mut request, tag, &[body]));
        self.protocol.write(&request);
        while !self.protocol.to_server.is_empty() {
            let replies = self.server.answer(&self.protocol.to_server.split());
            self.feed(&replies)?;
        }
        let (replies, mut seen) = (self.protocol.to_driver.split(), Vec::new());
        let mut rest = &replies[..];
        while let Some(&tag) = rest.first() {
            let body;
            (body, rest) = split_first(rest);
            seen.push((tag.into(), String::from_utf8_lossy(body).into_owned()));
        }
        Ok(seen)
    }

    fn unnamed(&mut self, sql: &str) -> std::io::Result<Vec<(char, String)>> {
        let parse = format!("\0{sql}\0\0\0");
        let bind = (BIND, &[0; 8][..]);
        let rest = [(DESCRIBE, &b"S\0"[..]), (EXECUTE, &[0; 5]), (SYNC, &[])];
        self.request(&[&[(PARSE, parse.as_bytes()), bind][..], &rest].concat())
    }
}

fn tags(replies: &[(char, String)]) -> String {
    replies.iter().map(|(tag, _)| tag).collect()
}

fn cleanup(statements: &'static [&'static str]) -> Cleanup {
    Cleanup {
        statements,
        ..Cleanup::default()
    }
}

fn guarded(guard: &str) -> Option<Intent> {
    let mut parse = BytesMut::new();
    put(&mut parse, PARSE, &[&[0], guard.as_bytes(), &[0; 3]]);
    Some(Intent::Guarded {
        guard: Some(Guard {
            parse: parse.freeze(),
            query: None,
        }),
        reads: Reads::AllRows,
    })
}

/// Plays random loans, checks what each call sees, and returns all of it.
fn converse(seed: u64, cut: impl FnMut(usize) -> usize) -> Vec<Vec<(char, String)>> {
    let (mut rng, mut rig) = (Rng::with_seed(seed), Rig::new(cut));
    let mut transcript = Vec::new();
    for call in 0..8 {
        if rng.bool() {
            rig.protocol.clean(&cleanup(&["DISCARD ALL"]));
        }
        rig.protocol.is_behind_pooler = seed % 2 == 0;
        let kind = rng.u8(..4);
        let sql = format!("{} {call}", if kind == 2 { "custom" } else { "plain" });
        let (replies, expected) = match kind {
            0 => {
                rig.protocol.intent = guarded("guard");
                (rig.unnamed(&sql), "12tTADDDCZ")
            }
            1 => {
                rig.protocol.intent = guarded("failing guard");
                assert_eq!(tags(&rig.unnamed(&sql).unwrap()), "EZ");
                assert_eq!(rig.protocol.outcome, Outcome::Refused);
                (rig.unnamed(&sql), "12tTADDDCZ")
            }
            2 => {
                rig.protocol.intent = guarded("guard");
                assert_eq!(tags(&rig.unnamed(&sql).unwrap()), "12tATZ");
                let Outcome::Held(reply) = std::mem::take(&mut rig.protocol.outcome) else {
                    panic!("the rows were not held");
                };
                rig.protocol.intent = Some(Intent::Replay(reply));
                (rig.unnamed(&sql), "TDDDCZ")
            }
            _ => {
                let parse = format!("s\0{sql}\0\0\0");
                let prepare = [(PARSE, parse.as_bytes()), (DESCRIBE, b"Ss\0"), (SYNC, &[])];
                assert_eq!(tags(&rig.request(&prepare).unwrap()), "1tTZ");
                if rng.bool() {
                    rig.protocol.clean(&cleanup(&["DISCARD ALL"]));
                }
                let run = [
                    (BIND, &b"\0s\0\0\0\0\0\0\0"[..]),
                    (EXECUTE, &[0; 5]),
                    (SYNC, &[]),
                ];
                let replies = rig.request(&run);
                let close = rig.request(&[(CLOSE, b"Ss\0"), (SYNC, &[])]);
                assert_eq!(tags(&close.unwrap()), "3Z");
                (replies, "2ADDDCZ")
            }
        };
        let replies = replies.unwrap();
        assert_eq!(tags(&replies), expected, "seed {seed}");
        assert!(replies.contains(&('D', sql.clone())), "seed {seed}");
        assert_eq!(rig.server.ran.iter().filter(|ran| **ran == sql).count(), 1);
        assert_eq!(rig.protocol.facts.parameter("last"), Some(&*sql));
        assert!(rig.protocol.awaited.is_empty());
        transcript.push(replies);
    }
    transcript
}

#[test]
fn the_driver_sees_its_own_replies_wherever_they_are_cut() {
    for seed in 0..20 {
        let whole = converse(seed, |length| length);
        // No flight is longer, so each is cut at every byte in turn.
        for size in 1..320 {
            assert_eq!(converse(seed, |_| size), whole, "seed {seed}, size {size}");
        }
        let mut rng = Rng::with_seed(seed);
        assert_eq!(converse(seed, |length| rng.usize(..=length)), whole);
    }
}

#[test]
fn after_a_failed_reset_nothing_runs_wherever_its_reply_is_cut() {
    for size in 1..64 {
        let mut rig = Rig::new(|_| size);
        rig.protocol.clean(&cleanup(&["fail"]));
        let error = rig.unnamed("write").unwrap_err();
        assert!(error.get_ref().unwrap().is::<Refusal>());
        assert!(error.to_string().contains("choose Reset::Rollback"));
        assert!(rig.server.ran.is_empty() && rig.protocol.to_driver.is_empty());
    }
}

#[test]
fn a_request_waits_for_the_set_up_sql_only_if_it_could_run_after_a_failure() {
    let statement = b"P\0\0\0\x09\0x\0\0\0S\0\0\0\x04";
    for (fails_closed, request, is_sent) in [
        (true, &statement[..], true),
        (true, b"Q\0\0\0\x06x\0", false),
        (false, statement, false),
    ] {
        let mut rig = Rig::new(|length| length);
        rig.protocol.clean(&Cleanup {
            script: "SET".into(),
            fails_closed,
            ..Cleanup::default()
        });
        rig.protocol.write(request);
        assert_eq!(rig.protocol.to_server.ends_with(request), is_sent);
        rig.feed(b"Z\0\0\0\x05I").unwrap();
        assert!(rig.protocol.to_server.ends_with(request));
    }
}

#[test]
fn a_deadline_spares_the_look_ups_for_a_statement_that_has_run() {
    let mut rig = Rig::new(|length| length);
    rig.protocol.intent = guarded("guard");
    rig.unnamed("custom").unwrap();
    rig.protocol.is_expired = true;
    assert_eq!(tags(&rig.unnamed("look-up").unwrap()), "12tTADDDCZ");
    rig.protocol.outcome = Outcome::Unsent;
    assert_eq!(tags(&rig.unnamed("next").unwrap()), "EZ");
}

#[test]
fn a_message_of_any_length_passes_in_bounded_memory() {
    for tag in [b'D', b'E', b'N', b'S', b'T', b'Z'] {
        let mut rig = Rig::new(|length| length);
        rig.feed(&[tag, 0x7f, 0xff, 0xff, 0xff]).unwrap();
        for _ in 0..64 {
            rig.feed(&[b'x'; 64 << 10]).unwrap();
            assert!(rig.protocol.to_driver.split().len() <= 2 * LONGEST_HEAD);
            assert!(rig.protocol.from_server.room().len() <= LONGEST_HEAD);
        }
        assert!(rig.protocol.facts.carried_large_message);
    }
}

#[test]
fn a_peer_that_reports_parameters_without_end_is_not_remembered() {
    let mut rig = Rig::new(|length| length);
    for number in 0..1000 {
        let mut report = BytesMut::new();
        put(&mut report, b'S', &[format!("p{number}\0v\0").as_bytes()]);
        rig.feed(&report).unwrap();
    }
    let known = ["p0", "p999"].map(|name| rig.protocol.facts.parameter(name));
    assert_eq!(known, [Some("v"), None]);
}

#[test]
fn nonsense_from_the_server_gives_the_driver_whole_messages_or_an_error() {
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let mut rig = Rig::new(|_| 3);
        rig.protocol
            .clean(&cleanup(&["DISCARD ALL"][..rng.usize(..2)]));
        rig.protocol.intent = guarded("guard");
        rig.protocol.write(b"P\0\0\0\x09\0x\0\0\0S\0\0\0\x04");
        let mut nonsense = BytesMut::new();
        for _ in 0..20 {
            let body: Vec<_> = (0..rng.u8(..30)).map(|_| rng.u8(..4)).collect();
            put(
                &mut nonsense,
                *rng.choice(b"123ACDEGKNSTZnt?").unwrap(),
                &[&body],
            );
        }
        if rig.feed(&nonsense).is_ok() {
            let mut rest = &rig.protocol.to_driver[..];
            while !rest.is_empty() {
                rest = &rest[message::size(rest).unwrap()..];
            }
            assert!(rig.feed(b"D\0\0\0\x03").is_err());
        }
    }
}
