//! The real Claude Code hands a swarm to `callsheet mcp`.

use serde_json::json;

use super::{anthropic, holds, with_real_programs};
use crate::docs::blocks;
use crate::support::*;

const TOOL: &str = "mcp__callsheet__map";

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_runs_a_swarm() {
    let swarm = Server::start(|call| Response::text(&call.prompt().to_uppercase()));
    let claude = Server::start(|request| match anthropic::follows_a_tool(request) {
        false if holds(request, TOOL) => {
            anthropic::tool(request, TOOL, json!({"prompt": "{{ item }}", "items": echoes(40)}))
        }
        true if holds(request, "ROW 39") => anthropic::text(request, "All forty are back."),
        _ => anthropic::text(request, "Nothing came."),
    });
    let project = with_real_programs(Project::new(&swarm))
        .with("ANTHROPIC_BASE_URL", &claude.url)
        .with("DISABLE_AUTOUPDATER", "1")
        .with("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
        .with("MCP_TIMEOUT", "120000");
    project.shell(&blocks("docs/mcp-server.md", "bash").concat()).exits(0);
    project
        .shell(&format!("claude -p 'Shout these.' --model claude-sonnet-4-5 --allowedTools {TOOL}"))
        .exits(0)
        .prints("All forty are back.");
    let report = project.latest();
    assert_eq!((&report["items"]["ok"], &report["budget_usd"]), (&json!(40), &json!(5.0)));
    assert_eq!(swarm.count(), 40);
}
