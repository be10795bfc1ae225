//! Adds each task's `n` to a total that outlives the process, and publishes the total if asked to.

use serde::Deserialize;
use skep_worker::{Error, Failure, Task, Worker};

#[derive(Deserialize)]
struct Args {
    n: i64,
    topic: Option<String>,
}

async fn tally(task: Task) -> Result<i64, Failure> {
    let Args { n, topic } = task.read()?;
    let total = {
        let mut state = task.state();
        let total = state.as_i64().unwrap_or(0) + n;
        *state = total.into();
        total
    };
    if let Some(topic) = topic {
        task.channel.publish(&topic, Some(&task.idempotency_key), total).await?;
    }
    Ok(total)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    Worker::new("tally", tally).stateful().run().await
}
