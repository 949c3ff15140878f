//! Who logs in, and how.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::capabilities::Capabilities;
use super::error::BoxError;
use super::{Error, Session};

type Client = imap::Client<imap::Connection>;

/// A user name with a password or a source of tokens. `Debug` shows no secret.
///
/// Quotes, spaces and accents all work. A line break or a NUL fails the connect with
/// [`Error::Invalid`], before anything is sent.
#[derive(Clone)]
pub struct Credentials {
    user: String,
    secret: Secret,
}

#[derive(Clone)]
enum Secret {
    Password(String),
    Token(Arc<dyn Fn() -> Result<String, BoxError> + Send + Sync>),
}

impl Credentials {
    /// Logs in with a password.
    pub fn password(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self {
            user: user.into(),
            secret: Secret::Password(password.into()),
        }
    }

    /// Logs in with XOAUTH2. `token` runs on a worker before each connect, and returns a current
    /// access token. White space around the token is ignored.
    pub fn xoauth2<E>(
        user: impl Into<String>,
        token: impl Fn() -> Result<String, E> + Send + Sync + 'static,
    ) -> Self
    where
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        Self {
            user: user.into(),
            secret: Secret::Token(Arc::new(move || token().map_err(Into::into))),
        }
    }

    /// Fetches the token, if there is one, and refuses text that would end a field early.
    pub(super) fn prepare(&self) -> Result<Login<'_>, Error> {
        let user = self.user.as_str();
        require_one_field(user, "the user name holds a line break, NUL or Ctrl-A")?;
        match &self.secret {
            Secret::Password(password) if password.contains(['\r', '\n', '\0']) => {
                Err(Error::Invalid("the password holds a line break or NUL"))
            }
            Secret::Password(password) => Ok(Login {
                user,
                secret: password.clone(),
                mechanism: Mechanism::Plain,
            }),
            Secret::Token(fetch) => {
                let token = fetch().map_err(Error::Token)?.trim().to_owned();
                require_one_field(&token, "the token holds a line break, NUL or Ctrl-A")?;
                Ok(Login {
                    user,
                    secret: token,
                    mechanism: Mechanism::XOAuth2,
                })
            }
        }
    }
}

fn require_one_field(text: &str, reason: &'static str) -> Result<(), Error> {
    if text.contains(['\r', '\n', '\0', '\x01']) {
        return Err(Error::Invalid(reason));
    }
    Ok(())
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("user", &self.user)
            .finish_non_exhaustive()
    }
}

/// The credentials of one attempt.
pub(super) struct Login<'a> {
    user: &'a str,
    secret: String,
    mechanism: Mechanism,
}

#[derive(Clone, Copy)]
enum Mechanism {
    Plain,
    XOAuth2,
}

/// The command that carries a [`Login`].
pub(super) enum Command {
    Login,
    Authenticate(&'static str),
}

impl Login<'_> {
    /// Picks a command that the server accepts, so that no secret is sent in vain.
    pub(super) fn command(&self, offered: &Capabilities) -> Result<Command, Error> {
        let login_allowed = !offered.has("LOGINDISABLED");
        // LOGIN saves a round trip, but its quoted strings are only defined for ASCII.
        let login_suits = login_allowed && self.user.is_ascii() && self.secret.is_ascii();
        match self.mechanism {
            Mechanism::Plain if !login_suits && offered.has("AUTH=PLAIN") => {
                Ok(Command::Authenticate("PLAIN"))
            }
            Mechanism::Plain if login_allowed => Ok(Command::Login),
            Mechanism::Plain => Err(Error::Unsuitable(
                "the IMAP server takes no password on this connection: it may need TLS or XOAUTH2",
            )),
            // Not every server lists it, and the token is sent only if the server asks for it.
            Mechanism::XOAuth2 if login_allowed || offered.has("AUTH=XOAUTH2") => {
                Ok(Command::Authenticate("XOAUTH2"))
            }
            Mechanism::XOAuth2 => Err(Error::Unsuitable(
                "the IMAP server does not offer XOAUTH2 on this connection",
            )),
        }
    }

    pub(super) fn send(&self, command: Command, client: Client) -> imap::Result<Session> {
        match command {
            Command::Login => client.login(self.user, &self.secret),
            Command::Authenticate(mechanism) => {
                client.authenticate(mechanism, &AnswerOnce(self.sasl_response().into()))
            }
        }
        .map_err(|(error, _client)| error)
    }

    /// The secret in each form that a server sees, and so could repeat.
    pub(super) fn secret_forms(&self) -> [String; 3] {
        [
            self.secret.clone(),
            self.secret.replace('\\', r"\\").replace('"', "\\\""),
            BASE64_STANDARD.encode(self.sasl_response()),
        ]
    }

    fn sasl_response(&self) -> String {
        let Self { user, secret, .. } = self;
        match self.mechanism {
            Mechanism::Plain => format!("\0{user}\0{secret}"),
            Mechanism::XOAuth2 => format!("user={user}\x01auth=Bearer {secret}\x01\x01"),
        }
    }
}

/// A second challenge reports a failure, and takes an empty answer.
struct AnswerOnce(Cell<String>);

impl imap::Authenticator for AnswerOnce {
    type Response = String;

    fn process(&self, _challenge: &[u8]) -> String {
        self.0.take()
    }
}
