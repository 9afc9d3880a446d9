//! `write_file{path, content}`

use serde::Deserialize;

use super::change::Target;
use super::{Abandoned, Effect, FileTool, Outcome, Root, arguments};
use crate::domain::text::Json;

pub(super) const TOOL: FileTool = FileTool {
    name: "write_file",
    description: "Create a text file in the working directory, with its folders, or replace all of one. To change part of a file, use edit_file.",
    parameters: r#"{"type":"object","properties":{"path":{"type":"string"},"content":{"type":"string"}},"required":["path","content"]}"#,
    effect: Effect::Edits,
    preview,
    try_now: |_, _| None,
    run,
};

#[derive(Deserialize)]
struct Arguments {
    path: String,
    content: String,
}

fn preview(root: &Root, json: &Json) -> Outcome {
    let Arguments { path, content } = arguments(json)?;
    let target = Target::new(root, &path)?;
    Ok(target.diff(target.text()?.as_deref(), &content))
}

fn run(root: &Root, json: &Json, abandoned: &Abandoned) -> Outcome {
    let Arguments { path, content } = arguments(json)?;
    let (target, bytes, mut did) = (Target::new(root, &path)?, content.len(), "Created");
    target.update(abandoned, |before| {
        if before.is_some() {
            did = "Replaced";
        }
        Ok(content)
    })?;
    Ok(format!("{did} `{}`: {bytes} bytes.", target.name()))
}
