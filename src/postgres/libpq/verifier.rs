//! Verifies a server's certificate as far as `sslmode` asks.
//!
//! rustls follows the web's rules. libpq also accepts three things that private servers commonly
//! have: a self-signed certificate that is its own root, a host name in the Common Name, and,
//! where nothing is verified, a certificate of X.509 version 1.

use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{VerifierBuilderError, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{NameConstraints, SubjectAltName};
use x509_cert::{Certificate, TbsCertificate};

use crate::postgres::conninfo::{ParseError, refuse};
use crate::tls::{provider, system_roots};

/// The authorities that may vouch for a server.
#[derive(Debug)]
pub(super) struct Trust {
    web: Arc<WebPkiServerVerifier>,
    /// The user's own roots. Under the system's, only the web's rules apply.
    private_roots: Vec<CertificateDer<'static>>,
}

impl Trust {
    pub(super) fn system() -> Result<Self, ParseError> {
        let web = system_roots()
            .and_then(|(roots, _)| Ok(web_verifier(roots, Vec::new())?))
            .or_else(|why| refuse(format!("cannot read the system's root certificates: {why}")))?;
        Ok(Self {
            web,
            private_roots: Vec::new(),
        })
    }

    /// `roots` must all be [in date](is_in_date).
    pub(super) fn private(
        roots: Vec<CertificateDer<'static>>,
        revocations: Vec<CertificateRevocationListDer<'static>>,
    ) -> Result<Self, VerifierBuilderError> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.clone());
        Ok(Self {
            web: web_verifier(store, revocations)?,
            private_roots: roots,
        })
    }

    fn verify_chain(
        &self,
        server: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        let is_self_signed = || decode(server).is_some_and(|it| it.issuer == it.subject);
        if self.private_roots.contains(server) && is_self_signed() {
            return Ok(());
        }
        match self
            .web
            .verify_server_cert(server, intermediates, host, &[], now)
        {
            // rustls looks at the name last, once the chain has passed.
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => Ok(()),
            result => result.map(drop),
        }
    }

    fn verify_name(
        &self,
        server: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
    ) -> Result<(), Error> {
        let by_web_rules = ParsedCertificate::try_from(server)
            .and_then(|parsed| verify_server_name(&parsed, host));
        by_web_rules.or_else(|error| {
            // rustls does not check a legacy name against an authority's name constraints, so one
            // is accepted only where no authority has any.
            let is_unconstrained = |authority| {
                decode(authority).is_some_and(|fields| fields.get::<NameConstraints>() == Ok(None))
            };
            let is_named = !self.private_roots.is_empty()
                && (self.private_roots.iter().chain(intermediates)).all(is_unconstrained)
                && decode(server).is_some_and(|fields| has_legacy_name(&fields, host));
            if is_named { Ok(()) } else { Err(error) }
        })
    }
}

#[derive(Debug)]
pub(super) struct Verifier {
    /// With none, any certificate will do, but the server must still hold its key.
    pub(super) trust: Option<Arc<Trust>>,
    pub(super) checks_name: bool,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(trust) = &self.trust {
            trust.verify_chain(server, intermediates, host, now)?;
            if self.checks_name {
                trust.verify_name(server, intermediates, host)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, server, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = match ParsedCertificate::try_from(server) {
            Ok(parsed) => parsed.subject_public_key_info(),
            Err(error) => decode(server)
                .and_then(|fields| fields.subject_public_key_info.to_der().ok())
                .ok_or(error)?
                .into(),
        };
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn web_verifier(
    roots: RootCertStore,
    revocations: Vec<CertificateRevocationListDer<'static>>,
) -> Result<Arc<WebPkiServerVerifier>, VerifierBuilderError> {
    WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider())
        .with_crls(revocations)
        .enforce_revocation_expiration()
        .build()
}

fn decode(certificate: &CertificateDer<'_>) -> Option<TbsCertificate> {
    Some(Certificate::from_der(certificate).ok()?.tbs_certificate)
}

/// libpq checks a root's validity dates, and rustls does not.
pub(super) fn is_in_date(root: &CertificateDer<'_>) -> bool {
    decode(root).is_none_or(|TbsCertificate { validity, .. }| {
        let dates = validity.not_before.to_unix_duration()..=validity.not_after.to_unix_duration();
        dates.contains(&Duration::from_secs(UnixTime::now().as_secs()))
    })
}

/// Whether `host` is among the DNS names, even if it is an address, or is the Common Name of a
/// certificate with no alternative name of the host's kind.
fn has_legacy_name(fields: &TbsCertificate, host: &ServerName<'_>) -> bool {
    let alternatives = match fields.get::<SubjectAltName>() {
        Ok(extension) => extension.map_or_else(Vec::new, |(_, names)| names.0),
        Err(_) => return false,
    };
    let is_address = matches!(host, ServerName::IpAddress(_));
    let host = host.to_str();
    let mut has_hosts_kind = false;
    for name in &alternatives {
        match name {
            GeneralName::DnsName(name) if matches_host(name.as_bytes(), &host) => return true,
            GeneralName::DnsName(_) => has_hosts_kind |= !is_address,
            GeneralName::IpAddress(_) => has_hosts_kind |= is_address,
            _ => {}
        }
    }
    let mut attributes = fields.subject.0.iter().flat_map(|part| part.0.iter());
    let common_name = attributes.find(|attribute| attribute.oid == COMMON_NAME);
    !has_hosts_kind && common_name.is_some_and(|name| matches_host(name.value.value(), &host))
}

/// A leading `*` stands for one label.
fn matches_host(pattern: &[u8], host: &str) -> bool {
    match (pattern.strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain), Some((_, parent))) => domain.eq_ignore_ascii_case(parent.as_bytes()),
        _ => pattern.eq_ignore_ascii_case(host.as_bytes()),
    }
}
