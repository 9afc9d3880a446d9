//! Inputs, written in full, as just a default, or as nothing.

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::written::{Written, as_typed};
use crate::pipeline::{Input, InputType};

pub fn inputs<'de, D: Deserializer<'de>>(from: D) -> Result<IndexMap<String, Input>, D::Error> {
    let only = |default| Input { default: Some(default), ..Input::default() };
    let input = |written| match written {
        Written::Nothing | Written::Scalar(Value::Null) => Input::default(),
        Written::Scalar(default) => only(default),
        Written::List(default) => only(Value::Array(default)),
        Written::Map(input) => with_default_of_its_type(input),
    };
    let written = IndexMap::<String, _>::deserialize(from)?;
    Ok(written.into_iter().map(|(name, written)| (name, input(written))).collect())
}

pub fn default<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Value>, D::Error> {
    Ok(match Written::<Value, Value>::deserialize(from)? {
        Written::Nothing => None,
        Written::Scalar(value) | Written::Map(value) => Some(value),
        Written::List(values) => Some(values.into()),
    })
}

fn with_default_of_its_type(input: Input) -> Input {
    let default = input.default.map(|default| match (input.r#type, default) {
        (_, whole @ (Value::Array(_) | Value::Object(_))) => whole,
        (Some(InputType::String), scalar) => as_typed(scalar).into(),
        (Some(InputType::Number), Value::String(text)) => {
            text.parse().map_or(Value::String(text), Value::Number)
        }
        (_, scalar) => scalar,
    });
    Input { default, ..input }
}
