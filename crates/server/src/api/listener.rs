//! Where a server listens, and under which names.

use std::io;
use std::sync::Arc;

use skep_web::Socket;

use super::guard::Guard;
use crate::{Server, tokens};

pub struct Listener {
    socket: Socket,
    guard: Guard,
}

impl Listener {
    /// `admin` is a token that has every role. `hosts` are the server's names.
    pub fn new(socket: Socket, hosts: Vec<String>, admin: Option<&str>) -> Self {
        Self {
            guard: Guard { hosts, admin_hash: admin.map(tokens::hash), has_tls: socket.has_tls() },
            socket,
        }
    }

    pub fn url(&self) -> io::Result<String> {
        self.socket.url()
    }

    pub(crate) async fn serve(self, server: Arc<Server>) -> io::Result<()> {
        let stopping = server.stopping.clone();
        let served = self.socket.serve(super::router(server.clone(), self.guard), stopping).await;
        server.sign_browsers_out().await;
        served
    }
}
