//! Whom to trust, and the TLS handshake.

use std::sync::{Arc, OnceLock};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::error::BoxError;
use super::socket::Socket;
use super::{Error, Phase};
use crate::tls::{provider, system_roots};

pub(super) type TlsStream = StreamOwned<ClientConnection, Socket>;

/// Trusts the system's roots, which are read once for all pools.
pub(super) fn trust_system() -> Result<Arc<ClientConfig>, Error> {
    static CONFIG: OnceLock<Arc<ClientConfig>> = OnceLock::new();
    if let Some(config) = CONFIG.get() {
        return Ok(Arc::clone(config));
    }
    let (roots, is_complete) = system_roots().map_err(Error::Roots)?;
    let config = trust(roots)?;
    // A store read in part, as when descriptors ran out, is read again next time.
    if is_complete {
        CONFIG.get_or_init(|| Arc::clone(&config));
    }
    Ok(config)
}

/// Trusts only the certificates in `pem`.
pub(super) fn trust_pem(pem: &[u8]) -> Result<Arc<ClientConfig>, Error> {
    trust(parse_roots(pem).map_err(Error::Roots)?)
}

fn parse_roots(pem: &[u8]) -> Result<RootCertStore, BoxError> {
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem) {
        roots.add(certificate?)?;
    }
    if roots.is_empty() {
        return Err("expected the contents of a PEM file, with a BEGIN CERTIFICATE line".into());
    }
    Ok(roots)
}

fn trust(roots: RootCertStore) -> Result<Arc<ClientConfig>, Error> {
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(Error::Tls)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config))
}

pub(super) fn client(config: Arc<ClientConfig>, host: &str) -> Result<ClientConnection, Error> {
    let name = ServerName::try_from(host.to_owned())
        .map_err(|_| Error::Invalid("the host is not a name that a certificate can hold"))?;
    ClientConnection::new(config, name).map_err(Error::Tls)
}

pub(super) fn handshake(mut tls: ClientConnection, mut socket: Socket) -> Result<TlsStream, Error> {
    while tls.is_handshaking() {
        tls.complete_io(&mut socket)
            .map_err(|error| Error::io(Phase::Handshake, error))?;
    }
    Ok(StreamOwned::new(tls, socket))
}
