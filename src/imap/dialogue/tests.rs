//! Puts random sessions to the dialogue, beside a server that knows what really happened.

use fastrand::Rng;

use super::Dialogue;

const SEEDS: u64 = 150;
const COMMANDS_EACH: usize = 8;

/// Lines that would each change the dialogue if it read them as protocol. `$` is the tag.
const MIMICS: [&str; 12] = [
    "$ OK Done\r\n",
    "$ BAD\r\n",
    "+ go on\r\n",
    "+\r\n",
    "* BYE\r\n",
    "* OK [CLOSED]\r\n",
    "* CAPABILITY FORGED\r\n",
    "* 1 FETCH (BODY[] {40}\r\n",
    "b1 ENABLE QRESYNC\r\n",
    "{3}",
    "\r",
    "\n",
];

/// Lines of the server's that announce no literal, whatever they end in.
const NOTICES: [&str; 5] = [
    "* 3 EXISTS\r\n",
    "* OK Looking for {5}\r\n",
    "* no [ALERT] Over quota {12}\r\n",
    "* LIST () \"/\" \"{5}\"\r\n",
    "* LIST () \"]\" [CLOSED]\r\n",
];

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn mail(rng: &mut Rng, tag: &str) -> String {
    let lines = (0..rng.usize(..4)).map(|_| pick(rng, &MIMICS));
    String::from_iter(lines).replace('$', tag)
}

fn untagged(rng: &mut Rng, tag: &str) -> String {
    if rng.bool() {
        return pick(rng, &NOTICES).into();
    }
    let parts = (0..rng.usize(1..3)).map(|part| {
        let mail = mail(rng, tag);
        format!(" BODY[{part}] {{{}}}\r\n{mail}", mail.len())
    });
    format!("* 1 FETCH (UID 1{})\r\n", String::from_iter(parts))
}

/// What one side says before the other has its turn.
enum Speech {
    Client(String),
    /// The server asks for the rest of a command.
    Invitation(String),
    Reply {
        text: String,
        selected: bool,
        /// Whether the server has made plain that it has no mailbox selected.
        plainly_none: bool,
    },
}

fn session(rng: &mut Rng) -> Vec<Speech> {
    let mut script = Vec::new();
    let (mut selected, mut plainly_none) = (false, true);
    for number in 1..=COMMANDS_EACH {
        let tag = format!("a{number}");
        let mut status = pick(rng, &["OK", "OK", "ok", "NO", "BAD"]);
        let accepted = status.eq_ignore_ascii_case("OK");
        let mut text = String::from_iter((0..rng.usize(..3)).map(|_| untagged(rng, &tag)));
        let mut say = |line: &str| script.push(Speech::Client(format!("{tag} {line}\r\n")));
        let mail = mail(rng, &tag);
        match rng.u8(..6) {
            0 | 1 => {
                say(pick(rng, &["SELECT a", "examine \"b\""]));
                // A server that refuses may or may not have closed the earlier mailbox.
                if selected && rng.bool() {
                    selected = false;
                    if rng.bool() {
                        text += "* OK [CLOSED] Previous mailbox closed\r\n";
                        plainly_none = true;
                    }
                }
                selected |= accepted;
                plainly_none &= !accepted;
            }
            2 => {
                say(pick(rng, &["UNSELECT", "close"]));
                selected &= !accepted;
                plainly_none |= accepted;
            }
            3 => {
                let (command, rest) = match rng.bool() {
                    true => (format!("APPEND a () {{{}}}", mail.len()), &*mail),
                    false => ("IDLE".into(), "DONE"),
                };
                say(&command);
                if accepted || rng.bool() {
                    script.push(Speech::Invitation("+ Ready for {4}\r\n".into()));
                    script.push(Speech::Client(format!("{rest}\r\n")));
                }
            }
            4 => {
                say(&format!("SEARCH TEXT {{{}+}}\r\n{mail}", mail.len()));
                status = "OK";
            }
            _ => {
                say("FETCH 1 BODY[]");
                text += pick(rng, &["", "+ out of place\r\n"]);
            }
        }
        text += &format!("{tag} {status}{}\r\n", pick(rng, &["", " Done", " No {7}"]));
        script.push(Speech::Reply {
            text,
            selected,
            plainly_none,
        });
    }
    script
}

/// Cuts after each line, as the stream does, and before each byte that `cuts_at` names.
fn pieces(text: &str, cuts_at: impl Fn(usize) -> bool) -> Vec<&[u8]> {
    let mut place = 0;
    let pieces = text.as_bytes().split_inclusive(|&byte| {
        place += 1;
        byte == b'\n' || cuts_at(place)
    });
    pieces.collect()
}

fn play(script: &[Speech], cuts_at: impl Fn(usize) -> bool + Copy, case: &str) {
    let mut dialogue = Dialogue::default();
    let read = |dialogue: &mut Dialogue, text: &str| {
        for piece in pieces(text, cuts_at) {
            // The crate may give up here, and the borrower may carry on regardless.
            let is_open = dialogue.allows_write(b"a9 STORE") || dialogue.is_in_sync();
            assert!(!is_open, "{case}: in {text:?}");
            dialogue.on_read(piece);
        }
    };
    for speech in script {
        match speech {
            Speech::Client(text) => {
                assert!(dialogue.allows_write(text.as_bytes()), "{case}: {text:?}");
                (pieces(text, cuts_at).iter()).for_each(|piece| dialogue.on_write(piece));
                dialogue.on_flush();
            }
            Speech::Invitation(text) => read(&mut dialogue, text),
            Speech::Reply {
                text,
                selected,
                plainly_none,
            } => {
                read(&mut dialogue, text);
                let found = [
                    dialogue.is_in_sync(),
                    !dialogue.has_ended(),
                    dialogue.irreversible().is_none(),
                    !dialogue.capabilities.has("FORGED"),
                    dialogue.may_have_selection() != *plainly_none,
                    dialogue.needs_reset() || !selected,
                ];
                assert_eq!(found, [true; 6], "{case}: after {text:?}");
            }
        }
    }
}

#[test]
fn the_dialogue_follows_any_session_however_its_bytes_arrive() {
    for seed in 0..SEEDS {
        let script = session(&mut Rng::with_seed(seed));
        play(&script, |_| true, &format!("seed {seed}, byte by byte"));
        let lengths = script.iter().map(|speech| match speech {
            Speech::Client(text) | Speech::Invitation(text) | Speech::Reply { text, .. } => {
                text.len()
            }
        });
        for cut in 0..lengths.max().unwrap() {
            let case = format!("seed {seed}, cut at {cut}");
            play(&script, |place| place == cut, &case);
        }
    }
}
