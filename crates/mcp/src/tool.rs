//! Tools, as rmcp has them.

use anyhow::Result;
use rmcp::ErrorData;
use rmcp::model::{CallToolResponse, CallToolResult, ContentBlock};
use skep_harness::tools::{self, Handler};
pub(crate) use skep_harness::tools::{Kind, text};
use skep_swarm::unknown;

use crate::ToolCaller;

pub(crate) type Tool<Call = Handler<ToolCaller>> = tools::Tool<Call>;

pub(crate) fn describe<Call>(tool: &Tool<Call>) -> rmcp::model::Tool {
    rmcp::model::Tool::new(tool.name, tool.about, tool.schema())
}

pub(crate) fn named<Call: Copy>(name: &str, tools: &[Tool<Call>]) -> Result<Tool<Call>, ErrorData> {
    let missing = || {
        ErrorData::invalid_params(unknown("tool", name, tools.iter().map(|tool| tool.name)), None)
    };
    tools.iter().find(|tool| tool.name == name).copied().ok_or_else(missing)
}

/// A failure is a result too, so that the model reads it.
pub(crate) fn response(outcome: Result<String>) -> CallToolResponse {
    match outcome {
        Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
        Err(why) => CallToolResult::error(vec![ContentBlock::text(format!("{why:#}"))]),
    }
    .into()
}
