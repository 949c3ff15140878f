//! The service that Dovecot 2.4 asks about an XOAUTH2 token.

use std::sync::Arc;
use std::{fmt, thread};

use serde_json::json;
use tiny_http::{Header, Request, Response, Server};

use super::Passwords;
use crate::HOST;

/// Vouches for a user whose token is their password.
pub(super) struct TokenService(Arc<Server>);

impl TokenService {
    pub(super) fn start(passwords: Passwords) -> Self {
        let server = Arc::new(Server::http((HOST, 0)).unwrap());
        let service = Self(server.clone());
        thread::spawn(move || {
            for request in server.incoming_requests() {
                let (status, body) = match owner(&request, &passwords) {
                    Some(name) => (200, json!({ "email": name })),
                    None => (401, json!({})),
                };
                let response = Response::from_string(body.to_string())
                    .with_status_code(status)
                    .with_header("Content-Type: application/json".parse::<Header>().unwrap());
                let _ = request.respond(response);
            }
        });
        service
    }

    pub(super) fn url(&self) -> String {
        format!("http://{}/", self.0.server_addr())
    }
}

fn owner(request: &Request, passwords: &Passwords) -> Option<String> {
    let mut values = request.headers().iter().map(|header| header.value.as_str());
    let token = values.find_map(|value| value.strip_prefix("Bearer "))?;
    let passwords = passwords.lock().unwrap();
    let (name, _) = passwords.iter().find(|(_, password)| *password == token)?;
    Some(name.clone())
}

impl Drop for TokenService {
    fn drop(&mut self) {
        self.0.unblock();
    }
}

impl fmt::Debug for TokenService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TokenService").field(&self.url()).finish()
    }
}
