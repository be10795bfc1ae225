//! Whether a message would get from the relay to a harness's model, and what to do if not.

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::{Value, json};

use crate::hook::OFF_VARIABLE;
use crate::install::{self, Change, InstallAction, Site};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Sound,
    /// It works, with less than one might expect.
    Limit,
    Fault,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub verdict: Verdict,
    /// What is so, and how to mend it.
    pub text: String,
}

impl Finding {
    pub fn sound(text: impl ToString) -> Self {
        Self { verdict: Verdict::Sound, text: text.to_string() }
    }

    pub fn limit(text: impl ToString) -> Self {
        Self { verdict: Verdict::Limit, text: text.to_string() }
    }

    pub fn fault(text: impl ToString) -> Self {
        Self { verdict: Verdict::Fault, text: text.to_string() }
    }
}

/// `state` is skep's folder.
pub fn examine(site: &Site, state: &Path) -> Vec<Finding> {
    let harness = site.harness;
    if harness.program().is_none() {
        return vec![Finding::fault(format!("`{}` is not on the PATH", harness.name))];
    }
    let mut findings = vec![installation(site, state)];
    if findings[0].verdict == Verdict::Fault {
        return findings;
    }
    findings.push(server(site));
    findings.extend((harness.examine)(site));
    if std::env::var_os(OFF_VARIABLE).is_some() {
        findings
            .push(Finding::fault(format!("{OFF_VARIABLE} keeps sessions off the relay; unset it")));
    }
    if !harness.can_be_woken() {
        findings.push(Finding::limit(
            "an idle session cannot be woken; it gets its mail at its next prompt",
        ));
    }
    findings
}

fn installation(site: &Site, state: &Path) -> Finding {
    let is_current = |allows_edits| {
        let changes =
            install::plan(&Site { allows_edits, ..site.clone() }, state, InstallAction::Install);
        changes.map(|changes| !changes.iter().any(Change::is_needed))
    };
    let installed = "the hooks and the MCP server are installed";
    match (is_current(false), is_current(true)) {
        (Err(fault), _) => Finding::fault(fault),
        (Ok(true), _) => {
            Finding::sound(format!("{installed}; its agents' workers may not edit files"))
        }
        (_, Ok(true)) => Finding::sound(format!("{installed}; its agents' workers may edit files")),
        _ if install::is_present(site) => Finding::fault(
            "its settings are not those for this skep, which may have moved; run `skep hooks install`",
        ),
        _ => Finding::fault("skep is not in its settings; run `skep hooks install`"),
    }
}

fn server(site: &Site) -> Finding {
    let hello = json!({
        "protocolVersion": "2025-06-18", "capabilities": {},
        "clientInfo": { "name": "skep-doctor", "version": "1" },
    });
    let mut server = Command::new(&site.skep);
    match ask(
        server.args(site.server_args()),
        hello,
        "notifications/initialized",
        ("tools/list", json!({})),
    ) {
        Ok(listed) => {
            let count = listed["tools"].as_array().map_or(0, Vec::len);
            Finding::sound(format!("the MCP server offers {count} tools"))
        }
        Err(why) => Finding::fault(format!("`{} mcp` does not answer: {why}", site.skep)),
    }
}

/// Starts a JSON-RPC server, greets it, and returns its answer to one request.
pub(crate) fn ask(
    server: &mut Command,
    hello: Value,
    ready: &str,
    (method, params): (&str, Value),
) -> io::Result<Value> {
    let mut server =
        server.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (mut input, output) =
        server.stdin.take().zip(server.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let ((tell, lines), until) = (mpsc::channel(), Instant::now() + PATIENCE);
    std::thread::spawn(move || {
        BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| tell.send(line))
    });
    let answer = |id: u64| loop {
        let left = until.saturating_duration_since(Instant::now());
        let line = lines
            .recv_timeout(left)
            .map_err(|_| io::Error::other("it exited, or was silent for 30 s"))?;
        let mut line: Value = serde_json::from_str(&line)?;
        match line["error"]["message"].as_str() {
            _ if line["id"] != id => {}
            Some(why) => return Err(io::Error::other(why)),
            None => return Ok(line["result"].take()),
        }
    };
    let mut converse = || {
        writeln!(
            input,
            "{}",
            json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello })
        )?;
        answer(1)?;
        writeln!(input, "{}", json!({ "jsonrpc": "2.0", "method": ready }))?;
        writeln!(
            input,
            "{}",
            json!({ "jsonrpc": "2.0", "id": 2, "method": method, "params": params })
        )?;
        answer(2)
    };
    let answered = converse();
    // A launcher's child hears of the end through its input.
    drop(input);
    let _ = server.kill().and_then(|()| server.wait());
    answered
}

/// A file of settings, or null if it cannot be read.
pub(crate) fn settings(path: &Path) -> Value {
    std::fs::read_to_string(path).ok().and_then(|text| install::parse(&text)).unwrap_or_default()
}

/// A fault if a switch in a harness's settings turns its hooks off.
pub(crate) fn switch(path: &Path, pointer: &str, off: bool) -> Option<Finding> {
    let name = pointer[1..].replace('/', ".");
    let text = format!("`{name}` is {off} in {}, so no hook runs; remove it", path.display());
    (settings(path).pointer(pointer) == Some(&off.into())).then(|| Finding::fault(text))
}

/// A fault for a setting that keeps skep's tools from the model.
pub(crate) fn hides_tools(setting: &str, path: &Path) -> Finding {
    Finding::fault(format!(
        "`{setting}` in {} keeps skep's tools from its agents; change it",
        path.display()
    ))
}
