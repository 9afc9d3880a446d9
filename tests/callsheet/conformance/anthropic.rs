//! Anthropic's Messages API, which the models of some outside agents speak too.

use std::path::Path;

use serde_json::{Value, json};

use super::{Backend, TOKENS};
use crate::support::*;

/// A streamed message of blocks, each given as its start and its one delta.
pub fn message(request: &Request, blocks: &[(Value, Value)], stop_reason: &str) -> Response {
    let mut events = vec![json!({"type": "message_start", "message": {
        "id": format!("msg_{}", request.number), "type": "message", "role": "assistant",
        "model": request.body["model"], "content": [],
        "usage": {"input_tokens": TOKENS.0, "output_tokens": 1},
    }})];
    for (index, (start, delta)) in blocks.iter().enumerate() {
        events.extend([
            json!({"type": "content_block_start", "index": index, "content_block": start}),
            json!({"type": "content_block_delta", "index": index, "delta": delta}),
            json!({"type": "content_block_stop", "index": index}),
        ]);
    }
    events.extend([
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason},
            "usage": {"output_tokens": TOKENS.1}}),
        json!({"type": "message_stop"}),
    ]);
    let named = |event: &Value| {
        format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()).into()
    };
    Response { chunks: events.iter().map(named).collect(), ..Response::stream([]) }
        .header("content-type", "text/event-stream")
}

pub fn text_block(text: &str) -> (Value, Value) {
    (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": text}))
}

pub fn tool_block(id: &str, name: &str, input: &Value) -> (Value, Value) {
    (
        json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
        json!({"type": "input_json_delta", "partial_json": input.to_string()}),
    )
}

pub fn text(request: &Request, text: &str) -> Response {
    message(request, &[text_block(text)], "end_turn")
}

pub fn tool(request: &Request, name: &str, input: Value) -> Response {
    message(request, &[tool_block(&format!("toolu_{}", request.number), name, &input)], "tool_use")
}

pub fn error(status: u16, kind: &str, message: &str) -> Response {
    Response::json(status, json!({"type": "error", "error": {"type": kind, "message": message}}))
        .header("content-type", "application/json")
}

pub fn follows_a_tool(request: &Request) -> bool {
    let mut messages = request.body["messages"].as_array().into_iter().flatten();
    let newest = messages.rfind(|message| message["role"] == "user");
    let block = newest.and_then(|message| message["content"].as_array()?.last());
    block.is_some_and(|block| block["type"] == "tool_result")
}

struct Anthropic;

impl Backend for Anthropic {
    fn settings(&self, server: &Server) -> String {
        format!(
            "provider = 'anthropic'\nmodel = 'test'\nbase_url = '{}'\napi_key_env = 'MODEL_KEY'\n\
             price = {{ input = 1000, output = 1000 }}",
            server.url
        )
    }

    fn says(&self, request: &Request, words: &str) -> Response {
        text(request, words)
    }

    fn writes(&self, request: &Request, path: &Path, content: &str) -> Response {
        tool(request, "write_file", json!({"path": path, "content": content}))
    }

    fn runs(&self, request: &Request, command: &str) -> Response {
        tool(request, "shell", json!({"command": command}))
    }

    fn follows_a_tool(&self, request: &Request) -> bool {
        follows_a_tool(request)
    }

    fn fails(&self, message: &str) -> Response {
        error(400, "invalid_request_error", message)
    }

    fn cost_of_a_call(&self) -> Option<f64> {
        Some(0.015)
    }

    fn flags(&self) -> &str {
        "--tools write_file,shell"
    }
}

conformance!(Anthropic: a_turn, a_resumed_turn, a_shaped_answer, an_approval, a_denial,
    permissions_that_ask_nobody, an_api_error, a_cancelled_call, a_cancelled_command,
    a_prompt_stays_text);
