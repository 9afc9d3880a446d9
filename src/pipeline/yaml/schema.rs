//! The JSON Schema that gives editors completion. Some types here only describe written forms.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::pipeline::{Input, Spec, Worktree};

impl Spec {
    /// The JSON Schema of a pipeline's file.
    pub fn json_schema() -> Value {
        // Draft 7 is the one that editors support in full.
        let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(as_it_is_read));
        settings.into_generator().into_root_schema_for::<Self>().to_value()
    }
}

/// An optional key is left out, never null. An editor takes `when: true` or `sheet: 2024` for a
/// boolean or a number, where the reader takes text.
fn as_it_is_read(schema: &mut Schema) {
    schema.remove("default");
    if let Some(Value::Array(forms)) = schema.get_mut("anyOf") {
        forms.retain(|form| *form != json!({"type": "null"}));
    }
    let is_free_text = ["enum", "const", "pattern"].iter().all(|key| schema.get(*key).is_none());
    if let Some(types) = schema.get_mut("type") {
        if types[1] == "null" {
            *types = types[0].take();
        }
        if *types == "string" && is_free_text {
            *types = json!(["string", "number", "boolean"]);
        }
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}

pub fn duration_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "pattern": "^[0-9][0-9. ]*[a-zA-Zµ]"})
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
#[expect(dead_code, reason = "only its schema is used")]
pub enum OneOrList<T> {
    One(T),
    List(Vec<T>),
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
#[expect(dead_code, reason = "only its schema is used")]
pub enum WorktreeSchema {
    Wanted(bool),
    Full(Worktree),
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
#[expect(dead_code, reason = "only its schema is used")]
pub enum InputSchema {
    Full(Input),
    /// Just its default, or nothing if it is required.
    #[schemars(extend("not" = {"type": "object"}))]
    Short(Value),
}
