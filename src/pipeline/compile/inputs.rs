//! A pipeline's inputs: what is given, of the type that is declared, or else the default.

use serde_json::{Map, Value};

use crate::error::{Error, Result, unknown};
use crate::pipeline::{Input, InputType, Written};

pub fn values(written: &Written, given: &Map<String, Value>) -> Result<Map<String, Value>> {
    let mut all = defaults(written, given, |name| format!("give it with --input {name}=VALUE"))?;
    for (name, value) in given {
        let typed = typed(value, &written.spec.inputs[name])
            .map_err(|error| error.at(format!("input `{name}`")))?;
        all.insert(name.clone(), typed);
    }
    Ok(all)
}

/// The values of those that are not `given`. `advice` is for one that has none.
pub fn defaults(
    written: &Written,
    given: &Map<String, Value>,
    advice: impl Fn(&str) -> String,
) -> Result<Map<String, Value>> {
    let declared = &written.spec.inputs;
    if let Some(name) = given.keys().find(|name| !declared.contains_key(*name)) {
        return Err(unknown("input", name, declared.keys().map(String::as_str)));
    }
    let value = |(name, input): (&String, &Input)| {
        let value = match (&input.default, input.required) {
            (Some(default), None | Some(false)) => typed(default, input),
            (None, Some(false)) => Ok(Value::Null),
            _ => {
                let about = input
                    .description
                    .as_ref()
                    .map(|about| format!(" ({about})"))
                    .unwrap_or_default();
                Err(Error::input(format!("the input `{name}`{about} is required"))
                    .next(advice(name)))
            }
        };
        Ok((
            name.clone(),
            value.map_err(|error| written.point(&["inputs".into(), name.clone()], error))?,
        ))
    };
    declared.iter().filter(|(name, _)| !given.contains_key(*name)).map(value).collect()
}

fn type_of(input: &Input) -> Option<InputType> {
    input.r#type.or(match &input.default {
        Some(Value::Bool(_)) => Some(InputType::Boolean),
        Some(Value::Number(number)) if number.is_f64() => Some(InputType::Number),
        Some(Value::Number(_)) => Some(InputType::Integer),
        Some(Value::Array(_)) => Some(InputType::List),
        _ => None,
    })
}

/// Text is read as the type; any other value must have it.
fn typed(value: &Value, input: &Input) -> Result<Value> {
    let Some(kind) = type_of(input).filter(|_| !value.is_null()) else { return Ok(value.clone()) };
    let read = match (value, kind) {
        (Value::String(text), InputType::List) if !text.trim_start().starts_with('[') => {
            Some(text.split(',').map(str::trim).filter(|part| !part.is_empty()).collect())
        }
        (Value::String(text), InputType::Boolean) => {
            serde_json::from_str(&text.to_lowercase()).ok()
        }
        (Value::String(text), InputType::Integer) => {
            text.trim().parse::<i64>().ok().map(Value::from)
        }
        (Value::String(text), InputType::Number | InputType::List) => {
            serde_json::from_str(text).ok()
        }
        _ => Some(value.clone()),
    };
    let (fits, expected): (fn(&Value) -> bool, _) = match kind {
        InputType::String => (Value::is_string, "text"),
        InputType::Integer => (Value::is_i64, "a whole number"),
        InputType::Number => (Value::is_number, "a number"),
        InputType::Boolean => (Value::is_boolean, "true or false"),
        InputType::List => (Value::is_array, "a list"),
    };
    read.filter(fits).ok_or_else(|| {
        Error::input(format!("{value} is not {expected}")).next(format!("give {expected}"))
    })
}
