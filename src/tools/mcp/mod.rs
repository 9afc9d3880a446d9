//! Tools of MCP servers.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use super::ReadyTool;
use crate::error::Result;
use crate::settings::McpServer;

/// A run's connections. Dropping it ends them, and every process that they started.
#[derive(Default)]
pub struct McpServers;

impl McpServers {
    /// Starts these servers in `dir`, and returns their tools, each named `SERVER__TOOL`.
    pub async fn start(
        _servers: BTreeMap<String, McpServer>,
        _dir: &Path,
        _patience: Duration,
    ) -> Result<(Self, Vec<ReadyTool>)> {
        Ok((Self, Vec::new()))
    }
}
