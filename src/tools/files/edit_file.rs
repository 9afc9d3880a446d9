//! `edit_file{path, old, new, all}`

use serde::Deserialize;

use super::change::Target;
use super::replace::Replacement;
use super::{Abandoned, Effect, FileTool, Outcome, Root, arguments};
use crate::domain::text::Json;

pub(super) const TOOL: FileTool = FileTool {
    name: "edit_file",
    description: "Replace a piece of text in a file. `old` must match exactly, indentation included, and in only one place unless `all` is set.",
    parameters: r#"{"type":"object","properties":{"path":{"type":"string"},"old":{"type":"string"},"new":{"type":"string"},"all":{"type":"boolean","description":"Replace every match"}},"required":["path","old","new"]}"#,
    effect: Effect::Edits,
    preview,
    try_now: |_, _| None,
    run,
};

#[derive(Deserialize)]
struct Arguments {
    path: String,
    old: String,
    new: String,
    all: Option<bool>,
}

fn understand<'a>(root: &'a Root, json: &Json) -> Result<(Target<'a>, Replacement), String> {
    let Arguments { path, old, new, all } = arguments(json)?;
    Ok((Target::new(root, &path)?, Replacement::new(&old, &new, all.unwrap_or(false))?))
}

fn preview(root: &Root, json: &Json) -> Outcome {
    let (target, replacement) = understand(root, json)?;
    if let Some(before) = target.text()?
        && let Ok(after) = replacement.apply(&before)
    {
        return Ok(target.diff(Some(&before), &after.text));
    }
    // An earlier call of the same reply may yet make it fit.
    let Replacement { old, new, all } = replacement;
    let diff = target.diff(Some(&format!("{old}\n")), &format!("{new}\n"));
    let place = if all { "every place" } else { "the one place" };
    Ok(format!("In {place} where it fits once earlier calls have run:\n{diff}"))
}

fn run(root: &Root, json: &Json, abandoned: &Abandoned) -> Outcome {
    let (target, replacement) = understand(root, json)?;
    let (name, mut places) = (target.name(), String::new());
    target.update(abandoned, |before| {
        let before = before
            .ok_or_else(|| format!("There is no file `{name}`. To create it, use write_file."))?;
        let after = replacement.apply(&before).map_err(|why| format!("In `{name}`, {why}"))?;
        places = after.places;
        Ok(after.text)
    })?;
    Ok(format!("Edited `{name}` at {places}."))
}
