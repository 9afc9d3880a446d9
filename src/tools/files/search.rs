//! `search{pattern, path}`, on ripgrep's engine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, sinks::Lossy};
use ignore::WalkState;
use serde::Deserialize;

use super::{Abandoned, Capped, Effect, FileTool, Outcome, Root, arguments, as_asked};
use crate::domain::text::{Json, abridge};

pub(super) const TOOL: FileTool = FileTool {
    name: "search",
    description: "Find the lines that match a regular expression in the working directory's files.",
    parameters: r#"{"type":"object","properties":{"pattern":{"type":"string"},"path":{"type":"string","description":"A file or folder to search. Default: ."}},"required":["pattern"]}"#,
    effect: Effect::Reads,
    preview: as_asked,
    try_now: |_, _| None,
    run,
};

const LINE_BYTES: usize = 300;
/// A file is searched no further than its first line of this length.
const LONGEST_LINE_BYTES: usize = 64 << 20;

#[derive(Deserialize)]
struct Arguments {
    pattern: String,
    path: Option<String>,
}

fn run(root: &Root, json: &Json, abandoned: &Abandoned) -> Outcome {
    let Arguments { pattern, path } = arguments(json)?;
    let mut matcher = RegexMatcherBuilder::new();
    let matcher = matcher.multi_line(true).crlf(true).line_terminator(Some(b'\n')).build(&pattern);
    let matcher = matcher.map_err(|error| format!("Bad pattern: {error}"))?;
    let mut searcher = SearcherBuilder::new();
    searcher.binary_detection(BinaryDetection::quit(0)).heap_limit(Some(LONGEST_LINE_BYTES));
    let earliest = Mutex::new(Earliest::default());
    let found = || earliest.lock().expect("no thread panics while it holds this");

    root.walker(&root.resolve(&path.unwrap_or_default())?).build_parallel().run(|| {
        let (matcher, mut searcher) = (matcher.clone(), searcher.build());
        Box::new(move |entry| {
            let Ok(entry) = entry else { return WalkState::Continue };
            let Ok(path) = entry.path().strip_prefix(&root.path) else { return WalkState::Skip };
            if abandoned.is_set() {
                return WalkState::Quit;
            }
            if found().has_no_room_for(path) {
                return WalkState::Skip;
            }
            // Links are skipped: one may lead to a secret, and any other target is found by itself.
            if entry.file_type().is_some_and(|kind| kind.is_file())
                && let Some(hits) = search_file(root, path, &matcher, &mut searcher)
            {
                found().add(path, hits);
            }
            WalkState::Continue
        })
    });
    Ok(found().in_order(root).finish("No matches.", "Narrow the pattern or the path."))
}

fn search_file(
    root: &Root,
    path: &Path,
    matcher: &RegexMatcher,
    searcher: &mut Searcher,
) -> Option<Capped> {
    let (file, mut hits) = (root.open_unexamined(path).ok()?, Capped::new(root));
    let hit = Lossy(|number, line| {
        let line = abridge(line.trim_end(), LINE_BYTES);
        Ok(hits.line(&format!("{}:{number}:{line}", path.display())))
    });
    // One unreadable file is no reason to lose the matches in the others.
    let _ = searcher.search_file(matcher, &file, hit);
    ((hits.full || !hits.text.is_empty()) && !root.withholds(&file)).then_some(hits)
}

/// The files with hits that sort first, and no more of them than it takes to overfill a result.
/// So the result is the same in whatever order the threads come upon them.
#[derive(Default)]
struct Earliest {
    files: BTreeMap<PathBuf, Capped>,
    bytes: usize,
    overfull: bool,
}

impl Earliest {
    fn has_no_room_for(&self, path: &Path) -> bool {
        self.overfull && self.files.last_key_value().is_some_and(|(last, _)| path > last)
    }

    fn add(&mut self, path: &Path, hits: Capped) {
        let most = hits.most;
        let weight = |hits: &Capped| if hits.full { most + 1 } else { hits.text.len() };
        self.bytes += weight(&hits);
        self.files.insert(path.to_owned(), hits);
        while let Some(last) = self.files.last_entry()
            && self.bytes - weight(last.get()) > most
        {
            self.bytes -= weight(&last.remove());
        }
        self.overfull = self.bytes > most;
    }

    fn in_order(&self, root: &Root) -> Capped {
        let mut all = Capped::new(root);
        for hits in self.files.values() {
            all.full = !hits.text.split_terminator('\n').all(|line| all.line(line)) || hits.full;
            if all.full {
                break;
            }
        }
        all
    }
}
