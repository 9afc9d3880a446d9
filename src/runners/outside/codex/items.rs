//! The items of a turn that are tools at work, as calls and results of ours.

use serde_json::{Value, json};

use crate::domain::conversation::{ToolCall, ToolResult};
use crate::runners::outside::shared::tool_call;

pub const SHELL: &str = "shell";
pub const PATCH: &str = "apply_patch";

/// A string's text. Any other value has none.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn mcp_tool(server: &Value, tool: &Value) -> String {
    format!("{}__{}", text(server), text(tool))
}

/// `None` for an item that is no tool.
pub fn call(item: &Value) -> Option<ToolCall> {
    let (name, arguments) = match text(&item["type"]) {
        "commandExecution" => (SHELL.into(), json!({"command": item["command"]})),
        "fileChange" => (PATCH.into(), json!({"changes": item["changes"]})),
        "mcpToolCall" => (mcp_tool(&item["server"], &item["tool"]), item["arguments"].clone()),
        "webSearch" => ("web_search".into(), json!({"query": item["query"]})),
        "imageView" => ("view_image".into(), json!({"path": item["path"]})),
        "imageGeneration" => ("generate_image".into(), json!({})),
        "sleep" => ("sleep".into(), json!({})),
        _ => return None,
    };
    let arguments = if arguments.is_object() { arguments } else { json!({}) };
    Some(tool_call(text(&item["id"]).into(), &name, &arguments))
}

pub fn result(call: &ToolCall, item: &Value) -> ToolResult {
    let mcp_parts = item["result"]["content"].as_array().into_iter().flatten();
    let said = [&item["aggregatedOutput"], &item["error"]["message"]].into_iter();
    let said = said.chain(mcp_parts.map(|part| &part["text"])).filter_map(Value::as_str);
    let output = said.collect::<Vec<_>>().join("\n");
    let outcome = match (text(&item["status"]), item["exitCode"].as_i64()) {
        ("declined", _) => Err("it was not allowed".into()),
        ("failed", Some(code)) => Err(format!("exit code {code}\n{output}")),
        ("failed", None) => Err(format!("it failed\n{output}")),
        _ => Ok(output),
    };
    ToolResult::of(call, outcome)
}
