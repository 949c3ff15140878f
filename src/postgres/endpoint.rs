//! Has the driver connect to one address, and takes the socket from it.
//!
//! Told that TLS is required and direct, the driver hands its socket to a connector before it has
//! sent a byte. The connector here negotiates what the user asked for, and returns any stream.

use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use postgres::config::{SslMode, SslNegotiation};
use postgres::tls::{MakeTlsConnect, TlsConnect, TlsStream};
use postgres::{Client, Config, Socket};

use super::error::BoxError;
use super::transport::{BoxFuture, LinkError, Security, Transport};

/// Where one session's server is. A cancel request must go to the same place.
#[derive(Clone)]
pub(super) enum Endpoint {
    Tcp(SocketAddr, Security),
    /// The socket's folder, and the port in its name. As with libpq, there is no TLS.
    #[cfg(unix)]
    Unix(std::path::PathBuf, u16),
}

impl Endpoint {
    /// Connects by `deadline`, and gives the driver what `wrap` makes of the transport.
    ///
    /// `config` names this endpoint's host, or no host.
    pub(super) fn dial<S>(
        &self,
        mut config: Config,
        deadline: Option<Instant>,
        wrap: impl FnOnce(Transport) -> BoxFuture<S> + Send + 'static,
    ) -> Result<Client, postgres::Error>
    where
        S: TlsStream + Unpin + Send + 'static,
    {
        config.ssl_mode(SslMode::Require);
        config.ssl_negotiation(SslNegotiation::Direct);
        if let Some(deadline) = deadline {
            config.connect_timeout(deadline.saturating_duration_since(Instant::now()));
        }
        let open = self.aim(&mut config);
        let connect = move |socket| -> BoxFuture<S> {
            let attempt = async { wrap(open?(socket).await?).await };
            Box::pin(async move {
                let Some(deadline) = deadline else {
                    return attempt.await;
                };
                let late = io::Error::new(io::ErrorKind::TimedOut, super::error::TIMEOUT);
                (tokio::time::timeout_at(deadline.into(), attempt).await)
                    .map_err(|_| LinkError(late))?
            })
        };
        config.connect(Connector(Some(Box::new(connect))))
    }

    /// Points `config` here. Returns what turns the driver's socket into the transport.
    fn aim(&self, config: &mut Config) -> Result<Connect<Transport>, LinkError> {
        match self.clone() {
            Self::Tcp(address, security) => {
                set_address(config, address);
                if config.get_ports().is_empty() {
                    config.port(address.port());
                }
                Ok(Box::new(|socket| {
                    Box::pin(async move { security.negotiate(socket).await })
                }))
            }
            // The driver calls no connector on a Unix socket. So it is given a listener of ours as
            // its next host, and that connection is swapped for the real one.
            #[cfg(unix)]
            Self::Unix(folder, port) => {
                let listener = std::net::TcpListener::bind((std::net::Ipv4Addr::LOCALHOST, 0))?;
                let stand_in = listener.local_addr()?;
                if config.get_ports().len() < config.get_hosts().len() {
                    config.port(port);
                }
                config.host(&stand_in.ip().to_string());
                config.port(stand_in.port());
                config.load_balance_hosts(postgres::config::LoadBalanceHosts::Disable);
                Ok(Box::new(move |socket| {
                    drop((socket, listener));
                    Box::pin(async move {
                        let path = folder.join(format!(".s.PGSQL.{port}"));
                        let socket = tokio::net::UnixStream::connect(path).await;
                        Ok(Transport::Plain(Box::new(socket.map_err(LinkError)?)))
                    })
                }))
            }
        }
    }
}

/// A `hostaddr` cannot hold the zone of a link-local address, so that goes by the host's name.
fn set_address(config: &mut Config, address: SocketAddr) {
    let zone = match address {
        SocketAddr::V6(address) if address.scope_id() != 0 => format!("%{}", address.scope_id()),
        _ => String::new(),
    };
    if config.get_hosts().is_empty() {
        config.host(&format!("{}{zone}", address.ip()));
    }
    if config.get_hostaddrs().is_empty() && zone.is_empty() {
        config.hostaddr(address.ip());
    }
}

type Connect<S> = Box<dyn FnOnce(Socket) -> BoxFuture<S> + Send>;

/// Serves the one attempt that has a host name.
struct Connector<S>(Option<Connect<S>>);

impl<S: TlsStream + Unpin> MakeTlsConnect<Socket> for Connector<S> {
    type Stream = S;
    type TlsConnect = Attempt<S>;
    type Error = &'static str;

    fn make_tls_connect(&mut self, name: &str) -> Result<Attempt<S>, Self::Error> {
        let connect = self.0.take_if(|_| !name.is_empty());
        (connect.map(Attempt)).ok_or("a Unix socket needs a free port on the loopback interface")
    }
}

struct Attempt<S>(Connect<S>);

impl<S: TlsStream + Unpin> TlsConnect<Socket> for Attempt<S> {
    type Stream = S;
    type Error = BoxError;
    type Future = BoxFuture<S>;

    fn connect(self, socket: Socket) -> BoxFuture<S> {
        self.0(socket)
    }
}

#[cfg(test)]
mod tests {
    use postgres::config::Host;

    use super::*;

    #[test]
    fn an_address_keeps_its_zone() {
        let mut config = Config::new();
        set_address(&mut config, "[::1%1]:5432".parse().unwrap());
        assert_eq!(config.get_hosts(), [Host::Tcp("::1%1".into())]);
        assert!(config.get_hostaddrs().is_empty());
    }
}
