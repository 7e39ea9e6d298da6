//! What `sslmode` and its companions ask of a connection.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use postgres::config::SslMode;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use x509_cert::der::{Decode, Encode};

use super::parameters::Parameters;
use crate::error::{Error, Result};
use crate::fs::probe;
use crate::host::Host;

/// Whether to use TLS, and how.
pub(super) fn settings(parameters: &Parameters, host: &Host) -> Result<(SslMode, ClientConfig)> {
    let file = |name, usual| named_or_usual(parameters.get(name), usual, host);
    let trusts_system = parameters.get("sslrootcert") == Some("system");
    let mode = parameters.get("sslmode").unwrap_or(if trusts_system { "verify-full" } else { "prefer" });
    let ssl_mode = match mode {
        "disable" => SslMode::Disable,
        "allow" | "prefer" => SslMode::Prefer,
        "require" | "verify-ca" | "verify-full" | "true" => SslMode::Require,
        _ => {
            return Err(Error::Usage("`sslmode` is one of disable, prefer, require, verify-ca and verify-full".into()));
        }
    };
    let uses_tls = ssl_mode != SslMode::Disable;
    // As in libpq, a file of authorities is heeded in any mode.
    let trusted = match file("sslrootcert", "root.crt")? {
        _ if !uses_tls => None,
        Some(path) if !trusts_system => Some(certificates(&path)?),
        _ if trusts_system || mode == "verify-full" => Some(rustls_native_certs::load_native_certs().certs),
        _ if mode == "verify-ca" => return Err(Error::Usage("`sslmode=verify-ca` needs `sslrootcert=FILE`".into())),
        _ => None,
    };
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier = Verifier {
        trusted: trusted.map(Trusted::new),
        checks_name: trusts_system || mode == "verify-full",
        algorithms: provider.signature_verification_algorithms,
    };
    let unusable = |error| Error::Usage(format!("TLS cannot be set up: {error}"));
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().map_err(unusable)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let config = match (file("sslcert", "postgresql.crt")?.filter(|_| uses_tls), file("sslkey", "postgresql.key")?) {
        (Some(certificate), Some(key)) => {
            let key = PrivateKeyDer::from_pem_file(&key).map_err(|error| unreadable(&key, error))?;
            builder.with_client_auth_cert(certificates(&certificate)?, key).map_err(unusable)?
        }
        (Some(_), None) => return Err(Error::Usage("`sslcert` needs its key in `sslkey=FILE`".into())),
        (None, _) => builder.with_no_client_auth(),
    };
    Ok((ssl_mode, config))
}

/// The file that a parameter names, or else the `usual` one in `~/.postgresql` if that is there.
fn named_or_usual(named: Option<&str>, usual: &str, host: &Host) -> Result<Option<PathBuf>> {
    match (named, host.path_var("HOME").map(|home| home.join(".postgresql").join(usual))) {
        (Some(named), _) => Ok(Some(host.cwd.join(named))),
        (None, Some(usual)) => Ok(probe::file(&usual)?.map(|_| usual)),
        (None, None) => Ok(None),
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    all.map_err(|error| unreadable(path, error))
}

fn unreadable(path: &Path, error: rustls::pki_types::pem::Error) -> Error {
    Error::Unreadable(format!("cannot read `{}` as PEM: {error}", path.display()))
}

#[derive(Debug)]
struct Trusted {
    certificates: Vec<CertificateDer<'static>>,
    authorities: RootCertStore,
}

impl Trusted {
    fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        let mut authorities = RootCertStore::empty();
        authorities.add_parsable_certificates(certificates.iter().cloned());
        Self { certificates, authorities }
    }
}

/// Unlike rustls, this reads a certificate of version 1, which is what OpenSSL makes when it is given no extension.
fn decoded(certificate: &CertificateDer) -> Result<x509_cert::TbsCertificate, CertificateError> {
    x509_cert::Certificate::from_der(certificate)
        .map(|it| it.tbs_certificate)
        .map_err(|_| CertificateError::BadEncoding)
}

/// Checks as much of a server's certificate as `sslmode` asks.
#[derive(Debug)]
struct Verifier {
    trusted: Option<Trusted>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(Trusted { certificates, authorities }) = &self.trusted {
            let parsed = || ParsedCertificate::try_from(own);
            // A self-signed certificate is its own authority.
            if !certificates.iter().any(|trusted| trusted == own) {
                verify_server_cert_signed_by_trust_anchor(
                    &parsed()?,
                    authorities,
                    intermediates,
                    now,
                    self.algorithms.all,
                )?;
            } else if decoded(own)?.validity.not_after.to_unix_duration().as_secs() < now.as_secs() {
                return Err(CertificateError::Expired.into());
            }
            if self.checks_name {
                verify_server_name(&parsed()?, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = decoded(certificate)?.subject_public_key_info.to_der().map_err(|_| CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
