//! Builds the driver's settings from parameters.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use postgres::Config;
use postgres::config::{self as driver, ChannelBinding, LoadBalanceHosts, SslNegotiation};

use super::{DEFAULT_PORT, Params, ParseError, refuse};
use crate::postgres::SessionAttrs;
use crate::postgres::startup::StartupSettings;

/// libpq's `sslmode`, from the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::postgres) enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl SslMode {
    pub(super) fn requires_tls(self) -> bool {
        self >= Self::Require
    }
}

impl Params {
    /// Everything but `target_session_attrs`, the start-up settings and those of the TLS connector.
    pub(in crate::postgres) fn config(
        &self,
        default_host: Option<&str>,
    ) -> Result<Config, ParseError> {
        self.refuse_unsupported()?;
        let mut config = Config::new();
        self.set_hosts(&mut config, default_host)?;
        self.set_login(&mut config);
        self.set_protection(&mut config)?;
        self.set_timeouts(&mut config)?;
        Ok(config)
    }

    pub(in crate::postgres) fn ssl_mode(&self) -> Result<SslMode, ParseError> {
        let modes = [
            ("disable", SslMode::Disable),
            ("allow", SslMode::Allow),
            ("prefer", SslMode::Prefer),
            ("require", SslMode::Require),
            ("verify-ca", SslMode::VerifyCa),
            ("verify-full", SslMode::VerifyFull),
            // node-postgres's word, which Heroku's URLs often carry.
            ("no-verify", SslMode::Require),
        ];
        Ok(self.choice("sslmode", &modes)?.unwrap_or(SslMode::Prefer))
    }

    pub(in crate::postgres) fn session_attrs(&self) -> Result<SessionAttrs, ParseError> {
        let choices = SessionAttrs::ALL.map(|attrs| (attrs.name(), attrs));
        let attrs = self.choice("target_session_attrs", &choices)?;
        Ok(attrs.unwrap_or(SessionAttrs::Any))
    }

    pub(in crate::postgres) fn startup_settings(&self) -> StartupSettings {
        let setting = |name| {
            let value = self.text(name)?;
            // libpq's word for no value. A schema may really have that name.
            let is_unset = name != "search_path" && value.eq_ignore_ascii_case("default");
            (!is_unset).then(|| (name, value.to_owned()))
        };
        let names = ["search_path", "timezone", "datestyle", "geqo"];
        StartupSettings(names.into_iter().filter_map(setting).collect())
    }

    /// To ignore one of these would reach another server, or with less protection.
    fn refuse_unsupported(&self) -> Result<(), ParseError> {
        let unsupported = ["replication", "require_auth", "requirepeer", "sslcrldir"];
        self.refuse_any(&unsupported, "is not supported")?;
        self.choice("gssencmode", &[("disable", ()), ("prefer", ())])?;
        if self.text("client_encoding").is_some() {
            let names_of_utf8 = ["UTF8", "UTF-8", "unicode", "auto"].map(|name| (name, ()));
            self.choice("client_encoding", &names_of_utf8)?;
        }
        Ok(())
    }

    fn set_hosts(&self, config: &mut Config, default: Option<&str>) -> Result<(), ParseError> {
        let (hosts, addresses) = (self.list("host"), self.list("hostaddr"));
        if !hosts.is_empty() && !addresses.is_empty() && hosts.len() != addresses.len() {
            return self.invalid("hostaddr", "must have one address for each host");
        }
        for address in &addresses {
            let Ok(address) = address.parse::<IpAddr>() else {
                return self.invalid("hostaddr", "must hold numeric addresses");
            };
            config.hostaddr(address);
        }
        let count = hosts.len().max(addresses.len()).max(1);
        for index in 0..count {
            let host = hosts.get(index).copied().filter(|host| !host.is_empty());
            let host = match addresses.get(index) {
                // The address is what is dialled, and TLS needs a name to go with it.
                Some(address) => host.filter(|host| !is_folder(host)).or(Some(address)),
                None => host.or(default),
            };
            match host {
                Some(host) if is_folder(host) || is_host_name(host) => config.host(host),
                Some(_) => {
                    return self.invalid("host", "must be a name, an address or a socket's folder");
                }
                None => return refuse("no host is named; give a name, an address or a folder"),
            };
        }

        let ports = self.list("port");
        if ports.len() > 1 && ports.len() != count {
            return self.invalid("port", "must be one number, or one for each host");
        }
        for port in ports {
            match port.parse() {
                _ if port.is_empty() => config.port(DEFAULT_PORT),
                Ok(port @ 1..) => config.port(port),
                _ => return self.invalid("port", "must be a number from 1 to 65535"),
            };
        }
        let orders = [
            ("disable", LoadBalanceHosts::Disable),
            ("random", LoadBalanceHosts::Random),
        ];
        if let Some(order) = self.choice("load_balance_hosts", &orders)? {
            config.load_balance_hosts(order);
        }
        Ok(())
    }

    fn set_login(&self, config: &mut Config) {
        if let Some(user) = self.text("user") {
            config.user(user);
        }
        if let Some(password) = self.password() {
            config.password(password);
        }
        if let Some(dbname) = self.text("dbname") {
            config.dbname(dbname);
        }
        let name = self.text("application_name");
        if let Some(name) = name.or(self.text("fallback_application_name")) {
            config.application_name(name);
        }
        if let Some(options) = self.text("options") {
            config.options(options);
        }
    }

    fn set_protection(&self, config: &mut Config) -> Result<(), ParseError> {
        let mode = self.ssl_mode()?;
        config.ssl_mode(match mode {
            SslMode::Disable => driver::SslMode::Disable,
            SslMode::Allow | SslMode::Prefer => driver::SslMode::Prefer,
            _ => driver::SslMode::Require,
        });
        let is_direct = [("postgres", false), ("direct", true)];
        if self.choice("sslnegotiation", &is_direct)? == Some(true) {
            if !mode.requires_tls() {
                return self.invalid("sslnegotiation", "needs an `sslmode` of `require` or more");
            }
            config.ssl_negotiation(SslNegotiation::Direct);
        }
        let bindings = [
            ("disable", ChannelBinding::Disable),
            ("prefer", ChannelBinding::Prefer),
            ("require", ChannelBinding::Require),
        ];
        if let Some(binding) = self.choice("channel_binding", &bindings)? {
            config.channel_binding(binding);
        }
        Ok(())
    }

    fn set_timeouts(&self, config: &mut Config) -> Result<(), ParseError> {
        let seconds = |key| {
            let positive = self.number(key)?.filter(|&seconds| seconds > 0);
            Ok(positive.map(|seconds| Duration::from_secs(seconds.into())))
        };
        if let Some(timeout) = seconds("connect_timeout")? {
            config.connect_timeout(timeout);
        }
        if let Some(idle) = seconds("keepalives_idle")? {
            config.keepalives_idle(idle);
        }
        if let Some(interval) = seconds("keepalives_interval")? {
            config.keepalives_interval(interval);
        }
        if let Some(count) = self.number("keepalives_count")?.filter(|&count| count > 0) {
            config.keepalives_retries(count);
        }
        if let Some(enabled) = self.number("keepalives")? {
            config.keepalives(enabled != 0);
        }
        // Zero is kept: it turns off the manager's default.
        if let Some(milliseconds) = self.number("tcp_user_timeout")? {
            config.tcp_user_timeout(Duration::from_millis(milliseconds.into()));
        }
        Ok(())
    }
}

fn is_folder(host: &str) -> bool {
    cfg!(unix) && host.starts_with('/')
}

/// Anything else is a mistake that may hold a password, and must not reach the resolver.
fn is_host_name(host: &str) -> bool {
    let is_name = |name: &str| {
        name.chars()
            .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    };
    let (address, zone) = host.split_once('%').unwrap_or((host, ""));
    is_name(host) || (address.parse::<Ipv6Addr>().is_ok() && is_name(zone))
}
