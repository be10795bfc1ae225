//! How skep speaks HTTP to a server that a swarm file names.

use std::net::IpAddr;
use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, Url};
use skep_protocol::text::root_cause;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const STALL_TIMEOUT: Duration = Duration::from_secs(300);

/// What all of skep's TLS is made with.
#[expect(deprecated, reason = "the other provider, aws-lc, needs CMake and minutes to build")]
pub fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A client for the server at `url`. It follows no redirect, which could carry a key elsewhere.
pub fn http_client(url: &str) -> Result<Client, String> {
    builder(url)?.redirect(Policy::none()).build().map_err(|error| root_cause(&error))
}

/// A client for a public file, which may be moved to another host.
pub fn download_client(url: &str) -> Result<Client, String> {
    builder(url)?.read_timeout(STALL_TIMEOUT).build().map_err(|error| root_cause(&error))
}

fn builder(url: &str) -> Result<ClientBuilder, String> {
    let parsed = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = parsed.ok_or_else(|| format!("`{url}` is not an http:// or https:// address"))?;
    // The first call in the process wins, and the rest are no fault.
    let _ = cryptography().install_default();
    let mut builder = Client::builder().connect_timeout(CONNECT_TIMEOUT);
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
        builder = builder.no_proxy();
        if url.scheme() == "http" {
            // Loading the system's roots is slow, and fails where there are none.
            builder = builder.tls_certs_only([]);
        }
    }
    Ok(builder)
}
