//! Rows from JSON Lines and from JSON arrays.

use std::collections::HashSet;
use std::fmt;
use std::io::BufRead;

use serde::Deserializer as _;
use serde::de::{self, IgnoredAny, MapAccess, SeqAccess};
use serde_json::value::RawValue;

use super::{Layout, Source, Visit, cannot_read, not_utf8};
use crate::domain::text::Json;
use crate::error::{Error, Result};

/// As many as a spreadsheet has. The rows keep all their fields either way.
const MAX_COLUMNS: usize = 16_384;

pub fn read_lines(source: &Source, visit: Visit<'_>) -> Result<Layout> {
    let mut columns = Columns::default();
    source.each_line(|number, line| {
        let row = Json::parse(line).map_err(|error| {
            let why = error.to_string().replace(" line 1", "");
            Error::input(format!("line {number}: not valid JSON: {why}"))
                .next("each line must be one whole value; for an array or indented JSON, add --format json")
        })?;
        columns.add(&row);
        visit(number, row)
    })?;
    Ok(columns.into_layout())
}

/// Also takes values that simply follow each other, as `jq` prints them.
pub fn read_array(source: &Source, visit: Visit<'_>) -> Result<Layout> {
    let (mut columns, mut count, mut refusal) = (Columns::default(), 0, None);
    let mut take = |raw: Box<RawValue>| {
        let row = Json::parse(raw.get())?;
        columns.add(&row);
        count += 1;
        visit(count, row).map_err(|error| de::Error::custom(refusal.insert(error)))
    };
    let mut text = source.text()?;
    let is_array = text.fill_buf().map_err(cannot_read)?.trim_ascii_start().starts_with(b"[");
    let mut parser = serde_json::Deserializer::from_reader(text);
    let parsed = match is_array {
        true => parser.deserialize_seq(Elements(take)).and_then(|()| parser.end()),
        false => parser.into_iter().try_for_each(|raw| take(raw?)),
    };
    match (parsed, refusal) {
        (Ok(()), _) => Ok(columns.into_layout()),
        (_, Some(refusal)) => Err(refusal),
        (Err(error), _) if error.to_string().contains("invalid unicode") => {
            Err(not_utf8(error.line() as u64))
        }
        (Err(error), _) => {
            Err(Error::input(format!("not valid JSON: {error}")).next("correct it there"))
        }
    }
}

/// Hands over an array's elements one at a time, so that the array is never in memory.
struct Elements<F>(F);

impl<'de, F: FnMut(Box<RawValue>) -> serde_json::Result<()>> de::Visitor<'de> for Elements<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut array: A) -> Result<(), A::Error> {
        while let Some(element) = array.next_element()? {
            self.0(element).map_err(de::Error::custom)?;
        }
        Ok(())
    }
}

/// Every field that any row has, in the order they first appear.
#[derive(Default)]
struct Columns {
    names: Vec<String>,
    seen: HashSet<String>,
}

impl Columns {
    fn add(&mut self, row: &Json) {
        if row.get().starts_with('{') {
            let _ = serde_json::Deserializer::from_str(row.get()).deserialize_map(self);
        }
    }

    fn into_layout(self) -> Layout {
        Layout { columns: self.names, ..Layout::default() }
    }
}

impl<'de> de::Visitor<'de> for &mut Columns {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut row: A) -> Result<(), A::Error> {
        while let Some((name, IgnoredAny)) = row.next_entry::<String, _>()? {
            if self.names.len() < MAX_COLUMNS && !self.seen.contains(&name) {
                self.seen.insert(name.clone());
                self.names.push(name);
            }
        }
        Ok(())
    }
}
