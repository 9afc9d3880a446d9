//! Which shapes Claude Code can enforce. It refuses to start on a keyword or a draft that it does
//! not know, and a tool's input can only be an object. Other shapes are asked for in words.

use serde_json::Value;

use crate::domain::shape::Shape;

pub fn object_schema(shape: &Shape) -> Option<Value> {
    let mut schema = shape.schema().clone();
    schema.as_object_mut()?.shift_remove("$schema");
    (schema["type"] == "object" && is_known(&schema)).then_some(schema)
}

fn is_known(schema: &Value) -> bool {
    let Some(keywords) = schema.as_object() else { return schema.is_boolean() };
    keywords.iter().all(|(keyword, value)| match keyword.as_str() {
        "properties" | "$defs" | "definitions" => {
            value.as_object().is_some_and(|named| named.values().all(is_known))
        }
        "allOf" | "anyOf" | "oneOf" => value.as_array().is_some_and(|all| all.iter().all(is_known)),
        "items" | "additionalProperties" | "not" => is_known(value),
        "type" | "enum" | "const" | "required" | "$ref" | "title" | "description" | "default"
        | "examples" | "format" | "pattern" | "minimum" | "maximum" | "minLength" | "maxLength"
        | "minItems" | "maxItems" | "uniqueItems" => true,
        _ => false,
    })
}
