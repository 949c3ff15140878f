//! Chooses among the hosts of a [`Config`].

use std::time::{Duration, Instant};

use postgres::Config;
use postgres::config::LoadBalanceHosts;

use super::connect::{Connector, Target, share_of};
use super::error::{Error, Step};
use super::session::Session;

const DEFAULT_PORT: u16 = 5432;

/// Opens a session to the first host that accepts one. Each gets the `connect_timeout` of `config`,
/// or else an equal part of `timeout`, so that a silent one leaves time for the next.
pub(super) fn open(
    connector: &Connector,
    config: &Config,
    timeout: Duration,
) -> Result<Session, Error> {
    let start = Instant::now();
    let mut targets = targets(config).map_err(|why| Step::Validate.failed(why))?;
    if config.get_load_balance_hosts() == LoadBalanceHosts::Random {
        fastrand::shuffle(&mut targets);
    }
    let mut last_error = Step::Validate.failed("both host and hostaddr are missing");
    for (tried, target) in targets.iter().enumerate() {
        let limit = match config.get_connect_timeout() {
            Some(&limit) => limit.min(share_of(timeout, start, 1)),
            None => share_of(timeout, start, targets.len() - tried),
        };
        match connector.open(config, target, limit) {
            Ok(session) => return Ok(session),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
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
    let target = |index| Target {
        host: hosts.get(index).cloned(),
        hostaddr: hostaddrs.get(index).copied(),
        port: *ports.get(index).or(ports.first()).unwrap_or(&DEFAULT_PORT),
    };
    Ok((0..count).map(target).collect())
}
