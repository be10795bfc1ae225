//! Starting a session with a server.

use std::collections::HashMap;
use std::future::ready;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{ClientJsonRpcMessage, ProtocolVersion, ServerJsonRpcMessage};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use skep_models::http_client;
use skep_protocol::text::root_cause;
use skep_protocol::{Failure, json};
use skep_swarm::{Period, Server, Template};
use tokio::time::timeout;
use tokio_util::codec::{FramedWrite, LinesCodec, LinesCodecError};

use super::http::HttpTransport;
use super::listed::ListedServer;
use super::session::{Listener, ServerEnd, ServerSession};
use crate::performer::Declaration;
use crate::process::{Launch, Process};

/// Long enough for `npx` to fetch the server first.
const STARTUP: Duration = Duration::from_secs(120);

/// The newest revision that the server knows.
fn newest() -> ClientLifecycleMode {
    ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        legacy_version: Some(ProtocolVersion::V_2025_11_25),
    }
}

/// How a server is reached, with everything filled in.
enum ServerAddress {
    Stdio(Launch),
    Http { url: String, headers: Vec<(String, String)> },
}

impl ServerAddress {
    fn to(server: &Server, declaration: Declaration<'_>) -> Result<Self, Failure> {
        let (file, name) = match server {
            Server::Stdio { argv } => return declaration.launch(argv, None).map(Self::Stdio),
            Server::Http { url, headers } => {
                let headers = declaration.render_all(headers)?;
                return Ok(Self::Http { url: declaration.render(url)?, headers });
            }
            Server::Listed { file, name } => (declaration.folder.join(file), name),
        };
        match ListedServer::read(&file, name, &declaration.host.environment)? {
            ListedServer { command: Some(program), args, env, cwd, .. } => {
                let literal = |text: String| Template::literal(text.into());
                let argv = Vec::from_iter([program].into_iter().chain(args).map(literal));
                let mut agent = declaration.agent.clone();
                agent.env.extend(env.into_iter().map(|(name, value)| (name, literal(value))));
                let folder = &declaration.folder.join(cwd.unwrap_or_default());
                Declaration { agent: &agent, folder, ..declaration }
                    .launch(&argv, None)
                    .map(Self::Stdio)
            }
            ListedServer { url: Some(url), headers, .. } => {
                Ok(Self::Http { url, headers: headers.into_iter().collect() })
            }
            _ => Err(Failure::lasting(format!(
                "`{name}` in {} has neither `command` nor `url`",
                file.display()
            ))),
        }
    }
}

pub(super) async fn open(
    server: &Server,
    declaration: Declaration<'_>,
) -> Result<ServerSession, Failure> {
    let connect = async {
        match ServerAddress::to(server, declaration)? {
            ServerAddress::Http { url, headers } => http(declaration, url, headers).await,
            // Some older servers exit on the request that asks which revisions they know.
            ServerAddress::Stdio(launch) => {
                match stdio(declaration, launch.clone(), newest()).await {
                    Err(failure) if failure.retryable => {
                        stdio(declaration, launch, ClientLifecycleMode::Initialize).await
                    }
                    outcome => outcome,
                }
            }
        }
    };
    timeout(STARTUP, connect).await.unwrap_or_else(|_| {
        Err(ServerEnd::new(declaration).fault(format!("was not ready in {}", Period(STARTUP))))
    })
}

async fn stdio(
    declaration: Declaration<'_>,
    mut launch: Launch,
    mode: ClientLifecycleMode,
) -> Result<ServerSession, Failure> {
    let host = declaration.host;
    let turn = (!declaration.agent.declares_concurrency)
        .then(|| host.turns.of(&mut launch, &host.stores.locks, &host.environment));
    let Process { stdin, stdout, handle } = declaration.spawn(launch)?;
    let outgoing =
        FramedWrite::new(stdin, LinesCodec::new()).with(|message: ClientJsonRpcMessage| {
            ready(serde_json::to_string(&message).map_err(|why| LinesCodecError::Io(why.into())))
        });
    // rmcp's own reader skips what it cannot parse, which would leave a call waiting for ever.
    let (junk, mask) = (Arc::new(OnceLock::new()), declaration.mask.clone());
    let incoming = handle.lines(stdout).scan(junk.clone(), move |junk, line| {
        let advice = "wrote a line that is not MCP; logs belong on standard error";
        let message = line.map_err(str::to_owned).and_then(|line| {
            let message = json::read::<ServerJsonRpcMessage>(&line);
            message.map_err(|_| format!("{advice}: {}", mask.excerpt(&line)))
        });
        ready(message.map_err(|why| junk.set(why)).ok())
    });
    let peer = ServerEnd { process: Some(handle), turn, junk, ..ServerEnd::new(declaration) };
    match Listener::default().serve_with_lifecycle((outgoing, incoming), mode).await {
        Ok(service) => Ok(ServerSession::new(service, peer)),
        Err(why) => Err(peer.loss(refusal(why)).await),
    }
}

async fn http(
    declaration: Declaration<'_>,
    url: String,
    headers: Vec<(String, String)>,
) -> Result<ServerSession, Failure> {
    let header = |(name, value): (String, String)| {
        let bad = || Failure::lasting(format!("`{name}` and its value do not make an HTTP header"));
        Ok((
            HeaderName::try_from(&name).map_err(|_| bad())?,
            HeaderValue::try_from(value).map_err(|_| bad())?,
        ))
    };
    let config = StreamableHttpClientTransportConfig::with_uri(url.as_str()).custom_headers(
        headers.into_iter().map(header).collect::<Result<HashMap<_, _>, Failure>>()?,
    );
    let http = http_client(&url).map_err(Failure::lasting)?;
    let client = HttpTransport { http, mask: declaration.mask.clone() };
    let transport = StreamableHttpClientTransport::with_client(client, config);
    // A key often stands in the query.
    let (peer, shown) = (ServerEnd::new(declaration), url.split('?').next().unwrap_or_default());
    match Listener::default().serve_with_lifecycle(transport, newest()).await {
        Ok(service) => Ok(ServerSession::new(service, peer)),
        Err(why) => Err(peer.fault(format!("at {shown} {}", refusal(why)))),
    }
}

fn refusal(error: ClientInitializeError) -> String {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => refusal(*fallback),
        ClientInitializeError::TransportError { error, .. } => {
            format!("cannot be reached: {}", root_cause(&error))
        }
        other => format!("did not start a session: {other}"),
    }
}
