//! Gives a short-lived process its input, reads its output, and words its failure.

use std::ops::ControlFlow;

use skep_protocol::Failure;
use skep_protocol::scp::clean;
use skep_protocol::value::MAX_BYTES;
use tokio::io::AsyncWriteExt;
use tokio_util::task::AbortOnDropHandle;

use crate::Mask;
use crate::process::{Exit, Process, read_until_exit};

/// Room for a value of the largest size with indentation and escapes.
pub(crate) const MAX_OUTPUT_BYTES: usize = 4 * MAX_BYTES;
/// How much of the end of a program's words goes into a failure.
const TAIL_BYTES: usize = 1500;

/// Gives a process its input, and returns its output if it succeeds.
pub(crate) async fn exchange(
    process: Process,
    input: String,
    name: &str,
    mask: &Mask,
) -> Result<Vec<u8>, Failure> {
    let mut output = Vec::new();
    match exchange_with(process, input, (name, mask), MAX_OUTPUT_BYTES, |chunk| {
        output.extend_from_slice(chunk);
    })
    .await
    {
        // Test runners and linters say there what is wrong.
        Err(failure) if (1..=MAX_OUTPUT_BYTES).contains(&output.trim_ascii().len()) => {
            let said = clean::tail(mask.text(&String::from_utf8_lossy(&output)).trim(), TAIL_BYTES);
            Err(Failure { message: format!("{failure}; its output: {said}"), ..failure })
        }
        outcome => outcome.map(|()| output),
    }
}

pub(crate) async fn exchange_with(
    process: Process,
    input: String,
    (name, mask): (&str, &Mask),
    most_bytes: usize,
    mut sink: impl FnMut(&[u8]),
) -> Result<(), Failure> {
    let Process { mut stdin, stdout, handle } = process;
    // A program is free not to read its input.
    let feed = async move { stdin.write_all(input.as_bytes()).await };
    let _feeding = AbortOnDropHandle::new(tokio::spawn(feed));

    let mut bytes = 0;
    let collect = |chunk: &[u8]| {
        sink(chunk);
        bytes += chunk.len();
        if bytes > most_bytes { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    match read_until_exit(stdout, handle.ended(), collect).await {
        None => Err(Failure::passing(format!("{name} wrote more than a result's limit of 16 MiB"))),
        Some(ended) if ended.exit != Exit::Code(0) => Err(ended.failure(name, mask)),
        Some(_) => Ok(()),
    }
}

/// A harness's failure. Its cause is in its last words, after any warnings.
pub(crate) fn harness_failure(name: &str, ending: &str, cause: &str, mask: &Mask) -> Failure {
    Failure::passing(match clean::tail(mask.text(cause).trim(), TAIL_BYTES) {
        cause if cause.is_empty() => format!("{name} {ending}"),
        cause => format!("{name} {ending}: {cause}"),
    })
}
