//! A certificate authority, and a server certificate that it signed.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::HOST;

/// A fresh authority, and its certificate for `localhost` and 127.0.0.1.
#[derive(Clone, Debug)]
pub struct Certificates {
    ca: String,
    server: String,
    server_key: String,
}

impl Certificates {
    /// Makes an authority that nothing trusts yet.
    pub fn new() -> Self {
        let ca_key = KeyPair::generate().unwrap();
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.distinguished_name
            .push(DnType::CommonName, "ebbpool test authority");
        let ca_pem = ca.self_signed(&ca_key).unwrap().pem();

        let key = KeyPair::generate().unwrap();
        let server = CertificateParams::new(["localhost".into(), HOST.into()]).unwrap();
        let server = server.signed_by(&key, &Issuer::new(ca, ca_key)).unwrap();
        Self {
            ca: ca_pem,
            server: server.pem(),
            server_key: key.serialize_pem(),
        }
    }

    /// The authority's certificate.
    pub fn ca_pem(&self) -> &str {
        &self.ca
    }

    /// The server's certificate.
    pub fn server_pem(&self) -> &str {
        &self.server
    }

    /// The server's private key.
    pub fn server_key_pem(&self) -> &str {
        &self.server_key
    }

    /// A client's settings that trust this authority alone.
    pub fn client_config(&self) -> ClientConfig {
        trusting(&self.ca)
    }

    /// A `postgres` connector that trusts this authority alone.
    pub fn postgres_tls(&self) -> MakeRustlsConnect {
        MakeRustlsConnect::new(self.client_config())
    }
}

impl Default for Certificates {
    fn default() -> Self {
        Self::new()
    }
}

pub(crate) fn trusting(ca_pem: &str) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    let ca = CertificateDer::from_pem_slice(ca_pem.as_bytes()).unwrap();
    roots.add(ca).unwrap();
    #[expect(
        deprecated,
        reason = "tests on loopback need no post-quantum key exchange"
    )]
    let provider = rustls::crypto::ring::default_provider();
    ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth()
}
