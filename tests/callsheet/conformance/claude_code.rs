//! The real Claude Code.

use std::path::Path;

use serde_json::{Value, json};

use super::{Backend, anthropic, with_real_programs};
use crate::support::*;

struct ClaudeCode;

impl Backend for ClaudeCode {
    fn settings(&self, server: &Server) -> String {
        format!(
            "provider = 'claude-code'\nmodel = 'claude-sonnet-4-5'\nbase_url = '{}'\n\
             api_key_env = 'MODEL_KEY'",
            server.url
        )
    }

    fn prepare(&self, project: Project, _: &Server) -> Project {
        with_real_programs(project)
            .with("DISABLE_AUTOUPDATER", "1")
            .with("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
            .with("CLAUDE_CODE_MAX_RETRIES", "0")
    }

    fn says(&self, request: &Request, text: &str) -> Response {
        anthropic::text(request, text)
    }

    fn returns(&self, request: &Request, json: &str) -> Response {
        anthropic::tool(request, "StructuredOutput", serde_json::from_str(json).unwrap())
    }

    fn writes(&self, request: &Request, path: &Path, content: &str) -> Response {
        anthropic::tool(request, "Write", json!({"file_path": path, "content": content}))
    }

    fn runs(&self, request: &Request, command: &str) -> Response {
        anthropic::tool(request, "Bash", json!({"command": command}))
    }

    fn follows_a_tool(&self, request: &Request) -> bool {
        anthropic::follows_a_tool(request)
    }

    fn fails(&self, message: &str) -> Response {
        anthropic::error(400, "invalid_request_error", message)
    }

    fn cost_of_a_call(&self) -> Option<f64> {
        Some(0.000_105)
    }

    fn session_of(&self, request: &Request) -> Option<String> {
        let user: Value =
            serde_json::from_str(request.body["metadata"]["user_id"].as_str().unwrap()).unwrap();
        Some(user["session_id"].as_str().unwrap().to_owned())
    }

    fn how_to_install(&self) -> &str {
        "npm install -g @anthropic-ai/claude-code"
    }
}

conformance!(
    #[ignore = "needs Claude Code"]
    ClaudeCode
);
