//! Chooses among the hosts of a [`Config`], and among each host's addresses.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use postgres::Config;
use postgres::config::{LoadBalanceHosts, TargetSessionAttrs};

use super::connect::{Connector, Target};
use super::conninfo::DEFAULT_PORT;
use super::error::{BoxError, Error, Step};
use super::session::Session;
use super::session_attrs::{Mismatch, SessionAttrs};
use super::startup::StartupSettings;
use crate::Failure;
use crate::insight::Chain;

/// How long a host that failed is tried last.
const PENALTY: Duration = Duration::from_secs(30);

/// A way to log in that replaces [`Connector::open`].
pub(super) type LogIn =
    dyn Fn(&Connector, &Config, &Target, Duration) -> Result<Session, Error> + Send + Sync;

/// What one manager wants of its hosts, and what it has learned of them.
#[derive(Default)]
pub(super) struct Hosts {
    /// If set, it overrides the `Config`'s.
    pub(super) attrs: Option<SessionAttrs>,
    /// libpq's way to log in. With it, as in libpq, a host's refusal ends the search.
    pub(super) libpq: Option<Box<LogIn>>,
    pub(super) startup: StartupSettings,
    penalties: Penalties,
}

/// A host or address that a connect has yet to try.
struct Candidate {
    target: Target,
    /// Whether it was moved to the end for an earlier failure.
    is_deferred: bool,
}

impl Hosts {
    /// The kind of session to open. It is taken out of `config`, or the driver would ask too.
    pub(super) fn take_attrs(&self, config: &mut Config) -> SessionAttrs {
        let attrs = self.attrs.unwrap_or_else(|| SessionAttrs::of(config));
        config.target_session_attrs(TargetSessionAttrs::Any);
        attrs
    }

    /// Opens a session to the first host that fits `attrs`. Each address gets the `connect_timeout`
    /// of `config`, or else an equal part of `timeout`, so that a silent one leaves time for the next.
    pub(super) fn open(
        &self,
        connector: &Connector,
        config: &Config,
        attrs: SessionAttrs,
        timeout: Duration,
    ) -> Result<Session, Error> {
        let start = Instant::now();
        let mut queue = VecDeque::new();
        let hosts = targets(config).map_err(|why| Step::Validate.failed(why))?;
        put_first(&mut queue, hosts.clone(), config);

        let (mut errors, mut fallback) = (Vec::new(), None);
        while let Some(Candidate {
            target,
            is_deferred,
        }) = queue.pop_front()
        {
            let is_late = start.elapsed() >= timeout && !errors.is_empty();
            if is_late || (is_deferred && fallback.is_some()) {
                break;
            }
            if !is_deferred && self.penalties.applies_to(&target, Instant::now()) {
                let is_deferred = true;
                queue.push_back(Candidate {
                    target,
                    is_deferred,
                });
                continue;
            }
            // A fallback needs time for its set-up.
            let share =
                |attempts| share_of(timeout, start, attempts + usize::from(fallback.is_some()));
            let attempt = match look_up(&target) {
                Ok(addresses) if !addresses.is_empty() => {
                    self.penalties.lift(&target);
                    put_first(&mut queue, addresses, config);
                    continue;
                }
                Ok(_) => {
                    let limit = match config.get_connect_timeout() {
                        Some(&limit) => limit.min(share(1)),
                        None => share(1 + queue.len()),
                    };
                    self.log_in(connector, config, &target, attrs, limit)
                }
                Err(error) => Err(failed_at(&target, error)),
            };
            match attempt {
                Ok((session, true)) => return Ok(session),
                Ok((session, false)) if attrs == SessionAttrs::PreferStandby => {
                    fallback.get_or_insert(session);
                }
                Ok((_, false)) => {
                    let error = failed_at(&target, Mismatch(attrs));
                    errors.push((target, error));
                }
                Err(error) => {
                    if error.failure() == Failure::Transient {
                        self.penalties.impose(&target);
                    } else if self.libpq.is_some() {
                        // libpq stops here, but would have tried the deferred hosts first.
                        queue.retain(|candidate| candidate.is_deferred);
                    }
                    errors.push((target, error));
                }
            }
        }
        fallback.ok_or_else(|| combine(&hosts, errors))
    }

    /// A new session, and whether it fits `attrs`.
    fn log_in(
        &self,
        connector: &Connector,
        config: &Config,
        target: &Target,
        attrs: SessionAttrs,
        limit: Duration,
    ) -> Result<(Session, bool), Error> {
        let start = Instant::now();
        let left = || limit.saturating_sub(start.elapsed());
        let mut session = self.startup.log_in(config, |config| match &self.libpq {
            Some(log_in) => log_in(connector, config, target, left()),
            None => connector.open(config, target, left()),
        })?;
        let fits = session.within(left(), |session| {
            self.startup.ensure(session)?;
            attrs
                .fits(session)
                .map_err(|error| failed_at(target, error))
        })?;
        self.penalties.lift(target);
        Ok((session, fits))
    }
}

/// When each host or address last failed.
#[derive(Default)]
struct Penalties(Mutex<HashMap<String, Instant>>);

impl Penalties {
    fn impose(&self, target: &Target) {
        let mut failures = self.0.lock();
        // A name's addresses can change without end.
        failures.retain(|_, failed| failed.elapsed() < 10 * PENALTY);
        failures.insert(target.to_string(), Instant::now());
    }

    fn lift(&self, target: &Target) {
        self.0.lock().remove(&target.to_string());
    }

    /// Whether to try `target` last. When a penalty ends, only one connect tries the host in its
    /// usual place, since it may still be silent.
    fn applies_to(&self, target: &Target, now: Instant) -> bool {
        match self.0.lock().get_mut(&target.to_string()) {
            Some(failed) if now >= *failed + PENALTY => {
                *failed = now;
                false
            }
            failed => failed.is_some(),
        }
    }
}

fn targets(config: &Config) -> Result<Vec<Target>, &'static str> {
    let (hosts, hostaddrs) = (config.get_hosts(), config.get_hostaddrs());
    let (count, ports) = (hosts.len().max(hostaddrs.len()), config.get_ports());
    if ![0, count].contains(&hosts.len().min(hostaddrs.len())) {
        return Err("the numbers of hosts and of hostaddrs differ");
    }
    if ports.len() > 1 && ports.len() != count {
        return Err("the numbers of hosts and of ports differ");
    }
    let target = |index| {
        let mut target = Target {
            host: hosts.get(index).cloned(),
            address: None,
            port: *ports.get(index).or(ports.first()).unwrap_or(&DEFAULT_PORT),
        };
        let ip = (hostaddrs.get(index).copied()).or_else(|| target.name()?.parse().ok());
        target.address = ip.map(|ip| SocketAddr::new(ip, target.port));
        target
    };
    Ok((0..count).map(target).collect())
}

/// A target for each address of a name, since they can be servers of different kinds.
fn look_up(target: &Target) -> io::Result<Vec<Target>> {
    let (Some(name), None) = (target.name(), target.address) else {
        return Ok(Vec::new());
    };
    let at = |address| Target {
        address: Some(address),
        ..target.clone()
    };
    Ok((name, target.port).to_socket_addrs()?.map(at).collect())
}

/// An equal part, for each of `attempts`, of what is left of a `timeout` that began at `start`.
fn share_of(timeout: Duration, start: Instant, attempts: usize) -> Duration {
    let attempts = u32::try_from(attempts).unwrap_or(u32::MAX);
    timeout.saturating_sub(start.elapsed()) / attempts.max(1)
}

fn put_first(queue: &mut VecDeque<Candidate>, mut targets: Vec<Target>, config: &Config) {
    if config.get_load_balance_hosts() == LoadBalanceHosts::Random {
        fastrand::shuffle(&mut targets);
    }
    for target in targets.into_iter().rev() {
        let is_deferred = false;
        queue.push_front(Candidate {
            target,
            is_deferred,
        });
    }
}

fn failed_at(target: &Target, cause: impl Into<BoxError>) -> Error {
    Step::Connect(target.to_string()).failed(cause)
}

/// Picks the error that the pool retries soonest, since one host that recovers is enough. If that
/// is a transient one with no SQLSTATE to keep, the result gives every host's reason instead.
fn combine(hosts: &[Target], mut errors: Vec<(Target, Error)>) -> Error {
    let is_transient = |error: &Error| error.failure() == Failure::Transient;
    let host_of = |target: &Target| (target.host.clone(), target.port);
    // A server often listens on only some of its name's addresses. Its refusal is what counts.
    let refusals = errors.iter().filter(|(_, error)| !is_transient(error));
    let refusing: Vec<_> = refusals.map(|(target, _)| host_of(target)).collect();
    errors.retain(|(target, error)| !is_transient(error) || !refusing.contains(&host_of(target)));

    let reason = |(target, error): &(Target, Error)| format!("{target}: {}", Chain(error.reason()));
    let reasons: Vec<_> = errors.iter().map(reason).collect();
    let soonest = (errors.into_iter().map(|(_, error)| error))
        .max_by_key(|error| (is_transient(error), error.failure() == Failure::ServerFull));
    match soonest {
        None => Step::Validate.failed("both host and hostaddr are missing"),
        Some(error) if reasons.len() == 1 || error.code().is_some() || !is_transient(&error) => {
            error
        }
        Some(_) => {
            let hosts: Vec<_> = hosts.iter().map(Target::to_string).collect();
            Step::Connect(hosts.join(", ")).failed(reasons.join("; "))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_outweighs_its_own_hosts_dead_address_but_not_another_host() {
        for (text, failure) in [
            ("host=a,a", Failure::Permanent),
            ("host=a,b", Failure::Transient),
        ] {
            let hosts = targets(&text.parse().unwrap()).unwrap();
            let errors = [failed_at(&hosts[0], "down"), Step::Validate.failed("wrong")];
            let error = combine(&hosts, hosts.iter().cloned().zip(errors).collect());
            assert_eq!(error.failure(), failure, "{error:#}");
            assert!(format!("{error:#}").contains("wrong"), "{error:#}");
        }
    }

    #[test]
    fn after_a_penalty_one_connect_tries_the_host_in_its_turn() {
        let hosts = targets(&"host=a,b".parse().unwrap()).unwrap();
        let penalties = Penalties::default();
        penalties.impose(&hosts[0]);
        let now = Instant::now();
        assert!(penalties.applies_to(&hosts[0], now));
        assert!(!penalties.applies_to(&hosts[1], now));
        assert!(!penalties.applies_to(&hosts[0], now + PENALTY));
        assert!(penalties.applies_to(&hosts[0], now + PENALTY));
        penalties.lift(&hosts[0]);
        assert!(!penalties.applies_to(&hosts[0], now + PENALTY));
    }
}
