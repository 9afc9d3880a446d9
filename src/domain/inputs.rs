//! The types of a pipeline's inputs, and the inputs of a file that a step `uses`.

use std::collections::BTreeMap;

use minijinja::value::Serde;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::template::Names;
use crate::error::{Error, Result};

/// What an input holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum InputType {
    /// Text.
    String,
    /// A whole number.
    Integer,
    /// Any number.
    Number,
    /// `true` or `false`.
    Boolean,
    /// A JSON list, or text with commas between.
    List,
}

impl InputType {
    /// Text is read as this type, and any other value but null must have it.
    pub(crate) fn read(self, value: &Value) -> Result<Value> {
        if value.is_null() {
            return Ok(Value::Null);
        }
        let read = match (value, self) {
            (Value::String(text), Self::List) if !text.trim_start().starts_with('[') => {
                Some(text.split(',').map(str::trim).filter(|part| !part.is_empty()).collect())
            }
            (Value::String(text), Self::Boolean) => serde_json::from_str(&text.to_lowercase()).ok(),
            (Value::String(text), Self::Integer) => {
                text.trim().parse::<i64>().ok().map(Value::from)
            }
            (Value::String(text), Self::Number | Self::List) => serde_json::from_str(text).ok(),
            (Value::Number(_) | Value::Bool(_), Self::String) => Some(value.to_string().into()),
            _ => Some(value.clone()),
        };
        let (fits, expected): (fn(&Value) -> bool, _) = match self {
            Self::String => (Value::is_string, "text"),
            Self::Integer => (Value::is_i64, "a whole number"),
            Self::Number => (Value::is_number, "a number"),
            Self::Boolean => (Value::is_boolean, "true or false"),
            Self::List => (Value::is_array, "a list"),
        };
        read.filter(fits).ok_or_else(|| {
            Error::input(format!("{value} is not {expected}")).next(format!("give {expected}"))
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    pub defaults: Map<String, Value>,
    /// Templates.
    pub given: Map<String, Value>,
    pub types: BTreeMap<String, InputType>,
}

impl Inputs {
    /// `inputs`, as the file's templates see it.
    pub fn values(&self, names: &Names) -> Result<minijinja::Value> {
        let mut all = self.defaults.clone();
        for (name, written) in &self.given {
            let value =
                serde_json::to_value(names.evaluate("`with`", written)?).map_err(Error::input)?;
            let typed = self.types.get(name).map(|kind| kind.read(&value)).unwrap_or(Ok(value));
            all.insert(name.clone(), typed.map_err(|error| error.at(format!("input `{name}`")))?);
        }
        Ok(Serde(all).into())
    }
}
