//! A certificate authority, and a server certificate that it signed.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, DnType, IsCa, Issuer,
    KeyIdMethod, KeyPair, NameConstraints, RevokedCertParams, date_time_ymd,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::HOST;

/// A fresh authority, and its certificate for `localhost` and 127.0.0.1.
#[derive(Clone, Debug)]
pub struct Certificates {
    issuer: Arc<Issuer<'static, KeyPair>>,
    ca: String,
    server: String,
    server_key: String,
}

impl Certificates {
    /// Makes an authority that nothing trusts yet.
    pub fn new() -> Self {
        Self::limited_by(None)
    }

    /// The same, for an authority that may vouch only for some names.
    pub fn limited_by(constraints: Option<NameConstraints>) -> Self {
        let ca_key = KeyPair::generate().unwrap();
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.name_constraints = constraints;
        ca.distinguished_name
            .push(DnType::CommonName, "ebbpool test authority");
        let ca_pem = ca.self_signed(&ca_key).unwrap().pem();

        let issuer = Arc::new(Issuer::new(ca, ca_key));
        let server = CertificateParams::new(["localhost".into(), HOST.into()]).unwrap();
        let (server, server_key) = sign(&server, &issuer);
        Self {
            issuer,
            ca: ca_pem,
            server,
            server_key,
        }
    }

    /// Another certificate from this authority, and its key, both as PEM.
    pub fn issue(&self, params: &CertificateParams) -> (String, String) {
        sign(params, &self.issuer)
    }

    /// This authority's list of revoked certificates, as PEM. It holds the one with `serial`.
    pub fn revocation_list(&self, serial: u64) -> String {
        let revoked = RevokedCertParams {
            serial_number: serial.into(),
            revocation_time: date_time_ymd(2020, 1, 1),
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: date_time_ymd(2020, 1, 1),
            next_update: date_time_ymd(4000, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![revoked],
            key_identifier_method: KeyIdMethod::Sha256,
        };
        list.signed_by(&self.issuer).unwrap().pem().unwrap()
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

fn sign(params: &CertificateParams, issuer: &Issuer<'_, KeyPair>) -> (String, String) {
    let key = KeyPair::generate().unwrap();
    let certificate = params.signed_by(&key, issuer).unwrap();
    (certificate.pem(), key.serialize_pem())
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
