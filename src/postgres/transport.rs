//! The byte stream under the wire: a socket, with or without TLS.

use std::any::TypeId;
use std::io;
use std::pin::Pin;
use std::sync::Arc;

use bytes::BytesMut;
use postgres::config::{SslMode, SslNegotiation};
use postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use postgres::{Config, NoTls, Socket};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::error::BoxError;

pub(super) type BoxFuture<T> = Pin<Box<dyn Future<Output = Result<T, BoxError>> + Send>>;

pub(super) trait Io: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

pub(super) enum Transport {
    Plain(Box<dyn Io>),
    Tls(Box<dyn TlsStream + Unpin + Send>),
}

impl Transport {
    pub(super) fn io(&mut self) -> Pin<&mut dyn Io> {
        Pin::new(match self {
            Self::Plain(socket) => &mut **socket,
            Self::Tls(stream) => stream,
        })
    }

    pub(super) fn channel_binding(&self) -> ChannelBinding {
        match self {
            Self::Plain(_) => ChannelBinding::none(),
            Self::Tls(stream) => stream.channel_binding(),
        }
    }
}

/// A failure of the link rather than of TLS, which the driver would report it as.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(super) struct LinkError(#[from] pub(super) io::Error);

type Handshake = dyn Fn(&str, Socket) -> Result<BoxFuture<Transport>, BoxError> + Send + Sync;

/// A user's TLS connector. It is `None` for [`NoTls`].
#[derive(Clone)]
pub(super) struct Tls(Option<Arc<Handshake>>);

impl Tls {
    pub(super) fn new<T>(connector: T) -> Self
    where
        T: MakeTlsConnect<Socket> + Clone + Send + Sync + 'static,
        T::Stream: Send,
        <T::TlsConnect as TlsConnect<Socket>>::Future: Send,
    {
        // The driver's own way to tell is private.
        if TypeId::of::<T>() == TypeId::of::<NoTls>() {
            return Self(None);
        }
        Self(Some(Arc::new(move |name, socket| {
            let connect = (connector.clone().make_tls_connect(name)).map_err(Into::into)?;
            let handshake = connect.connect(socket);
            Ok(Box::pin(async {
                let stream = handshake.await.map_err(Into::into)?;
                Ok(Transport::Tls(Box::new(stream)))
            }))
        })))
    }
}

/// How to secure a TCP connection to one host.
#[derive(Clone)]
pub(super) struct Security {
    tls: Tls,
    mode: SslMode,
    negotiation: SslNegotiation,
    /// What the certificate must name.
    name: Option<String>,
}

impl Security {
    pub(super) fn new(config: &Config, tls: Tls, name: Option<&str>) -> Self {
        Self {
            tls,
            mode: config.get_ssl_mode(),
            negotiation: config.get_ssl_negotiation(),
            name: name.map(str::to_owned),
        }
    }

    /// Negotiates TLS by the rules that the driver would follow.
    pub(super) async fn negotiate(&self, mut socket: Socket) -> Result<Transport, BoxError> {
        let is_optional = self.mode == SslMode::Prefer;
        if self.mode == SslMode::Disable || (is_optional && self.tls.0.is_none()) {
            return Ok(Transport::Plain(Box::new(socket)));
        }
        match self.negotiation {
            SslNegotiation::Direct if is_optional => {
                return Err("sslnegotiation=direct needs sslmode=require".into());
            }
            SslNegotiation::Direct => {}
            _ if offers_tls(&mut socket).await? => {}
            _ if is_optional => return Ok(Transport::Plain(Box::new(socket))),
            _ => return Err("server does not support TLS".into()),
        }
        let handshake = (self.tls.0.as_ref()).ok_or("no TLS implementation configured")?;
        let name = (self.name.as_ref()).ok_or("no hostname provided for TLS handshake")?;
        handshake(name, socket)?.await
    }
}

async fn offers_tls(socket: &mut Socket) -> Result<bool, LinkError> {
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await?;
    // One byte and no more: what follows it must pass through TLS.
    Ok(socket.read_u8().await? == b'S')
}
