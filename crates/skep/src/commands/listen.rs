//! The flags by which a server or a hub gets its socket.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use anyhow::Result;
use skep_home::usage;
use skep_web::Socket;

#[derive(Debug, clap::Args)]
pub(super) struct Transport {
    /// Serve HTTPS with this chain of certificates, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve plain HTTP beyond loopback, as behind a proxy that has the TLS
    #[arg(long, conflicts_with = "tls_cert")]
    plain_http: bool,
}

pub(super) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.to_socket_addrs()
        .ok()
        .and_then(|mut all| all.next())
        .ok_or("write it as HOST:PORT, such as 127.0.0.1:8000")
}

impl Transport {
    pub(super) async fn bind(&self, address: SocketAddr) -> Result<Socket> {
        let tls = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        if !address.ip().is_loopback() && tls.is_none() && !self.plain_http {
            return Err(usage(format!(
                "on {address}, tokens would cross the network in the clear; pass --tls-cert and --tls-key, or --plain-http"
            )));
        }
        let socket = Socket::bind(address).map_err(|why| {
            usage(format!("cannot listen on {address}: {why}; choose another with --listen"))
        })?;
        let Some((chain, key)) = tls else { return Ok(socket) };
        let unusable = |why| {
            usage(format!("cannot use {} and {} for TLS: {why}", chain.display(), key.display()))
        };
        socket.with_tls(chain, key).await.map_err(unusable)
    }
}
