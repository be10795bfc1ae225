//! The socket, with or without TLS.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum_server::Handle;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};

use super::guard::Guard;
use crate::{Server, tokens};

/// How long a connection may take to send a request's head.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the requests under way have, once the server stops.
const GRACE: Duration = Duration::from_secs(2);

pub struct Listener {
    socket: TcpListener,
    tls: Option<RustlsConfig>,
    guard: Guard,
}

impl Listener {
    /// `admin` is a token that has every role. `hosts` are the server's names.
    pub fn bind(address: SocketAddr, hosts: Vec<String>, admin: Option<&str>) -> io::Result<Self> {
        let socket = TcpListener::bind(address)?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket,
            tls: None,
            guard: Guard { hosts, admin_hash: admin.map(tokens::hash), has_tls: false },
        })
    }

    /// Both files are PEM.
    pub async fn with_tls(self, certificates: &Path, key: &Path) -> io::Result<Self> {
        let _ = skep_models::cryptography().install_default();
        let tls = Some(RustlsConfig::from_pem_chain_file(certificates, key).await?);
        Ok(Self { tls, guard: Guard { has_tls: true, ..self.guard }, ..self })
    }

    pub fn url(&self) -> io::Result<String> {
        Ok(format!(
            "http{}://{}",
            if self.tls.is_some() { "s" } else { "" },
            self.socket.local_addr()?
        ))
    }

    pub(crate) async fn serve(self, server: Arc<Server>) -> io::Result<()> {
        let (handle, stopping) = (Handle::new(), server.stopping.clone());
        let app = super::router(server, self.guard).into_make_service();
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
