//! `[mcp.NAME]`. It can hold keys, so it is never stored with a run.

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct McpServer {
    pub command: Option<Vec<String>>,
}
