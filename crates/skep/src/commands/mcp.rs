//! `skep mcp`.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use skep_protocol::HARNESSES;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The harness that starts it. Any other MCP client names none
    #[arg(value_parser = PossibleValuesParser::new(HARNESSES))]
    harness: Option<String>,
    /// Let relay_spawn start workers that edit files
    #[arg(long)]
    allow_edits: bool,
    /// Push each message as it arrives, to a client that takes channels, as Claude Code does with --channels
    #[arg(long)]
    channel: bool,
    /// Offer only a catalogue, as the tools `search` and `call`: a swarm's, a folder of manifests, or a file with mcpServers
    #[arg(long, value_name = "PATH", conflicts_with_all = ["harness", "allow_edits", "channel"])]
    tools: Option<PathBuf>,
    /// Let the client have what derives from private agents
    #[arg(long, requires = "tools")]
    allow_private: bool,
}

impl Args {
    pub(super) async fn serve(self) -> Result<()> {
        match &self.tools {
            Some(path) => skep_mcp::serve_catalogue(path, self.allow_private).await,
            None => skep_mcp::serve(self.harness.as_deref(), self.allow_edits, self.channel).await,
        }
    }
}
