//! An error on its way out through serde, and the place that it is about.

use std::fmt::{self, Display};

use serde::de;

use super::node::Span;
use crate::error::{Error, unknown};

#[derive(Debug)]
pub struct Fault {
    pub error: Error,
    pub span: Option<Span>,
}

impl Fault {
    pub fn new(span: &Span, problem: impl Display, next: impl Display) -> Self {
        Self::from(Error::input(problem).next(next)).or_at(span)
    }

    /// The innermost place wins.
    pub fn or_at(self, span: &Span) -> Self {
        Self { span: self.span.or_else(|| Some(span.clone())), ..self }
    }
}

/// Serde's errors are only text, so the next step travels as their last line.
pub fn refuse<T, E: de::Error>(problem: impl Display, next: impl Display) -> Result<T, E> {
    Err(E::custom(format!("{problem}\n{next}")))
}

impl de::Error for Fault {
    fn custom<T: Display>(message: T) -> Self {
        let message = message.to_string();
        let (problem, next) = message.rsplit_once('\n').unwrap_or((&message, "correct it"));
        Error::input(problem).next(next).into()
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        unknown("key", key, known.iter().copied()).into()
    }

    fn unknown_variant(value: &str, known: &'static [&'static str]) -> Self {
        unknown("value", value, known.iter().copied()).into()
    }

    fn missing_field(key: &'static str) -> Self {
        Error::input(format!("`{key}` is missing")).next(format!("add `{key}:` here")).into()
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { error, span: None }
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for Fault {}
