//! A server's tools, under names and schemas that model providers accept.

use rmcp::model::Tool;
use serde_json::{Map, Value, json};

use crate::domain::text::Json;
use crate::domain::tooling::{Effect, ToolSpec};
use crate::error::{Error, Result};
use crate::tools::built_in;

const MAX_NAME: usize = 64;
const MAX_SERVER_NAME: usize = 32;
const HASH_DIGITS: usize = 8;

pub struct Entry {
    pub spec: ToolSpec,
    pub effect: Effect,
    /// What its server calls it.
    pub own_name: String,
}

/// The first `__` in a tool's name must be where its server's name ends.
pub fn check_server_name(name: &str) -> Result<()> {
    if built_in().iter().any(|tool| tool.spec.name == name) {
        return Err(Error::input("a built-in tool has this name").next("rename the server"));
    }
    let is_good = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.len() <= MAX_SERVER_NAME
        && name.chars().all(is_allowed)
        && !format!("{name}_").contains("__");
    is_good.then_some(()).ok_or_else(|| {
        Error::input("this cannot be a server's name").next(format!(
            "use a letter, then letters, digits, `-` and single inner `_`, {MAX_SERVER_NAME} at most"
        ))
    })
}

/// Sorted, so that requests begin alike and providers' caches hit.
pub fn entries(server: &str, mut tools: Vec<Tool>) -> Vec<Entry> {
    // Names that need no change come first, so that they are the ones to stay as they are.
    tools.sort_by_key(|tool| (!tool.name.chars().all(is_allowed), tool.name.clone()));
    tools.dedup_by(|a, b| a.name == b.name);
    let mut entries: Vec<Entry> = Vec::new();
    for tool in tools {
        let mut name = format!("{server}__{}", tool.name).replace(|c| !is_allowed(c), "_");
        if name.len() > MAX_NAME || entries.iter().any(|entry| entry.spec.name == name) {
            name.truncate(MAX_NAME - HASH_DIGITS - 1);
            name =
                format!("{name}_{}", &blake3::hash(tool.name.as_bytes()).to_hex()[..HASH_DIGITS]);
        }
        let only_reads = tool.annotations.and_then(|hints| hints.read_only_hint) == Some(true);
        let description = tool.description.map(Into::into).or(tool.title).unwrap_or_default();
        let parameters = Json::of(&acceptable((*tool.input_schema).clone()));
        entries.push(Entry {
            spec: ToolSpec { name, description, parameters },
            effect: if only_reads { Effect::Reads } else { Effect::Acts },
            own_name: tool.name.into_owned(),
        });
    }
    entries.sort_by(|a, b| a.spec.name.cmp(&b.spec.name));
    entries
}

fn is_allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// Providers want a plain object at the top. What is lost by that, the server still checks.
fn acceptable(mut schema: Map<String, Value>) -> Value {
    let fields = |of: Option<&Value>| of.and_then(Value::as_object).cloned().unwrap_or_default();
    let mut properties = fields(schema.get("properties"));
    for keyword in ["allOf", "anyOf", "oneOf", "not", "enum", "$schema"] {
        let Some(Value::Array(branches)) = schema.shift_remove(keyword) else { continue };
        for (name, field) in branches.iter().flat_map(|branch| fields(branch.get("properties"))) {
            properties.entry(name).or_insert(field);
        }
    }
    schema.insert("type".into(), "object".into());
    schema.insert("properties".into(), properties.into());
    let mut schema = schema.into();
    give_arrays_items(&mut schema);
    schema
}

/// OpenAI refuses a whole request over one array that does not say what it holds.
fn give_arrays_items(schema: &mut Value) {
    match schema {
        Value::Array(parts) => parts.iter_mut().for_each(give_arrays_items),
        Value::Object(parts) => {
            if parts.get("type").is_some_and(|kind| kind == "array") {
                parts.entry("items").or_insert(json!({}));
            }
            parts.values_mut().for_each(give_arrays_items);
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries_of(tools: Value) -> Vec<Entry> {
        entries("s", serde_json::from_value(tools).unwrap())
    }

    #[test]
    fn names_become_valid_and_stay_apart() {
        let long = "x".repeat(70);
        let own = ["a.b", "a_b", "a/b", "é", "a_b", &format!("{long}1"), &format!("{long}2")];
        let entries =
            entries_of(own.iter().map(|it| json!({"name": it, "inputSchema": {}})).collect());
        let names: Vec<&str> = entries.iter().map(|entry| &*entry.spec.name).collect();
        assert_eq!(names.len(), 6);
        assert!(names.is_sorted_by(|a, b| a < b), "{names:?}");
        assert!(names.iter().all(|name| name.len() <= 64 && name.chars().all(is_allowed)));
        assert_eq!((names[1], &*entries[1].own_name), ("s__a_b", "a_b"));
    }

    #[test]
    fn a_tool_acts_unless_it_says_that_it_only_reads() {
        let entries = entries_of(json!([
            {"name": "a", "inputSchema": {}, "annotations": {"readOnlyHint": true}},
            {"name": "b", "inputSchema": {}, "annotations": {"readOnlyHint": false}},
            {"name": "c", "inputSchema": {}},
        ]));
        let effects: Vec<_> = entries.iter().map(|entry| entry.effect).collect();
        assert_eq!(effects, [Effect::Reads, Effect::Acts, Effect::Acts]);
    }

    #[test]
    fn a_choice_of_shapes_becomes_one_object() {
        let schema =
            json!({"oneOf": [{"properties": {"a": {"type": "array"}}}, {"properties": {"b": {}}}]});
        assert_eq!(
            acceptable(schema.as_object().unwrap().clone()),
            json!({"type": "object", "properties": {"a": {"type": "array", "items": {}}, "b": {}}})
        );
    }
}
