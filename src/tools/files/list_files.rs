//! `list_files{path}`

use std::path::Path;

use serde::Deserialize;

use super::{Abandoned, Capped, Effect, FileTool, Outcome, Root, arguments, as_asked};
use crate::domain::text::Json;

pub(super) const TOOL: FileTool = FileTool {
    name: "list_files",
    description: "List the files under a folder of the working directory, without those that git ignores.",
    parameters: r#"{"type":"object","properties":{"path":{"type":"string","description":"Default: ."}}}"#,
    effect: Effect::Reads,
    preview: as_asked,
    try_now: |_, _| None,
    run,
};

#[derive(Deserialize)]
struct Arguments {
    path: Option<String>,
}

/// The whole tree if it fits, else as many levels as do, so that no top-level entry is hidden.
fn run(root: &Root, json: &Json, abandoned: &Abandoned) -> Outcome {
    let folder = root.resolve(&arguments::<Arguments>(json)?.path.unwrap_or_default())?;
    let whole = list(root, &folder, None, abandoned);
    if !whole.full {
        return Ok(whole.finish("There are no files.", ""));
    }
    let mut shallow = [2, 1].into_iter().map(|depth| list(root, &folder, Some(depth), abandoned));
    let listing = shallow.find(|listing| !listing.full).unwrap_or(whole);
    Ok(Capped { full: true, ..listing }.finish("", "List a folder to see all that is in it."))
}

fn list(root: &Root, folder: &Path, depth: Option<usize>, abandoned: &Abandoned) -> Capped {
    let mut listing = Capped::new(root);
    for (path, kind) in root.walk(folder, depth) {
        let slash = if kind.is_dir() { "/" } else { "" };
        if abandoned.is_set() || !listing.line(&format!("{}{slash}", path.display())) {
            break;
        }
    }
    listing
}
