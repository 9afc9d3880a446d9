//! The tools that work on files, each on a thread that may block.

mod change;
mod edit_file;
mod list_files;
mod near_miss;
mod read_file;
mod replace;
mod search;
mod write_file;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::BoxFuture;

use super::{Action, Outcome, ReadyTool, Root, arguments, spec};
use crate::domain::text::Json;
use crate::domain::tooling::Effect;

pub fn all() -> impl Iterator<Item = ReadyTool> {
    let tools =
        [read_file::TOOL, list_files::TOOL, search::TOOL, write_file::TOOL, edit_file::TOOL];
    tools.into_iter().map(|tool| {
        ReadyTool::new(spec(tool.name, tool.description, tool.parameters), tool.effect, tool)
    })
}

struct FileTool {
    name: &'static str,
    description: &'static str,
    /// JSON Schema.
    parameters: &'static str,
    effect: Effect,
    try_now: fn(&Root, &Json) -> Option<Outcome>,
    preview: fn(&Root, &Json) -> Outcome,
    run: fn(&Root, &Json, &Abandoned) -> Outcome,
}

impl Action for FileTool {
    fn try_now(&self, root: &Root, arguments: &Json) -> Option<Outcome> {
        (self.try_now)(root, arguments)
    }

    fn preview(&self, root: &Root, arguments: &Json) -> Outcome {
        (self.preview)(root, arguments)
    }

    fn run<'a>(&'a self, root: &'a Arc<Root>, arguments: &'a Json) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let guard = AbandonOnDrop(Abandoned::default());
            let (run, root, arguments, abandoned) =
                (self.run, root.clone(), arguments.clone(), guard.0.clone());
            let outcome = tokio::task::spawn_blocking(move || run(&root, &arguments, &abandoned));
            outcome.await.unwrap_or_else(|panic| Err(format!("The tool failed: {panic}")))
        })
    }
}

/// The preview of a call that changes nothing.
fn as_asked(_: &Root, arguments: &Json) -> Outcome {
    Ok(arguments.get().to_owned())
}

/// Set when nobody waits for the result any more, so that a long search can stop.
#[derive(Clone, Default)]
struct Abandoned(Arc<AtomicBool>);

impl Abandoned {
    fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }
}

struct AbandonOnDrop(Abandoned);

impl Drop for AbandonOnDrop {
    fn drop(&mut self) {
        self.0.0.store(true, Relaxed);
    }
}

/// Lines of output, up to a limit.
struct Capped {
    text: String,
    most: usize,
    full: bool,
}

impl Capped {
    fn new(root: &Root) -> Self {
        Self { text: String::new(), most: root.limits.max_output_bytes, full: false }
    }

    /// Returns whether there was room.
    fn line(&mut self, line: &str) -> bool {
        self.full |= self.text.len() + line.len() >= self.most;
        if !self.full {
            self.text.extend([line, "\n"]);
        }
        !self.full
    }

    fn finish(self, if_empty: &str, if_full: &str) -> String {
        match (self.full, self.text.is_empty()) {
            (true, _) => format!("{}[There is more. {if_full}]", self.text),
            (false, true) => if_empty.to_owned(),
            (false, false) => self.text,
        }
    }
}
