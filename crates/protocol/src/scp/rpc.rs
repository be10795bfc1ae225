//! The lines on the socket: JSON-RPC 2.0, one value a line (5.2).

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Code, Detail, Refusal};

/// The longest line that a broker accepts.
pub const LINE_BYTES: usize = 256 << 10;

/// A call. Without an `id` it gets no answer.
#[derive(Debug)]
pub struct Request {
    pub id: Option<Value>,
    pub method: String,
    pub params: Map<String, Value>,
}

/// The answer to a call.
#[derive(Debug)]
pub struct Response {
    pub id: Value,
    pub outcome: Result<Value, RpcError>,
}

/// An error as it travels. One without `data` is the broker's own failure.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RpcError {
    pub code: i32,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Detail>,
}

impl From<Refusal> for RpcError {
    fn from(Refusal { message, detail }: Refusal) -> Self {
        let code = match detail.code {
            Code::MethodNotFound => -32601,
            Code::InvalidParams => -32602,
            _ => -32000,
        };
        Self { code, message, data: Some(detail) }
    }
}

/// Another relay's own failure may pass.
impl From<RpcError> for Refusal {
    fn from(RpcError { message, data, .. }: RpcError) -> Self {
        match data {
            Some(detail) => Self { message, detail },
            None => Code::Unavailable.because(message),
        }
    }
}

impl RpcError {
    pub fn internal(message: impl ToString) -> Self {
        Self { code: -32603, message: message.to_string(), data: None }
    }
}

impl Request {
    /// Reads one line. The error is the answer that a line which is no request gets.
    pub fn parse(line: &[u8]) -> Result<Self, Box<Response>> {
        Self::read(serde_json::from_slice(line).map_err(|_| Response::unparsed())?)
    }

    /// Reads a request that is JSON already, such as one element of a batch.
    pub fn read(frame: Value) -> Result<Self, Box<Response>> {
        let malformed = |id, why| Response::malformed(id, Code::InvalidParams.because(why)).into();
        let Value::Object(mut frame) = frame else {
            return Err(malformed(Value::Null, "a request is a JSON object"));
        };
        let id = frame.remove("id");
        if matches!(id, Some(Value::Bool(_) | Value::Array(_) | Value::Object(_))) {
            return Err(malformed(Value::Null, "`id` is a string, a number or null"));
        }
        let Some(Value::String(method)) = frame.remove("method") else {
            return Err(malformed(id.unwrap_or_default(), "`method` is a string"));
        };
        match frame.remove("params").unwrap_or_else(|| Map::new().into()) {
            Value::Object(params) => Ok(Self { id, method, params }),
            _ => Err(malformed(id.unwrap_or_default(), "`params` is an object")),
        }
    }
}

impl Response {
    /// The answer to what is not JSON.
    pub fn unparsed() -> Self {
        let error = RpcError { code: -32700, message: "parse error".into(), data: None };
        Self { id: Value::Null, outcome: Err(error) }
    }

    /// The answer to a line that is no request.
    pub fn malformed(id: Value, refusal: Refusal) -> Self {
        Self { id, outcome: Err(RpcError { code: -32600, ..refusal.into() }) }
    }

    /// The line ends with its line break.
    pub fn to_line(&self) -> String {
        let (name, value) = match &self.outcome {
            Ok(result) => ("result", serde_json::to_string(result)),
            Err(error) => ("error", serde_json::to_string(error)),
        };
        let value = value.expect("JSON values serialise");
        format!("{{\"jsonrpc\":\"2.0\",\"id\":{},\"{name}\":{value}}}\n", self.id)
    }
}

/// The line of a `fleet` notification (5.4).
pub fn notification(params: &Value) -> String {
    format!("{}\n", json!({ "jsonrpc": "2.0", "method": "fleet", "params": params }))
}
