//! `for_each`, whose kind is told by its keys.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::written::Written;
use super::{OneOrList, positive, refuse, texts};
use crate::pipeline::ForEach;

const FORMS: &str = "write a list, \"{{ expression }}\", {file: PATH}, {glob: PATTERN} or \
                     {batches: \"{{ list }}\"}";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Keys {
    file: Option<String>,
    format: Option<String>,
    encoding: Option<String>,
    sheet: Option<String>,
    glob: Option<Patterns>,
    batches: Option<String>,
    #[serde(deserialize_with = "positive")]
    max_tokens: Option<u32>,
}

#[derive(Deserialize)]
struct Patterns(#[serde(deserialize_with = "texts")] Vec<String>);

#[derive(JsonSchema)]
#[schemars(inline, deny_unknown_fields)]
#[expect(dead_code, reason = "only its schema is used")]
pub struct GlobSchema {
    /// Files that git ignores are left out.
    glob: OneOrList<String>,
}

impl<'de> Deserialize<'de> for ForEach {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let Keys { file, format, encoding, sheet, glob, batches, max_tokens } =
            match Written::<Value, Keys>::deserialize(from)? {
                Written::Map(keys) => keys,
                Written::List(items) => return Ok(Self::Items(items.into())),
                Written::Scalar(text @ Value::String(_)) => return Ok(Self::Items(text)),
                _ => return refuse("expected the items to work on", FORMS),
            };
        if file.is_none() && (format.is_some() || encoding.is_some() || sheet.is_some()) {
            return refuse("`format`, `encoding` and `sheet` go only with `file`", FORMS);
        }
        if batches.is_none() && max_tokens.is_some() {
            return refuse("`max_tokens` goes only with `batches`", FORMS);
        }
        match (file, glob, batches) {
            (Some(file), None, None) => Ok(Self::File { file, format, encoding, sheet }),
            (None, Some(patterns), None) => Ok(Self::Glob(patterns.0)),
            (None, None, Some(batches)) => Ok(Self::Batches { batches, max_tokens }),
            _ => refuse("expected exactly one of `file`, `glob` and `batches`", FORMS),
        }
    }
}
