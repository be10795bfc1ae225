//! The socket, with or without TLS.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::time::Duration;

use axum::Router;
use axum_server::Handle;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use tokio_util::sync::CancellationToken;

/// How long a connection may take to send a request's head.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the requests under way have, once the server stops.
const GRACE: Duration = Duration::from_secs(2);

pub struct Socket {
    socket: TcpListener,
    tls: Option<RustlsConfig>,
}

impl Socket {
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = TcpListener::bind(address)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, tls: None })
    }

    /// Both files are PEM.
    pub async fn with_tls(self, certificates: &Path, key: &Path) -> io::Result<Self> {
        let _ = skep_models::cryptography().install_default();
        Ok(Self { tls: Some(RustlsConfig::from_pem_chain_file(certificates, key).await?), ..self })
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub fn url(&self) -> io::Result<String> {
        Ok(format!("http{}://{}", if self.has_tls() { "s" } else { "" }, self.socket.local_addr()?))
    }

    pub async fn serve(self, router: Router, stopping: CancellationToken) -> io::Result<()> {
        let (handle, app) =
            (Handle::new(), router.into_make_service_with_connect_info::<SocketAddr>());
        let mut http = axum_server::from_tcp(self.socket)?
            .handle(handle.clone())
            .first_request_timeout(HEAD_TIMEOUT);
        http.http_builder().http1().header_read_timeout(HEAD_TIMEOUT);
        tokio::spawn(async move {
            stopping.cancelled().await;
            handle.graceful_shutdown(Some(GRACE));
        });
        match self.tls {
            Some(tls) => {
                http.acceptor(RustlsAcceptor::new(tls).acceptor(NoDelayAcceptor)).serve(app).await
            }
            None => http.acceptor(NoDelayAcceptor).serve(app).await,
        }
    }
}
