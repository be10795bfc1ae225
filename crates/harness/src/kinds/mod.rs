//! One module for each harness.

mod claude;
mod codex;
mod copilot;
mod gemini;
mod opencode;
mod qwen;
mod telemetry;

pub(crate) use self::codex::mcp_variables;
use crate::Harness;

impl Harness {
    pub const ALL: [&'static Self; 6] = [
        &claude::CLAUDE,
        &codex::CODEX,
        &gemini::GEMINI,
        &opencode::OPENCODE,
        &qwen::QWEN,
        &copilot::COPILOT,
    ];

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.into_iter().find(|harness| harness.name == name)
    }
}
