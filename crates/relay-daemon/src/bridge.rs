//! The bridge's WebSocket: dialling the hub, and dialling again (14.2).

use std::time::Duration;

use futures::{SinkExt, StreamExt};
use skep_protocol::text::{one_line, root_cause};
use skep_relay::{Event, FromHub, Login, ToHub};
use skep_relay_client::RelayDir;
use tokio::sync::mpsc;
use tokio::time::{Instant, interval_at, sleep, timeout};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};

use crate::connection::Inbound;

const DIALLING: Duration = Duration::from_secs(10);
/// A link that is silent for two of these is taken to be cut.
const PING: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// How a link ended.
enum End {
    Lost { why: String, for_good: bool },
    Relink,
}

fn lost(why: impl ToString) -> End {
    End::Lost { why: why.to_string(), for_good: false }
}

/// `orders` is bounded by the calls that clients have under way, and by the hub's window.
pub(crate) async fn keep_up(
    dir: RelayDir,
    mut orders: mpsc::UnboundedReceiver<ToHub>,
    daemon: mpsc::Sender<Inbound>,
) {
    let _ = skep_models::cryptography().install_default();
    let mut pause = FIRST_PAUSE;
    loop {
        let End::Lost { why, for_good } = converse(&dir, &mut orders, &daemon, &mut pause).await
        else {
            pause = FIRST_PAUSE;
            continue;
        };
        let _ = daemon.send(Inbound::Event(Event::Hub(FromHub::Lost { why, for_good }))).await;
        tokio::select! {
            () = sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)), if !for_good => pause = LONGEST_PAUSE.min(pause * 2),
            () = relinked(&mut orders) => pause = FIRST_PAUSE,
        }
    }
}

/// Frames for a link that is down are dropped. The broker sends again what must not be.
async fn relinked(orders: &mut mpsc::UnboundedReceiver<ToHub>) {
    while let Some(order) = orders.recv().await {
        if matches!(order, ToHub::Relink) {
            return;
        }
    }
    std::future::pending::<()>().await;
}

async fn converse(
    dir: &RelayDir,
    orders: &mut mpsc::UnboundedReceiver<ToHub>,
    daemon: &mpsc::Sender<Inbound>,
    pause: &mut Duration,
) -> End {
    let dialled = tokio::select! {
        dialled = timeout(DIALLING, dial(dir)) => dialled.unwrap_or_else(|_| Err(lost("it does not answer"))),
        () = relinked(orders) => Err(End::Relink),
    };
    let (mut sink, mut stream) = match dialled {
        Ok(socket) => socket.split(),
        Err(end) => return end,
    };
    let tell = async |event| drop(daemon.send(Inbound::Event(Event::Hub(event))).await);
    tell(FromHub::Connected).await;
    let began = Instant::now();
    let read = async {
        loop {
            match timeout(2 * PING + PING / 2, stream.next()).await {
                Ok(Some(Ok(Message::Text(text)))) => match serde_json::from_str(&text) {
                    Ok(frame) => tell(FromHub::Frame(frame)).await,
                    Err(_) => return lost("it sent what is not JSON"),
                },
                Ok(Some(Ok(Message::Close(Some(frame))))) => {
                    let for_good = [1008, 4000].contains(&u16::from(frame.code));
                    return End::Lost { why: one_line(&frame.reason, 120), for_good };
                }
                Ok(Some(Ok(_))) => {}
                Ok(Some(Err(why))) => return lost(root_cause(&why)),
                Ok(None) => return lost("it closed the connection"),
                Err(_) => return lost("it has gone silent"),
            }
        }
    };
    let write = async {
        let mut pings = interval_at(began + PING, PING);
        loop {
            let written = tokio::select! {
                _ = pings.tick() => sink.send(Message::Ping(Default::default())).await,
                Some(order) = orders.recv() => match order {
                    ToHub::Frame(frame) if orders.is_empty() => sink.send(frame.to_string().into()).await,
                    ToHub::Frame(frame) => sink.feed(frame.to_string().into()).await,
                    ToHub::HangUp { why, for_good } => return End::Lost { why, for_good },
                    ToHub::Relink => return End::Relink,
                },
            };
            // The reader learns why, which may be in a frame that closes the link for good.
            if written.is_err() {
                std::future::pending::<()>().await;
            }
        }
    };
    let end = tokio::select! { end = read => end, end = write => end };
    if began.elapsed() > 2 * FIRST_PAUSE {
        *pause = FIRST_PAUSE;
    }
    end
}

type Socket =
    tokio_tungstenite::WebSocketStream<tokio_tungstenite::MaybeTlsStream<tokio::net::TcpStream>>;

/// The credential is read anew each time.
async fn dial(dir: &RelayDir) -> Result<Socket, End> {
    let login = Login::read(dir).map_err(lost)?.ok_or_else(|| lost("hub.json is gone"))?;
    let url = format!("{}/v1/relay/ws", login.url.replacen("http", "ws", 1));
    let mut request = url.into_client_request().map_err(lost)?;
    let bearer = format!("Bearer {}", login.credential).parse().map_err(lost)?;
    request.headers_mut().insert("authorization", bearer);
    match tokio_tungstenite::connect_async_with_config(request, None, true).await {
        Ok((socket, _)) => Ok(socket),
        Err(Error::Http(response)) if response.status() == 401 => {
            let body = response.body().as_deref().unwrap_or_default();
            let said: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
            let state = said["error"].as_str().filter(|why| ["revoked", "expired"].contains(why));
            let state = state.unwrap_or("not known to it");
            Err(End::Lost { why: format!("the credential is {state}"), for_good: true })
        }
        Err(why) => Err(lost(root_cause(&why))),
    }
}
