//! `search{pattern, path}`, on ripgrep's engine.

use grep_regex::RegexMatcherBuilder;
use grep_searcher::{BinaryDetection, SearcherBuilder, sinks::Lossy};
use serde::Deserialize;

use super::{Abandoned, Capped, FileTool, Outcome, Root, arguments};
use crate::domain::text::{Json, abridge};

pub(super) const TOOL: FileTool = FileTool {
    name: "search",
    description: "Find the lines that match a regular expression in the working directory's files.",
    parameters: r#"{"type":"object","properties":{"pattern":{"type":"string"},"path":{"type":"string","description":"A file or folder to search. Default: ."}},"required":["pattern"]}"#,
    try_now: |_, _| None,
    run,
};

const LINE_BYTES: usize = 300;

#[derive(Deserialize)]
struct Arguments {
    pattern: String,
    path: Option<String>,
}

fn run(root: &Root, json: &Json, abandoned: &Abandoned) -> Outcome {
    let Arguments { pattern, path } = arguments(json)?;
    let matcher = RegexMatcherBuilder::new().line_terminator(Some(b'\n')).build(&pattern);
    let matcher = matcher.map_err(|error| format!("Bad pattern: {error}"))?;
    let mut searcher = SearcherBuilder::new().binary_detection(BinaryDetection::quit(0)).build();
    let mut found = Capped::new(root);
    for (path, kind) in root.walk(&root.resolve(&path.unwrap_or_default())?, None) {
        if found.full || abandoned.is_set() {
            break;
        }
        // Links are skipped: one may lead to a secret, and any other target is found by itself.
        let Some(Ok((file, _))) = kind.is_file().then(|| root.open_file(&path)) else { continue };
        let hit = Lossy(|number, line| {
            Ok(found.line(&format!(
                "{}:{number}:{}",
                path.display(),
                abridge(line.trim_end(), LINE_BYTES)
            )))
        });
        // One unreadable file is no reason to lose the matches in the others.
        let _ = searcher.search_file(&matcher, &file, hit);
    }
    Ok(found.finish("No matches.", "Narrow the pattern or the path."))
}
