//! Tells whether a pooler stands between that gives each transaction whichever connection is free.
//!
//! The store keeps settings, prepared statements and a `LISTEN` on its connections. Behind such a
//! pooler they would be lost to it, and left to other clients. So this asks before anything is set.

use tokio_postgres::{Client, SimpleQueryMessage};

use super::Address;
use crate::error::Fallible;

/// On a busy pooler, one round may find the same connections by chance.
const ROUNDS: usize = 3;

pub(super) async fn refuse_transaction_mode(address: &Address) -> Fallible<()> {
    let probe = async {
        let (one, other) = tokio::try_join!(connect(address), connect(address))?;
        let own = backend(&one).await?;
        for _ in 0..ROUNDS {
            if backend(&one).await? != own || backend(&other).await? == own {
                return Err("it is behind a pooler in transaction mode, which would pass skep's \
                    settings on to other clients. Connect directly, or to the pooler's session mode"
                    .into());
            }
        }
        Ok(())
    };
    let silence = |_| tokio_postgres::Error::__private_api_timeout();
    tokio::time::timeout(address.patience(), probe).await.map_err(silence)?
}

async fn connect(address: &Address) -> Result<Client, tokio_postgres::Error> {
    let (client, connection) = address.connect().await?;
    tokio::spawn(connection);
    Ok(client)
}

/// The process of the server that answers. A simple query prepares nothing there.
async fn backend(client: &Client) -> Fallible<Option<String>> {
    let messages = client.simple_query("SELECT pg_backend_pid()").await?;
    Ok(messages.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0).map(Into::into),
        _ => None,
    }))
}
