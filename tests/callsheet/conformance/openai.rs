//! OpenAI's Chat Completions API.

use std::path::Path;

use serde_json::json;

use super::Backend;
use crate::support::*;

pub struct Openai;

impl Backend for Openai {
    fn settings(&self, server: &Server) -> String {
        format!(
            "provider = 'openai'\nmodel = 'test'\nbase_url = '{}/v1'\napi_key_env = 'MODEL_KEY'\n\
             price = {{ input = 1000, output = 1000 }}",
            server.url
        )
    }

    fn says(&self, _: &Request, text: &str) -> Response {
        Response::text(text)
    }

    fn writes(&self, _: &Request, path: &Path, content: &str) -> Response {
        Response::tool("write_file", json!({"path": path, "content": content}))
    }

    fn runs(&self, _: &Request, command: &str) -> Response {
        Response::tool("shell", json!({"command": command}))
    }

    fn follows_a_tool(&self, request: &Request) -> bool {
        request.body["messages"].as_array().unwrap().last().unwrap()["role"] == "tool"
    }

    fn cost_of_a_call(&self) -> Option<f64> {
        Some(0.015)
    }

    fn flags(&self) -> &str {
        "--tools write_file,shell"
    }
}

conformance!(Openai: a_turn, a_resumed_turn, a_shaped_answer, an_approval, a_denial,
    permissions_that_ask_nobody, an_api_error, a_cancelled_call, a_cancelled_command,
    a_prompt_stays_text);
