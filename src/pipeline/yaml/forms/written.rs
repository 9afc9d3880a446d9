//! A value that may be a scalar, a list or a map. Serde's untagged enums would lose the place of
//! an error inside it, and its reason.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Deserialize, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

/// A list is read as elements `E`, and a map as `M`.
pub enum Written<E, M = IgnoredAny> {
    Nothing,
    Scalar(Value),
    List(Vec<E>),
    Map(M),
}

/// Exact, as a scalar is anything but text only if it prints back as it was typed.
pub fn as_typed(scalar: Value) -> String {
    match scalar {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

impl<'de, E: Deserialize<'de>, M: Deserialize<'de>> Deserialize<'de> for Written<E, M> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(AnyForm(PhantomData))
    }
}

struct AnyForm<E, M>(PhantomData<(E, M)>);

impl<'de, E: Deserialize<'de>, M: Deserialize<'de>> Visitor<'de> for AnyForm<E, M> {
    type Value = Written<E, M>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_none<F: Error>(self) -> Result<Self::Value, F> {
        Ok(Written::Nothing)
    }

    fn visit_unit<F: Error>(self) -> Result<Self::Value, F> {
        Ok(Written::Scalar(Value::Null))
    }

    fn visit_bool<F: Error>(self, value: bool) -> Result<Self::Value, F> {
        Ok(Written::Scalar(value.into()))
    }

    fn visit_i64<F: Error>(self, value: i64) -> Result<Self::Value, F> {
        Ok(Written::Scalar(value.into()))
    }

    fn visit_u64<F: Error>(self, value: u64) -> Result<Self::Value, F> {
        Ok(Written::Scalar(value.into()))
    }

    fn visit_f64<F: Error>(self, value: f64) -> Result<Self::Value, F> {
        Ok(Written::Scalar(value.into()))
    }

    fn visit_str<F: Error>(self, value: &str) -> Result<Self::Value, F> {
        Ok(Written::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(Written::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        M::deserialize(MapAccessDeserializer::new(map)).map(Written::Map)
    }
}
