//! Checks as they are written. [`Check`]'s own serde form is the one in run files.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::refuse;
use super::written::Written;
use crate::domain::checks::Check;

const FORMS: &str = "write {expect: EXPRESSION}, {run: COMMAND} or {judge: CRITERIA, model: MODEL}";

/// One of `expect`, `run` and `judge`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Check", extend(
    "oneOf" = [{"required": ["expect"]}, {"required": ["run"]}, {"required": ["judge"]}],
    "dependencies" = {"model": ["judge"]},
))]
pub struct WrittenCheck {
    /// An expression that must be true of `output`.
    expect: Option<String>,
    /// A shell command that must exit 0. It gets the answer on standard input.
    run: Option<String>,
    /// What a model is to look for in the answer: a template.
    judge: Option<String>,
    /// The judge. Default: the top of the ladder.
    model: Option<String>,
}

struct One(Check);

impl<'de> Deserialize<'de> for One {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let WrittenCheck { expect, run, judge, model } = WrittenCheck::deserialize(from)?;
        match (expect, run, judge, model) {
            (Some(test), None, None, None) => Ok(Self(Check::Expect(test))),
            (None, Some(command), None, None) => Ok(Self(Check::Run(command))),
            (None, None, Some(criteria), model) => Ok(Self(Check::Judge { criteria, model })),
            (_, _, None, Some(_)) => refuse("a check's `model` goes only with `judge`", FORMS),
            _ => refuse(
                "a check has exactly one of `expect`, `run` and `judge`",
                "for several checks, write a list: [{expect: EXPRESSION}, {run: COMMAND}]",
            ),
        }
    }
}

pub fn checks<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Check>, D::Error> {
    match Written::<One, One>::deserialize(from)? {
        Written::Map(one) => Ok(vec![one.0]),
        Written::List(all) => Ok(all.into_iter().map(|one| one.0).collect()),
        _ => refuse("expected a check, or a list of them", FORMS),
    }
}
