//! Standard input and output as an MCP server's transport.

use skep_protocol::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, Stdout};

const BUFFER_BYTES: usize = 64 << 10;

/// Each long number in a request has become text by the time that rmcp, which would round it, reads it.
pub(crate) fn transport() -> (DuplexStream, Stdout) {
    let (input, output) = rmcp::transport::stdio();
    let (requests, mut quoted) = tokio::io::duplex(BUFFER_BYTES);
    tokio::spawn(async move {
        let (mut input, mut line) = (BufReader::new(input), Vec::new());
        while input.read_until(b'\n', &mut line).await? > 0 {
            quoted.write_all(&json::mend(&line)).await?;
            line.clear();
        }
        std::io::Result::Ok(())
    });
    (requests, output)
}
