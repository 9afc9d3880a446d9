//! Values that settings hold, each checked as it is read so that an error names its key.

use std::time::Duration;

use serde::Deserialize;

use crate::domain::money::Usd;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "u32")]
pub struct Positive(pub u32);

impl TryFrom<u32> for Positive {
    type Error = &'static str;

    fn try_from(number: u32) -> Result<Self, Self::Error> {
        if number > 0 { Ok(Self(number)) } else { Err("expected 1 or more") }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
pub struct Dollars(pub Usd);

impl TryFrom<f64> for Dollars {
    type Error = &'static str;

    fn try_from(dollars: f64) -> Result<Self, Self::Error> {
        Usd::from_dollars(dollars).map(Self).ok_or("expected an amount of zero dollars or more")
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        const A_CENTURY: Duration = Duration::from_hours(100 * 365 * 24);
        let span = humantime::parse_duration(&text).map(|span| Self(span.min(A_CENTURY)));
        span.map_err(|_| format!("expected a time such as \"30s\" or \"5m\", not \"{text}\""))
    }
}

/// One name, a list of them, or several with commas between, as a variable holds them.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "OneOrMany")]
pub struct ModelList(pub Vec<String>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a model's name or a list of names")]
enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl From<OneOrMany> for ModelList {
    fn from(names: OneOrMany) -> Self {
        Self(match names {
            OneOrMany::One(names) => names.split(',').map(str::to_owned).collect(),
            OneOrMany::Many(names) => names,
        })
    }
}
