//! The kinds of certificate that servers really have.

use std::fs;

use ebbpool::Manager;
use ebbpool::postgres::PostgresManager;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, GeneralSubtree, IsCa, Issuer, KeyPair,
    NameConstraints, date_time_ymd,
};
use server_tests::{Certificates, Options, PATIENCE, Postgres, Server};
use x509_cert::der::pem::LineEnding;
use x509_cert::der::{DecodePem, EncodePem};

use super::rig::*;

fn params(common_name: &str, alternatives: &[&str]) -> CertificateParams {
    let alternatives = Vec::from_iter(alternatives.iter().map(ToString::to_string));
    let mut params = CertificateParams::new(alternatives).unwrap();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params
}

fn expired(mut params: CertificateParams) -> CertificateParams {
    params.not_after = date_time_ymd(2001, 1, 1);
    params
}

fn self_signed(mut params: CertificateParams) -> (String, String) {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let key = KeyPair::generate().unwrap();
    (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
}

fn server_with((certificate, key): &(String, String)) -> Postgres {
    let server = Postgres::with(Options::new().tls());
    server.set_certificate(certificate, key);
    server
}

/// With `hostaddr`, the name is only compared, and never looked up.
fn to(server: &Postgres, host: &str, mode: &str) -> Login {
    let port = server.port();
    login(&format!(
        "{{login}} host={host} hostaddr=127.0.0.1 port={port} sslmode={mode}"
    ))
}

const ROOT: &str = ".postgresql/root.crt";

#[test]
fn names_are_matched_as_libpq_matches_them() {
    let server = Postgres::with(Options::new().tls());
    let ca = server.certificates();
    for (common_name, alternatives, host, is_match) in [
        ("x", &["LocalHost"][..], "localhost", true),
        ("x", &["localhost"], "127.0.0.1", false),
        ("x", &["127.0.0.1"], "localhost", false),
        ("localhost", &[], "localhost", true),
        ("localhost", &[], "127.0.0.1", false),
        ("localhost", &["other"], "localhost", false),
        ("localhost", &["127.0.0.1"], "localhost", true),
        ("127.0.0.1", &["localhost"], "127.0.0.1", true),
        ("127.0.0.1", &["127.0.0.2"], "127.0.0.1", false),
        ("*.0.0.1", &[], "127.0.0.1", true),
        ("*.0.1", &[], "127.0.0.1", false),
    ] {
        let (certificate, key) = ca.issue(&params(common_name, alternatives));
        server.set_certificate(&certificate, &key);
        let case = to(&server, host, "verify-full").file(ROOT, ca.ca_pem());
        if is_match {
            case.both_reach("TLSv1.3");
        } else {
            case.both_refuse("not valid for name");
        }
    }
}

#[test]
fn a_self_signed_certificate_can_be_its_own_root() {
    let own = self_signed(params("localhost", &[]));
    let server = server_with(&own);
    to(&server, "localhost", "verify-full")
        .file(ROOT, &own.0)
        .both_reach("TLSv1.3");
    to(&server, "127.0.0.1", "verify-full")
        .file(ROOT, &own.0)
        .both_refuse("certificate");
    let (twin, _) = self_signed(params("localhost", &[]));
    to(&server, "localhost", "verify-ca")
        .file(ROOT, &twin)
        .both_refuse("certificate");
}

#[test]
fn an_expired_certificate_serves_only_where_nothing_is_verified() {
    let ca = Certificates::new();
    let old = || expired(params("localhost", &["localhost"]));
    let own = self_signed(old());
    for (pair, root) in [(&ca.issue(&old()), ca.ca_pem()), (&own, &own.0)] {
        let server = server_with(pair);
        to(&server, "localhost", "require").both_reach("TLSv1.3");
        // The wrong name must not hide the date.
        to(&server, "127.0.0.1", "verify-ca")
            .file(ROOT, root)
            .both_refuse("xpired");
    }
}

#[test]
fn an_expired_authority_vouches_for_nobody() {
    let mut authority = expired(params("old", &[]));
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let (key, servers_key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
    let root = authority.self_signed(&key).unwrap().pem();
    let certificate = params("localhost", &["localhost"])
        .signed_by(&servers_key, &Issuer::new(authority, key))
        .unwrap();
    let server = server_with(&(certificate.pem(), servers_key.serialize_pem()));
    let trusting = |roots: &str| to(&server, "localhost", "verify-full").file(ROOT, roots);
    trusting(&root).both_refuse("has expired");
    let bundle = root + SECURE.certificates().ca_pem();
    trusting(&bundle).both_refuse("certificate");

    login("{url}?sslmode=verify-full")
        .file(ROOT, &bundle)
        .both_reach("TLSv1.3");
}

#[test]
fn a_common_name_cannot_get_around_an_authoritys_name_constraints() {
    let ca = Certificates::limited_by(Some(NameConstraints {
        permitted_subtrees: vec![GeneralSubtree::DnsName("other".into())],
        excluded_subtrees: Vec::new(),
    }));
    let server = server_with(&ca.issue(&params("localhost", &[])));
    let case = to(&server, "localhost", "verify-full").file(ROOT, ca.ca_pem());
    case.is_refused("not valid for name");
}

#[test]
fn a_revoked_certificate_is_refused() {
    let ca = Certificates::new();
    let mut params = params("localhost", &["localhost"]);
    params.serial_number = Some(7.into());
    let server = server_with(&ca.issue(&params));
    let revoking = |serial| {
        let case = to(&server, "127.0.0.1", "verify-ca").file(ROOT, ca.ca_pem());
        case.file(".postgresql/root.crl", &ca.revocation_list(serial))
    };
    revoking(8).both_reach("TLSv1.3");
    revoking(7).both_refuse("evoked");
}

#[test]
fn a_certificate_of_version_1_still_gives_encryption() {
    let (certificate, key) = self_signed(params("localhost", &[]));
    let mut certificate = x509_cert::Certificate::from_pem(certificate).unwrap();
    certificate.tbs_certificate.version = x509_cert::Version::V1;
    certificate.tbs_certificate.extensions = None;
    let server = server_with(&(certificate.to_pem(LineEnding::LF).unwrap(), key));
    to(&server, "localhost", "require").both_reach("TLSv1.3");
    to(&server, "localhost", "verify-ca")
        .stranger(ROOT)
        .both_refuse("certificate");
}

#[test]
fn what_only_openssl_accepts_is_refused() {
    let ca = Certificates::new();
    let mut params = params("localhost", &["localhost"]);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let server = server_with(&ca.issue(&params));
    to(&server, "localhost", "verify-full")
        .file(ROOT, ca.ca_pem())
        .only_we_refuse("CaUsedAsEndEntity");
    to(&server, "127.1", "require").only_we_refuse("invalid dns name");
}

#[test]
fn files_are_read_again_for_each_connect() {
    let server = Postgres::with(Options::new().tls());
    let root = tempfile::NamedTempFile::new().unwrap();
    fs::write(&root, Certificates::new().ca_pem()).unwrap();
    let passfile = tempfile::NamedTempFile::new().unwrap();
    let url = format!(
        "{}&hostaddr=127.0.0.1&password=&passfile={}&sslmode=verify-full&sslrootcert={}",
        server.url(),
        passfile.path().display(),
        root.path().display()
    );
    let manager = PostgresManager::from_url(&url).unwrap();
    let failure = || format!("{:#}", manager.connect(PATIENCE).unwrap_err());
    assert!(failure().contains("certificate"), "{}", failure());

    fs::write(&root, server.certificates().ca_pem()).unwrap();
    assert!(failure().contains("has no password"), "{}", failure());
    server.set_password("rotated");
    fs::write(&passfile, "*:*:*:*:rotated").unwrap();
    manager.connect(PATIENCE).unwrap();
}
