//! Starting a session with a server.

use std::future::ready;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use reqwest::header::{AUTHORIZATION, HeaderName, HeaderValue};
use rmcp::model::{ClientJsonRpcMessage, ProtocolVersion, ServerJsonRpcMessage};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use skep_models::{Backoff, http_client};
use skep_protocol::text::root_cause;
use skep_protocol::{Failure, json};
use skep_swarm::{Oauth, Period, Server, Template};
use tokio::time::timeout;
use tokio_util::codec::{FramedWrite, LinesCodec, LinesCodecError};

use super::access::{Access, HttpError, http_error, own_failure};
use super::http::{Headers, HttpTransport};
use super::listed::{CallRules, ListedServer};
use super::listener::Listener;
use super::logins::Logins;
use super::session::{ServerEnd, ServerSession};
use super::sse;
use crate::performer::Declaration;
use crate::process::{Launch, Process};

/// Long enough for `npx` to fetch the server first.
const STARTUP: Duration = Duration::from_secs(120);

/// So many lines in a row that are not MCP are passed over. After that, it is some other program.
const MAX_STRAY_LINES: u32 = 100_000;

/// The newest revision that the server knows.
fn newest() -> ClientLifecycleMode {
    ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        legacy_version: Some(ProtocolVersion::V_2025_11_25),
    }
}

/// How a server is reached, with everything filled in.
pub(super) enum ServerAddress {
    Stdio(Launch),
    Http { url: String, headers: Vec<(String, String)>, oauth: Oauth<String> },
}

impl ServerAddress {
    pub(super) fn to(
        server: &Server,
        declaration: Declaration<'_>,
    ) -> Result<(Self, CallRules), Failure> {
        let address = match server {
            Server::Stdio { argv } => Self::Stdio(declaration.launch(argv, None)?),
            Server::Http { url, headers, oauth } => {
                let render = |text: &Option<Template>| {
                    text.as_ref().map(|text| declaration.render(text)).transpose()
                };
                let (client_id, client_secret) =
                    (render(&oauth.client_id)?, render(&oauth.client_secret)?);
                let Oauth { scopes, redirect_uri, .. } = Oauth::clone(oauth);
                Self::Http {
                    url: declaration.render(url)?,
                    headers: declaration.host.environment.render_all(headers)?,
                    oauth: Oauth { client_id, client_secret, scopes, redirect_uri },
                }
            }
            Server::Listed { file, name } => return Self::listed(file, name, declaration),
        };
        Ok((address, CallRules::default()))
    }

    fn listed(
        file: &Path,
        name: &str,
        declaration: Declaration<'_>,
    ) -> Result<(Self, CallRules), Failure> {
        let listed = ListedServer::read(file, name, declaration)?;
        let oauth = listed.oauth();
        let address = match (listed.command, listed.url) {
            (Some(program), _) => {
                let literal = |text: String| Template::literal(text.into());
                let argv = Vec::from_iter([program].into_iter().chain(listed.args).map(literal));
                let mut agent = declaration.agent.clone();
                agent
                    .env
                    .extend(listed.env.into_iter().map(|(name, value)| (name, literal(value))));
                Self::Stdio(
                    Declaration { agent: &agent, folder: &listed.cwd, ..declaration }
                        .launch(&argv, None)?,
                )
            }
            (None, Some(url)) => {
                Self::Http { url, headers: listed.headers.into_iter().collect(), oauth }
            }
            (None, None) => {
                return Err(Failure::lasting(format!(
                    "`{name}` in {} has neither `command` nor `url`",
                    file.display()
                )));
            }
        };
        Ok((address, listed.rules))
    }
}

pub(super) async fn open(
    server: &Server,
    declaration: Declaration<'_>,
) -> Result<ServerSession, Failure> {
    let (address, rules) = ServerAddress::to(server, declaration)?;
    let peer = || ServerEnd::new(declaration, rules.clone());
    let connect = async {
        match address {
            ServerAddress::Http { url, headers, .. } => {
                http(declaration, peer(), url, headers).await
            }
            // Some older servers exit on the request that asks which revisions they know.
            ServerAddress::Stdio(launch) => {
                match stdio(declaration, peer(), launch.clone(), newest()).await {
                    Err(failure) if failure.retryable => {
                        stdio(declaration, peer(), launch, ClientLifecycleMode::Initialize).await
                    }
                    outcome => outcome,
                }
            }
        }
    };
    let late = |_| Err(peer().fault(format!("was not ready in {}", Period(STARTUP))));
    timeout(STARTUP, connect).await.unwrap_or_else(late)
}

async fn stdio(
    declaration: Declaration<'_>,
    peer: ServerEnd,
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
    let (junk, mask, mut passed_over) = (peer.junk.clone(), declaration.mask.clone(), 0);
    let incoming = handle.lines(stdout).scan((), move |(), line| {
        let message = line.map_err(str::to_owned).and_then(|line| {
            let message = read_line(&line);
            passed_over = if matches!(message, Ok(None)) { passed_over + 1 } else { 0 };
            let message = message.ok().filter(|_| passed_over <= MAX_STRAY_LINES);
            message.ok_or_else(|| format!("wrote a line that is not MCP: {}", mask.excerpt(&line)))
        });
        ready(message.map_err(|why| junk.set(why)).ok())
    });
    let peer = ServerEnd { process: Some(handle), turn, ..peer };
    match Listener::new(declaration)
        .serve_with_lifecycle((outgoing, incoming.filter_map(ready)), mode)
        .await
    {
        Ok(service) => Ok(ServerSession::new(service, peer)),
        Err(why) => Err(peer.loss(refusal(&why)).await),
    }
}

/// Returns `None` for a banner or a log. A line that is meant as a message and cannot be read is
/// an error, since a call may be waiting for it.
fn read_line(line: &[u8]) -> serde_json::Result<Option<ServerJsonRpcMessage>> {
    let is_meant = memchr::memmem::find(line, br#""jsonrpc""#).is_some();
    // What was printed before it may lack its line break.
    let start = memchr::memmem::find(line, br#"{""#).unwrap_or(0);
    match json::read(line) {
        Ok(message) => Ok(Some(message)),
        Err(_) if !is_meant => Ok(None),
        Err(why) if start == 0 => Err(why),
        // A log may quote a request of ours, or a message that it also sends.
        Err(_) => Ok(json::read(&line[start..])
            .ok()
            .filter(|message| matches!(message, ServerJsonRpcMessage::Response(_)))),
    }
}

async fn http(
    declaration: Declaration<'_>,
    peer: ServerEnd,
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
    let headers = headers.into_iter().map(header).collect::<Result<Headers, Failure>>()?;
    let access = Arc::new(Access {
        http: http_client(&url).map_err(Failure::lasting)?,
        mask: declaration.mask.clone(),
        agent: peer.agent.clone(),
        logins: (!headers.contains_key(&AUTHORIZATION))
            .then(|| Logins::of(&url, &declaration.host.stores)),
        backoff: Backoff::default(),
    });
    let streamable = async |mode| {
        let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
            .custom_headers(headers.clone());
        let transport =
            StreamableHttpClientTransport::with_client(HttpTransport(access.clone()), config);
        Listener::new(declaration).serve_with_lifecycle(transport, mode).await
    };
    let may_be_older = |error: &ClientInitializeError| {
        !cause(error).is_some_and(|cause| {
            matches!(cause, HttpError::Client(_)) || own_failure(cause).is_some()
        })
    };
    let mut outcome = streamable(newest()).await;
    // Some older servers answer the request that asks which revisions they know with an empty result.
    if outcome.as_ref().is_err_and(may_be_older) {
        outcome = streamable(ClientLifecycleMode::Initialize).await;
    }
    if outcome.as_ref().is_err_and(may_be_older)
        && let Some(transport) = sse::open(access.clone(), &url, headers.clone()).await?
    {
        outcome = Listener::new(declaration)
            .serve_with_lifecycle(transport, ClientLifecycleMode::Initialize)
            .await;
    }
    let error = match outcome {
        Ok(service) => return Ok(ServerSession::new(service, peer)),
        Err(error) => error,
    };
    // A key often stands in the query.
    let shown = url.split('?').next().unwrap_or_default();
    Err(cause(&error)
        .and_then(own_failure)
        .unwrap_or_else(|| peer.fault(format!("at {shown} {}", refusal(&error)))))
}

fn cause(error: &ClientInitializeError) -> Option<&HttpError> {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => cause(fallback),
        ClientInitializeError::TransportError { error, .. } => http_error(error),
        _ => None,
    }
}

fn refusal(error: &ClientInitializeError) -> String {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => refusal(fallback),
        ClientInitializeError::TransportError { error, .. } => {
            format!("cannot be reached: {}", root_cause(error))
        }
        other => format!("did not start a session: {other}"),
    }
}
