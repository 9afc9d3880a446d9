//! The body of a Messages request.
//!
//! Writing to the prompt cache costs extra, so marks go only where they are likely to be read:
//! after the system prompt, which a whole swarm shares, and at the end of a conversation that has
//! tools, which the next call extends.

use serde_json::Value;

use crate::domain::conversation::{Message, Reply};
use crate::domain::plan::Model;
use crate::domain::shape::Shape;
use crate::runners::TurnRequest;
use crate::runners::http::Body;

const CACHE_MARK: &str = r#","cache_control":{"type":"ephemeral"}"#;

/// `shape` is given if the provider is to enforce it.
pub fn body(model: &Model, request: &TurnRequest, shape: Option<&Shape>) -> Vec<u8> {
    let mut params = model.params.clone();
    if let Some(shape) = shape
        && let Value::Object(config) =
            params.entry("output_config").or_insert(Value::Object(Default::default()))
    {
        config
            .entry("format")
            .or_insert(serde_json::json!({"type": "json_schema", "schema": shape.schema()}));
    }
    let mut body = Body::with_capacity(request.bytes() + 96 * request.messages.len() + 256);
    body.begin(&model.id, &params, request.is_exact);
    body.raw(r#","max_tokens":"#).value(&request.max_output_tokens);
    if !request.tools.is_empty() {
        body.raw(r#","tools":["#);
        for tool in request.tools.iter() {
            body.element()
                .raw(r#"{"name":"#)
                .value(&tool.name)
                .raw(r#","description":"#)
                .value(&tool.description);
            body.raw(r#","input_schema":"#).raw(tool.parameters.get()).raw("}");
        }
        body.raw("]");
    }
    if let Some(system) = &request.system {
        body.raw(r#","system":[{"type":"text","text":"#)
            .raw(system.quoted())
            .raw(CACHE_MARK)
            .raw("}]");
    }
    body.raw(r#","messages":["#);
    let is_assistant = |message: &Message| matches!(message, Message::Assistant(_));
    let mut left = request.messages.len();
    // All the results of one reply's calls go in one user message.
    for turn in request.messages.chunk_by(|a, b| is_assistant(a) == is_assistant(b)) {
        let role = if is_assistant(&turn[0]) { "assistant" } else { "user" };
        body.element().raw(r#"{"role":"#).value(role).raw(r#","content":["#);
        for message in turn {
            left -= 1;
            blocks(
                &mut body,
                message,
                if left == 0 && !request.tools.is_empty() { CACHE_MARK } else { "" },
            );
        }
        body.raw("]}");
    }
    body.raw("]}");
    body.into_bytes()
}

fn blocks(body: &mut Body, message: &Message, mark: &str) {
    match message {
        Message::Assistant(reply) => return assistant(body, reply),
        Message::User(text) => body.element().raw(r#"{"type":"text","text":"#).raw(text.quoted()),
        Message::Tool(result) => {
            body.element().raw(r#"{"type":"tool_result","tool_use_id":"#).value(&result.call_id);
            body.raw(r#","content":"#).raw(result.text.quoted());
            body.raw(if result.is_error { r#","is_error":true"# } else { "" })
        }
    }
    .raw(mark)
    .raw("}");
}

/// The echo lists thinking blocks, each with how many calls came before it.
fn assistant(body: &mut Body, reply: &Reply) {
    let thinking: Vec<(usize, Value)> =
        reply.echo.as_ref().and_then(|echo| echo.read().ok()).unwrap_or_default();
    for at in 0..=reply.calls.len() {
        for (_, block) in thinking.iter().filter(|(calls_before, _)| *calls_before == at) {
            body.element().value(block);
        }
        if at == 0 && !reply.text.is_blank() {
            body.element().raw(r#"{"type":"text","text":"#).raw(reply.text.quoted()).raw("}");
        }
        if let Some(call) = reply.calls.get(at) {
            body.element()
                .raw(r#"{"type":"tool_use","id":"#)
                .value(&call.id)
                .raw(r#","name":"#)
                .value(&call.name);
            body.raw(r#","input":"#).raw(call.arguments.get()).raw("}");
        }
    }
}
