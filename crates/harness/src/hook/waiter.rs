//! Waking an idle session. A waiter sleeps on the broker from one stop until mail is due, a newer
//! waiter relieves it, or its session ends. It only starts a turn, with fixed words: the messages
//! themselves come through that turn's hooks, in their frames.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use skep_os::Process;
use skep_relay_client::RelayDir;
use skep_relay_client::{CallError, Connection};

use super::deadline::Deadline;
use super::{Hook, Result, WAIT, print};
use crate::harness::{Means, Wake};
use crate::{Harness, Seat};

pub(super) const NUDGE: &str =
    "The relay has messages for you. If none is shown here, read them with relay_inbox.";
const TURN: Duration = Duration::from_secs(50);
/// How often it looks for a broker while there is none. It starts none: nobody is sending then.
const RETRY: Duration = Duration::from_secs(1);

fn wake_of(seat: &Seat) -> Option<&'static Wake> {
    seat.harness?.wake.as_ref().filter(|it| seat.is_attended() && (it.reaches)(seat.process.pid))
}

impl Hook<'_> {
    /// Starts a waiter, if the harness does not do so itself.
    pub(super) fn leave_waiter(&self) -> Result {
        if let Some(Wake { means: Means::Call(_), .. }) = wake_of(&self.seat) {
            let pid = self.seat.process.pid.to_string();
            let mut waiter = Command::new(std::env::current_exe()?);
            waiter.args(["hook", self.harness.name, WAIT, &pid, &self.payload.session]);
            waiter.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
            waiter.process_group(0).spawn()?;
        }
        Ok(())
    }
}

/// A waiter that a hook started, and that may no longer be below its harness.
pub(super) fn left_behind(
    harness: &'static Harness,
    pid: &str,
    session: &str,
    deadline: &Deadline,
) -> Result<u8> {
    let process = Process::read(pid.parse()?).ok_or("the harness has exited")?;
    wait(&Seat { harness: Some(harness), process }, session, deadline)
}

pub(super) fn wait(seat: &Seat, session: &str, deadline: &Deadline) -> Result<u8> {
    let (Some(wake), dir) = (wake_of(seat), RelayDir::from_environment()?) else { return Ok(0) };
    while !seat.process.has_exited() {
        deadline.allow(RETRY);
        match sleep_until_due(seat, wake, &dir, session, deadline) {
            Ok(true) => {
                deadline.allow(TURN);
                return ring(wake, session);
            }
            Ok(false) => break,
            Err(CallError::Absent | CallError::Closed) => std::thread::sleep(RETRY),
            Err(other) => return Err(other.into()),
        }
    }
    Ok(0)
}

/// Returns whether to wake the session.
fn sleep_until_due(
    seat: &Seat,
    wake: &Wake,
    dir: &RelayDir,
    session: &str,
    deadline: &Deadline,
) -> std::result::Result<bool, CallError> {
    let Some(claim) = seat.claim(dir, Some(session), None) else { return Ok(false) };
    let mut client = Connection::connect(dir)?;
    seat.greet(&mut client, claim)?;
    client.call::<Value>("wake", json!({ "via": wake.via }))?;
    loop {
        deadline.allow(TURN);
        let outcome: Value = client.call("wake_wait", json!({ "wait_s": TURN.as_secs() }))?;
        if outcome["due"] == true || outcome["over"] == true {
            return Ok(outcome["due"] == true);
        }
    }
}

fn ring(wake: &Wake, session: &str) -> Result<u8> {
    match wake.means {
        Means::ExitCode => Ok(writeln!(io::stderr(), "{NUDGE}").map(|()| 2)?),
        Means::Output => print(&json!({ "additionalContext": NUDGE })).map(|()| 0),
        Means::Call(call) => {
            // Nothing else would try again before the session's next stop.
            let again = |_| {
                std::thread::sleep(RETRY);
                call(session, NUDGE)
            };
            Ok(call(session, NUDGE).or_else(again).map(|()| 0)?)
        }
    }
}
