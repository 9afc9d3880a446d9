//! The lines that Claude Code prints, and those that it reads.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::domain::outside::Briefing;

/// The tool that its model calls to give an answer of the wanted shape.
pub const ANSWER_TOOL: &str = "StructuredOutput";

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Line {
    /// `parent_tool_use_id` is set where one of its subagents speaks.
    StreamEvent {
        event: Value,
        parent_tool_use_id: Option<String>,
    },
    /// With `error`, it is Claude Code's own report of a failed call.
    Assistant {
        message: Message,
        session_id: String,
        error: Option<String>,
    },
    User {
        message: Message,
    },
    ControlRequest {
        request_id: String,
        request: Request,
    },
    ControlCancelRequest {
        request_id: String,
    },
    Result(Box<Summary>),
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct Message {
    pub content: Vec<Block>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    ToolUse {
        id: String,
        name: String,
        input: Value,
    },
    ToolResult {
        tool_use_id: String,
        #[serde(default)]
        content: Value,
        #[serde(default)]
        is_error: bool,
    },
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Request {
    pub subtype: String,
    pub tool_name: String,
    pub tool_use_id: String,
    pub input: Value,
    /// Why it asks: `rule` if only because we told it to.
    pub decision_reason_type: Option<String>,
}

/// The last line of a turn.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Summary {
    /// `success` even after an API error.
    pub subtype: String,
    pub is_error: bool,
    pub api_error_status: Option<u16>,
    pub stop_reason: Option<String>,
    pub result: Option<String>,
    pub errors: Vec<String>,
    pub structured_output: Option<Value>,
    pub permission_denials: Vec<Request>,
    /// Over the whole session. The plain `usage` leaves out the call that trips a budget.
    #[serde(rename = "modelUsage")]
    pub session_usage: Option<BTreeMap<String, ModelUsage>>,
    #[serde(rename = "model_usage_since_last_result")]
    pub turn_usage: Option<BTreeMap<String, ModelUsage>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ModelUsage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_read_input_tokens: u64,
    pub cache_creation_input_tokens: u64,
    #[serde(rename = "costUSD")]
    pub cost_usd: f64,
}

/// What has happened goes with the prompt, where the session keeps it: a system prompt lasts for
/// one turn only. Without `client_composed`, `/clear` would run and `@path` would be read.
pub fn prompt(briefing: &Briefing) -> Value {
    let parts = [&briefing.dynamic_context, &briefing.prompt].into_iter();
    let parts: Vec<&str> = parts.map(String::as_str).filter(|part| !part.is_empty()).collect();
    let message = json!({"role": "user", "content": parts.join("\n\n")});
    json!({"type": "user", "message": message, "client_composed": true})
}

pub fn allow(request_id: &str, input: &Value) -> Value {
    answer(request_id, json!({"behavior": "allow", "updatedInput": input}))
}

pub fn deny(request_id: &str, message: &str) -> Value {
    answer(request_id, json!({"behavior": "deny", "message": message}))
}

fn answer(request_id: &str, response: Value) -> Value {
    let response = json!({"subtype": "success", "request_id": request_id, "response": response});
    json!({"type": "control_response", "response": response})
}

pub fn unsupported(request_id: &str) -> Value {
    let response = json!({"subtype": "error", "request_id": request_id, "error": "not supported"});
    json!({"type": "control_response", "response": response})
}

/// Refuses every call that waits, a subagent's too, and ends the turn with no further model call.
pub fn interrupt() -> Value {
    json!({"type": "control_request", "request_id": "halt", "request": {"subtype": "interrupt"}})
}
