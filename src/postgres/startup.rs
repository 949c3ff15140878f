//! Server settings that a connection string names, such as `currentSchema`, or `PGTZ` does.
//!
//! The driver has no start-up parameters of the user's choice, so these go in `options`. A pooler
//! may refuse that parameter, or drop it silently.

use postgres::Config;
use postgres_protocol::escape::escape_literal;

use super::conninfo::is_space;
use super::error::{Error, Step};
use super::session::Session;

/// A pooler tracks these for each client, so a `SET` holds and reaches no other client.
const TRACKED: [&str; 2] = ["timezone", "datestyle"];

const SCHEMAS: &str = "SELECT pg_catalog.current_schemas(false)";

/// Each setting's name and value.
#[derive(Default)]
pub(super) struct StartupSettings(pub(super) Vec<(&'static str, String)>);

impl StartupSettings {
    pub(super) fn add_to(&self, config: &mut Config) {
        let mut options = Vec::from_iter(config.get_options().map(str::to_owned));
        let option = |(name, value): &(_, String)| format!("-c {name}={}", escape_option(value));
        options.extend(self.0.iter().map(option));
        if !options.is_empty() {
            config.options(&options.join(" "));
        }
    }

    /// Logs in with these settings, or without them if a pooler refuses them.
    pub(super) fn log_in(
        &self,
        config: &Config,
        log_in: impl Fn(&Config) -> Result<Session, Error>,
    ) -> Result<Session, Error> {
        let mut with_settings = config.clone();
        self.add_to(&mut with_settings);
        match log_in(&with_settings) {
            Err(error) if !self.0.is_empty() && error.is_unsupported_parameter() => log_in(config),
            result => result,
        }
    }

    /// Makes up for what a pooler did not pass on. `geqo` is left out, as it changes only plans.
    pub(super) fn ensure(&self, session: &mut Session) -> Result<(), Error> {
        if !session.is_behind_pooler() {
            return Ok(());
        }
        let mut run = |sql: String| session.column(&sql).map_err(|e| Step::Apply.failed(e));
        for (name, value) in &self.0 {
            let value = escape_literal(value);
            let set = |local| format!("SELECT pg_catalog.set_config('{name}', {value}, {local})");
            if TRACKED.contains(name) {
                run(set(false))?;
            } else if *name == "search_path" {
                // A lasting `SET` could miss the next transaction, and reach another client's.
                let paths = run(format!("{SCHEMAS}; {}; {SCHEMAS}", set(true)))?;
                if paths.first() != paths.last() {
                    return Err(Step::Validate.failed(
                        "the pooler does not pass on the schema, and the server's `search_path` \
                         is another; set it with `ALTER ROLE … SET search_path`",
                    ));
                }
            }
        }
        Ok(())
    }
}

/// The server splits options at whitespace, unless a backslash precedes it.
fn escape_option(value: &str) -> String {
    let escape = |c| (c == '\\' || is_space(c)).then_some('\\');
    value
        .chars()
        .flat_map(|c| escape(c).into_iter().chain([c]))
        .collect()
}
