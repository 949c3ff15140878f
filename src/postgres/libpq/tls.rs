//! The TLS connector that `sslmode`, `sslrootcert` and related parameters describe.

use std::sync::Arc;

use postgres::tls::MakeTlsConnect;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, InconsistentKeys, SupportedProtocolVersion};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::files::{File, Home};
use super::verifier::{Trust, Verifier, is_in_date};
use crate::postgres::conninfo::{Params, ParseError, SslMode, refuse};
use crate::tls::provider;

/// The value of `sslrootcert` that stands for the system's roots.
pub(super) const SYSTEM: &str = "system";

/// The TLS connector of a manager made by [`from_url`](crate::postgres::PostgresManager::from_url).
///
/// It reads its files for each connect.
#[derive(Clone, Debug)]
pub struct Tls {
    roots: Roots,
    checks_name: bool,
    revocations: Option<File>,
    certificate: Option<File>,
    key: Option<File>,
    versions: Vec<&'static SupportedProtocolVersion>,
    sends_name: bool,
}

#[derive(Clone, Debug)]
enum Roots {
    None,
    /// As in libpq, the chain is verified under any `sslmode` if the file is there.
    File(File),
    /// Read once: there are many of them.
    System(Arc<Trust>),
}

impl Tls {
    /// For settings under which no handshake happens, and so no file matters.
    pub(super) fn unused() -> Self {
        Self {
            roots: Roots::None,
            checks_name: false,
            revocations: None,
            certificate: None,
            key: None,
            versions: vec![&TLS13],
            sends_name: false,
        }
    }

    /// Reads the files once, so that a mistake shows at start-up.
    pub(super) fn new(params: &Params, home: &Home) -> Result<Self, ParseError> {
        let mode = params.ssl_mode()?;
        let file = |key, name| home.file(params, key, &format!(".postgresql/{name}"));
        let roots = match file("sslrootcert", "root.crt")? {
            _ if params.text("sslrootcert") == Some(SYSTEM) => {
                params.refuse_any(&["sslcrl"], "cannot be used with `sslrootcert=system`")?;
                Roots::System(Arc::new(Trust::system()?))
            }
            Some(file) if mode < SslMode::VerifyCa => Roots::File(file),
            Some(file) if file.is_required || file.path.exists() => {
                Roots::File(File::required(file.path))
            }
            Some(file) => return Err(file.error(format!("it is not there; {NEEDS_ROOTS}"))),
            None if mode < SslMode::VerifyCa => Roots::None,
            None => return refuse(NEEDS_ROOTS),
        };
        let sends_certificate =
            params.choice("sslcertmode", &[("allow", true), ("disable", false)])?;
        let tls = Self {
            roots,
            checks_name: mode == SslMode::VerifyFull,
            revocations: file("sslcrl", "root.crl")?,
            certificate: file("sslcert", "postgresql.crt")?
                .filter(|_| sends_certificate != Some(false)),
            key: file("sslkey", "postgresql.key")?.map(|file| File::required(file.path)),
            versions: versions(params)?,
            sends_name: params.flag("sslsni")? != Some(false),
        };
        tls.client_config()?;
        Ok(tls)
    }

    fn client_config(&self) -> Result<ClientConfig, ParseError> {
        let provider = provider();
        let verifier = Verifier {
            trust: self.trust()?,
            checks_name: self.checks_name,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&self.versions)
            .or_else(|_| refuse("the protocol versions must include TLSv1.2 or TLSv1.3"))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match self.identity()? {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.sends_name;
        // A server asks for this with `sslnegotiation=direct`.
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(config)
    }

    fn trust(&self) -> Result<Option<Arc<Trust>>, ParseError> {
        let file = match &self.roots {
            Roots::None => return Ok(None),
            Roots::System(trust) => return Ok(Some(Arc::clone(trust))),
            Roots::File(file) => file,
        };
        let mut roots = read_pem::<CertificateDer<'_>>(file, "CERTIFICATE")?;
        if roots.is_empty() {
            return Ok(None);
        }
        roots.retain(is_in_date);
        if roots.is_empty() {
            return Err(file.error("each certificate in it has expired, or is not yet valid"));
        }
        let trust = match &self.revocations {
            Some(list) => {
                let lists = read_pem::<CertificateRevocationListDer<'_>>(list, "X509 CRL")?;
                Trust::private(roots, lists).map_err(|error| match error {
                    rustls::client::VerifierBuilderError::InvalidCrl(_) => list.error(error),
                    _ => file.error(error),
                })
            }
            None => Trust::private(roots, Vec::new()).map_err(|why| file.error(why)),
        };
        Ok(Some(Arc::new(trust?)))
    }

    /// The client's certificate and key, if it has one.
    fn identity(&self) -> Result<Option<CertifiedKey>, ParseError> {
        let Some(certificate) = &self.certificate else {
            return Ok(None);
        };
        let chain = read_pem(certificate, "CERTIFICATE")?;
        if chain.is_empty() {
            return Ok(None);
        }
        let Some(file) = &self.key else {
            return Err(certificate.error("no `sslkey` goes with it"));
        };
        file.check_private(0o040)?;
        let bytes = file.read()?.unwrap_or_default();
        // These errors are left out: they can quote the file.
        let key = (PrivateKeyDer::from_pem_slice(&bytes).ok())
            .or_else(|| PrivateKeyDer::try_from(bytes).ok())
            .and_then(|key| provider().key_provider.load_private_key(key).ok())
            .ok_or_else(|| file.error("it holds no unencrypted RSA, ECDSA or Ed25519 key"))?;
        let identity = CertifiedKey::new(chain, key);
        // A certificate that rustls cannot parse, as one of version 1, may still suit the server.
        if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
            return Err(file.error(format!("it is not the key of {:?}", certificate.path)));
        }
        Ok(Some(identity))
    }
}

impl<S> MakeTlsConnect<S> for Tls
where
    MakeRustlsConnect: MakeTlsConnect<S, Error = std::convert::Infallible>,
{
    type Stream = <MakeRustlsConnect as MakeTlsConnect<S>>::Stream;
    type TlsConnect = <MakeRustlsConnect as MakeTlsConnect<S>>::TlsConnect;
    type Error = ParseError;

    fn make_tls_connect(&mut self, host: &str) -> Result<Self::TlsConnect, ParseError> {
        let Ok(connect) = MakeRustlsConnect::new(self.client_config()?).make_tls_connect(host);
        Ok(connect)
    }
}

const NEEDS_ROOTS: &str = "to verify the server, set `sslrootcert` to its authority's \
                           certificate file, or to `system` for a public authority";

fn versions(params: &Params) -> Result<Vec<&'static SupportedProtocolVersion>, ParseError> {
    let minors = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let bound = |key| {
        params
            .text(key)
            .map_or(Ok(None), |_| params.choice(key, &minors))
    };
    let min = bound("ssl_min_protocol_version")?.unwrap_or(2);
    let max = bound("ssl_max_protocol_version")?.unwrap_or(3);
    let allowed = |(minor, version)| (min..=max).contains(&minor).then_some(version);
    Ok([(3, &TLS13), (2, &TLS12)]
        .into_iter()
        .filter_map(allowed)
        .collect())
}

/// Every section with this `label`. It is empty only for an optional file that is not there.
fn read_pem<T: PemObject>(file: &File, label: &str) -> Result<Vec<T>, ParseError> {
    let Some(bytes) = file.read()? else {
        return Ok(Vec::new());
    };
    // The parser's error is left out: it can quote the file, which may also hold a key.
    match T::pem_slice_iter(&bytes).collect::<Result<Vec<_>, _>>() {
        Ok(sections) if !sections.is_empty() => Ok(sections),
        Ok(_) => Err(file.error(format!("it has no line `-----BEGIN {label}-----`"))),
        Err(_) => Err(file.error("its PEM is damaged")),
    }
}
