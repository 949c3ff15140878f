//! Ports that no parallel test can take.

use std::net::{Ipv4Addr, SocketAddr};

use socket2::{Domain, Socket, Type};

/// A reserved port on 127.0.0.1. It refuses connections until a server listens on it.
///
/// Linux hands out no port that is bound, but lets a server listen beside a socket that is only
/// bound, if both set `SO_REUSEADDR`. So the port stays ours while its server is down.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    _reservation: Socket,
}

impl Port {
    /// Reserves a free port.
    pub fn reserve() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        let any = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        socket.bind(&any.into()).unwrap();
        Self {
            address: socket.local_addr().unwrap().as_socket().unwrap(),
            _reservation: socket,
        }
    }

    /// 127.0.0.1 and this port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
