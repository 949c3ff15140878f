//! What the adapters that speak TLS have in common.

use std::error::Error;
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;

/// Names ring, because the default is ambiguous in a program that links two providers.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange; each adapter also takes the user's own TLS"
    )]
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The system's root certificates, and whether all of them could be read.
pub(crate) fn system_roots() -> Result<(RootCertStore, bool), Box<dyn Error + Send + Sync>> {
    let mut found = rustls_native_certs::load_native_certs();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    match found.errors.pop() {
        error if !roots.is_empty() => Ok((roots, error.is_none())),
        Some(error) => Err(error.into()),
        None => Err("this system has no root certificates".into()),
    }
}
