//! One module for each harness.

mod claude;
mod codex;
mod copilot;
mod gemini;
mod opencode;
mod qwen;
mod telemetry;

use crate::Harness;

pub(crate) const ALL: [&Harness; 6] = [
    &claude::CLAUDE,
    &codex::CODEX,
    &gemini::GEMINI,
    &opencode::OPENCODE,
    &qwen::QWEN,
    &copilot::COPILOT,
];
