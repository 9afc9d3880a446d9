//! Serde over the tree. A scalar becomes what is asked of it, and errors gain their place.

use serde::de::value::StrDeserializer;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::forward_to_deserialize_any;
use serde_json::{Number, Value};

use super::fault::{Fault, refuse};
use super::node::{Entry, Kind, Node};
use crate::domain::text::abridge;

/// The keys of a named model or server that hold anything but text.
const NOT_TEXT: [&str; 5] =
    ["params", "price", "max_output_tokens", "context_window", "accept_defaults"];

/// Where any value may stand, a number is one only if it prints back as it was typed.
fn canonical(text: &str) -> Value {
    match text {
        "true" => true.into(),
        "false" => false.into(),
        "null" => Value::Null,
        _ => match text.parse::<Number>() {
            Ok(number) if number.to_string() == text && !text.contains('e') => number.into(),
            _ => text.into(),
        },
    }
}

/// Where numbers are usual, `0.60`, `.5` and `1e3` are numbers too.
fn numeric(text: &str) -> Value {
    let number = if text.starts_with('.') { format!("0{text}").parse() } else { text.parse() };
    number.map_or_else(|_| canonical(text), Value::Number)
}

impl Node {
    fn json(&self, plain: fn(&str) -> Value) -> Value {
        match &self.kind {
            Kind::Nothing => Value::Null,
            Kind::Scalar { text, plain: true } => plain(text),
            Kind::Scalar { text, .. } => text.as_ref().into(),
            Kind::List(list) => list.iter().map(|item| item.json(plain)).collect(),
            Kind::Map(map) => map.iter().map(|(key, it)| (&**key, it.value.json(plain))).collect(),
        }
    }

    fn json_map(&self, each: fn(&str, &Node) -> Result<Value, Fault>) -> Result<Value, Fault> {
        self.entries()?.map(|(key, entry)| Ok((key, each(key, &entry.value)?))).collect()
    }

    fn entries(&self) -> Result<impl Iterator<Item = (&str, &Entry)>, Fault> {
        match &self.kind {
            Kind::Map(map) => Ok(map.iter().map(|(key, entry)| (&**key, entry))),
            _ => Err(self.is_not("keys and values", "write `key: value`, one to a line")),
        }
    }

    fn text(&self) -> Result<&str, Fault> {
        match &self.kind {
            Kind::Scalar { text, .. } => Ok(text),
            _ => Err(self.is_not("text", "if it is meant as text, put quotes around it")),
        }
    }

    fn parsed<T: std::str::FromStr>(&self) -> Option<T> {
        self.text().ok()?.parse().ok()
    }

    fn is_not(&self, expected: &str, next: &str) -> Fault {
        let (found, next) = match &self.kind {
            Kind::Nothing => ("nothing".into(), "give it a value, or remove it"),
            Kind::Scalar { text, .. } => (format!("`{}`", abridge(text, 60)), next),
            Kind::List(_) => ("a list".into(), next),
            Kind::Map(_) => ("a map".into(), next),
        };
        Fault::new(&self.span, format!("expected {expected}, found {found}"), next)
    }

    fn read<'de, S: DeserializeSeed<'de>>(&self, seed: S) -> Result<S::Value, Fault> {
        seed.deserialize(self).map_err(|fault| fault.or_at(&self.span))
    }
}

impl<'de> Deserializer<'de> for &Node {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match &self.kind {
            Kind::Nothing => visitor.visit_none(),
            Kind::Scalar { .. } => hand_over(self.json(canonical).deserialize_any(visitor)),
            Kind::List(list) => visitor.visit_seq(Items(list.iter())),
            Kind::Map(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_str(self.text()?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_str(visitor)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let wrong = || self.is_not("true or false", "write `true` or `false`");
        visitor.visit_bool(self.parsed().ok_or_else(wrong)?)
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let wrong = || self.is_not("a whole number", "write one from 1 to 4294967295");
        visitor.visit_u32(self.parsed().ok_or_else(wrong)?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let wrong = || self.is_not("a number", "write it like 2.50, with no unit");
        visitor.visit_f64(self.parsed().filter(|it: &f64| it.is_finite()).ok_or_else(wrong)?)
    }

    /// A `budget:` or a `when:` with nothing after it must not pass for none.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_some(self)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_map(Entries { rest: self.entries()?.map(|(_, entry)| entry), value: self })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        visitor.visit_enum(StrDeserializer::new(self.text()?))
    }

    /// Two types in [`super::forms`] ask by their names for another reading of scalars.
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let value = match name {
            "Params" => self.json_map(|_, value| Ok(value.json(numeric)))?,
            "NamedSettings" => self.json_map(|_, named| {
                named.json_map(|key, value| {
                    Ok(value.json(if NOT_TEXT.contains(&key) { numeric } else { |it| it.into() }))
                })
            })?,
            _ => return visitor.visit_newtype_struct(self),
        };
        hand_over(visitor.visit_newtype_struct(value))
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u64 f32 char bytes byte_buf unit unit_struct seq tuple tuple_struct
        ignored_any
    }
}

fn hand_over<T>(result: serde_json::Result<T>) -> Result<T, Fault> {
    result.or_else(|error| refuse(error, "correct it"))
}

struct Items<'a>(std::slice::Iter<'a, Node>);

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Fault;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Fault> {
        self.0.next().map(|item| item.read(seed)).transpose()
    }
}

struct Entries<'a, I> {
    rest: I,
    /// Of the key that was read last.
    value: &'a Node,
}

impl<'de, 'a, I: Iterator<Item = &'a Entry>> MapAccess<'de> for Entries<'a, I> {
    type Error = Fault;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Fault> {
        let Some(entry) = self.rest.next() else { return Ok(None) };
        self.value = &entry.value;
        entry.key.read(seed).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        self.value.read(seed)
    }
}
