//! The two ways to a runtime. Each carries whole messages, and ends when the other side has gone.

use std::future::ready;
use std::io;
use std::os::fd::AsFd;
use std::pin::Pin;

use futures::stream::BoxStream;
use futures::{Sink, SinkExt, StreamExt};
use tokio::net::unix::pipe;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::http::StatusCode;
use tokio_tungstenite::tungstenite::http::header::AUTHORIZATION;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_util::bytes::Bytes;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead, FramedWrite, LinesCodec};

use crate::Error;

const MAX_FRAME_BYTES: usize = 64 << 20;

pub(crate) struct Wire {
    pub(crate) incoming: BoxStream<'static, Bytes>,
    pub(crate) outgoing: Pin<Box<dyn Sink<String, Error = ()> + Send>>,
}

impl Wire {
    pub(crate) fn stdio() -> io::Result<Self> {
        let input = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
        let output = pipe::Sender::from_owned_fd(io::stdout().as_fd().try_clone_to_owned()?)?;
        let lines = FramedRead::new(input, AnyDelimiterCodec::new(vec![b'\n'], Vec::new()));
        let outgoing =
            SinkExt::<String>::sink_map_err(FramedWrite::new(output, LinesCodec::new()), drop);
        Ok(Self {
            incoming: lines.filter_map(|line| ready(line.ok())).boxed(),
            outgoing: Box::pin(outgoing),
        })
    }

    /// The inner error is one that may pass.
    pub(crate) async fn socket(url: &str, token: &str) -> Result<Result<Self, String>, Error> {
        let unfit = |why: &dyn ToString| Error::Address(why.to_string());
        let url = format!("{}/v1/workers/connect", url.trim_end_matches('/'));
        let url = url.strip_prefix("http").map_or(url.clone(), |rest| format!("ws{rest}"));
        let mut request = url.into_client_request().map_err(|why| unfit(&why))?;
        let bearer = format!("Bearer {token}").try_into().map_err(|why| unfit(&why))?;
        request.headers_mut().insert(AUTHORIZATION, bearer);
        #[expect(
            deprecated,
            reason = "the other provider, aws-lc, needs CMake and minutes to build"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let config = WebSocketConfig::default().max_frame_size(Some(MAX_FRAME_BYTES));
        let socket = match tokio_tungstenite::connect_async_with_config(request, Some(config), true)
            .await
        {
            Ok((socket, _)) => socket,
            Err(tungstenite::Error::Http(answer))
                if answer.status().is_client_error()
                    && answer.status() != StatusCode::TOO_MANY_REQUESTS =>
            {
                let said = String::from_utf8_lossy(answer.body().as_deref().unwrap_or_default());
                return Err(Error::Refused(format!("{} {said}", answer.status())));
            }
            Err(tungstenite::Error::Url(why)) => return Err(unfit(&why)),
            Err(why) => return Ok(Err(why.to_string())),
        };
        let (outgoing, incoming) = socket.split();
        let text = |frame: Result<Message, _>| {
            ready(frame.ok().filter(Message::is_text).map(Message::into_data))
        };
        let outgoing =
            outgoing.sink_map_err(drop).with(|text: String| ready(Ok(Message::text(text))));
        Ok(Ok(Self { incoming: incoming.filter_map(text).boxed(), outgoing: Box::pin(outgoing) }))
    }
}
