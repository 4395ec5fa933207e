//! The HTTP client of the schema registry, object stores and Iceberg's catalog.

use std::time::Duration;

use ureq::config::ConfigBuilder;
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};
use ureq::typestate::AgentScope;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// It follows no redirect and uses no proxy, so a login goes only to the server that it was given for.
pub(crate) fn client() -> ConfigBuilder<AgentScope> {
    let tls = TlsConfig::builder().provider(TlsProvider::NativeTls);
    ureq::Agent::config_builder()
        .tls_config(tls.root_certs(RootCerts::PlatformVerifier).build())
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_connect(Some(CONNECT_TIMEOUT))
}

/// Whether a server with this status is busy or unwell, so that the same request may succeed later.
#[cfg(any(feature = "iceberg", feature = "s3"))]
pub(crate) fn is_passing_status(status: u16) -> bool {
    // MinIO answers 499 to the requests that it cuts off as it shuts down.
    matches!(status, 408 | 429 | 499 | 500 | 502 | 503 | 504)
}

/// Whether the fault is the network's, and not that of a certificate or of the request.
#[cfg(any(feature = "iceberg", feature = "s3"))]
pub(crate) fn is_passing_error(error: &ureq::Error) -> bool {
    use ureq::Error::{BodyStalled, ConnectionFailed, HostNotFound, Io, Timeout};
    match error {
        Io(_) | Timeout(_) | HostNotFound | ConnectionFailed | BodyStalled => true,
        // A server that goes away in the middle of a handshake shows as a fault of TLS.
        ureq::Error::NativeTls(cause) => {
            let cause = cause.to_string().to_lowercase();
            ["eof", "reset", "broken pipe", "timed out"].iter().any(|sign| cause.contains(sign))
        }
        _ => false,
    }
}
