//! A blocking connection to any scp/1 broker.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use skep_protocol::scp::methods::{Method, params};
use skep_protocol::scp::{Cause, Code, Greeting, Hello, LINE_BYTES, PROTOCOL, Refusal, RpcError};

use crate::RelayDir;

/// This is longer than the judge and the longest wait together.
const PATIENCE: Duration = Duration::from_secs(90);

/// Why a call has no result.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The broker said no, and nothing changed.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// No broker listens. Start one, and connect again.
    #[error("no broker is running")]
    Absent,
    /// A sandbox denies the socket. Another broker would not help.
    #[error(
        "a sandbox blocks the relay's socket. Use the relay's MCP tools, such as relay_send, relay_reply \
         and relay_inbox, which run outside it"
    )]
    Denied,
    /// The broker stopped. The call may have taken effect, so repeat a send with its `client_id`.
    #[error("the broker closed the connection")]
    Closed,
    #[error("the broker did not answer in {} s", PATIENCE.as_secs())]
    Silent,
    /// The broker failed, or said something that is not scp/1.
    #[error("{0}")]
    Broker(String),
    #[error("cannot start the relay's broker: {0}")]
    Start(String),
    #[error(transparent)]
    Io(io::Error),
}

impl CallError {
    pub fn is_refusal(&self, code: Code) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.code() == code)
    }
}

impl From<io::Error> for CallError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => Self::Absent,
            ErrorKind::PermissionDenied => Self::Denied,
            ErrorKind::BrokenPipe | ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof => {
                Self::Closed
            }
            ErrorKind::WouldBlock | ErrorKind::TimedOut => Self::Silent,
            _ => Self::Io(error),
        }
    }
}

impl From<serde_json::Error> for CallError {
    fn from(error: serde_json::Error) -> Self {
        Self::Broker(format!("the broker's answer is not scp/1: {error}"))
    }
}

#[derive(Deserialize)]
struct Frame {
    id: Option<u64>,
    #[serde(default)]
    result: Value,
    error: Option<RpcError>,
    /// Only a notification has parameters.
    params: Option<Value>,
}

/// A request whose result nobody waits for, by its method and its parameters.
pub(crate) type Posted = (&'static str, Value);

/// One connection, with one call at a time.
pub struct Connection {
    stream: BufReader<UnixStream>,
    calls: u64,
    unsent: String,
    /// The posted requests that no broker has answered, by their ids.
    pub(crate) posted: BTreeMap<u64, Posted>,
    notifications: VecDeque<Value>,
}

impl Connection {
    pub fn connect(dir: &RelayDir) -> Result<Self, CallError> {
        dir.check_socket()?;
        let stream = UnixStream::connect(&dir.socket)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let (calls, unsent, posted, notifications) = Default::default();
        Ok(Self { stream: BufReader::new(stream), calls, unsent, posted, notifications })
    }

    pub fn hello(&mut self, hello: &Hello) -> Result<Greeting, CallError> {
        self.call(Hello { protocol: PROTOCOL.into(), ..hello.clone() })
    }

    /// Has a request go out with the next call, so that both take one round trip and one commit.
    /// Its result is dropped.
    pub(crate) fn post(&mut self, (method, params): Posted) -> Result<(), CallError> {
        self.enqueue(method, &params)?;
        self.posted.insert(self.calls, (method, params));
        Ok(())
    }

    pub fn call<M: Method>(&mut self, method: M) -> Result<M::Result, CallError> {
        self.call_by_name(M::NAME, &params(method))
    }

    fn enqueue(&mut self, method: &str, params: &Value) -> Result<(), CallError> {
        self.calls += 1;
        let line =
            json!({ "jsonrpc": "2.0", "id": self.calls, "method": method, "params": params })
                .to_string();
        if line.len() > LINE_BYTES {
            return Err(Code::TooLarge.because("a request is at most 256 KiB").into());
        }
        self.unsent += &(line + "\n");
        Ok(())
    }

    /// Sends the parameters exactly as they are given.
    pub fn call_by_name<T: DeserializeOwned>(
        &mut self,
        method: &str,
        params: &Value,
    ) -> Result<T, CallError> {
        self.enqueue(method, params)?;
        self.stream.get_mut().write_all(std::mem::take(&mut self.unsent).as_bytes())?;
        loop {
            return match self.read()? {
                Frame { params: Some(event), .. } => {
                    self.notifications.push_back(event);
                    continue;
                }
                Frame { error: Some(RpcError { data: Some(detail), .. }), .. }
                    if detail.cause.as_deref() == Some(&Cause::Stopping) =>
                {
                    Err(CallError::Closed)
                }
                Frame { id: Some(id), .. } if id != self.calls => {
                    self.posted.remove(&id);
                    continue;
                }
                Frame { error: None, result, .. } => Ok(serde_json::from_value(result)?),
                Frame { error: Some(RpcError { message, data: Some(detail), .. }), .. } => {
                    Err(Refusal { message, detail }.into())
                }
                Frame { error: Some(error), .. } => Err(CallError::Broker(error.message)),
            };
        }
    }

    pub(crate) fn socket(&self) -> io::Result<UnixStream> {
        self.stream.get_ref().try_clone()
    }

    /// The parameters of the next notification, however long that takes.
    pub fn notification(&mut self) -> Result<Value, CallError> {
        self.stream.get_ref().set_read_timeout(None)?;
        while self.notifications.is_empty() {
            let frame = self.read()?;
            self.notifications.extend(frame.params);
        }
        self.stream.get_ref().set_read_timeout(Some(PATIENCE))?;
        Ok(self.notifications.pop_front().unwrap_or_default())
    }

    fn read(&mut self) -> Result<Frame, CallError> {
        let mut line = Vec::new();
        self.stream.read_until(b'\n', &mut line)?;
        if line.ends_with(b"\n") {
            Ok(serde_json::from_slice(&line)?)
        } else {
            Err(CallError::Closed)
        }
    }
}
