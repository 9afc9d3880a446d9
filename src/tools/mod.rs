//! The built-in tools. Whatever goes wrong in one is a result for the model, never for the run.

mod list_files;
mod read_file;
mod root;
mod search;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use root::Root;
use serde::de::DeserializeOwned;

use crate::domain::conversation::{ToolCall, ToolResult};
use crate::domain::text::{Json, Text};
use crate::error::{Result, unknown};

/// The tools that only read.
pub const READ_ONLY: [&str; 3] = [read_file::TOOL.name, list_files::TOOL.name, search::TOOL.name];
const ALL: [&Tool; 3] = [&read_file::TOOL, &list_files::TOOL, &search::TOOL];

/// Text for the model: what was found, or what was wrong with the call.
type Outcome = Result<String, String>;

pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    /// JSON Schema.
    pub parameters: &'static str,
    /// Answers at once if that takes only a moment, which spares two thread switches.
    try_now: fn(&Root, &Json) -> Option<Outcome>,
    run: fn(&Root, &Json, &Abandoned) -> Outcome,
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

pub fn named(names: &[String]) -> Result<Arc<[&'static Tool]>> {
    let find = |name: &String| {
        ALL.into_iter()
            .find(|tool| tool.name == name)
            .ok_or_else(|| unknown("tool", name, READ_ONLY))
    };
    names.iter().map(find).collect()
}

/// The tools that a step's agents have.
#[derive(Clone)]
pub struct Toolbox {
    pub tools: Arc<[&'static Tool]>,
    /// `None` if there are no tools, so that such a run can be resumed after its directory is gone.
    root: Option<Arc<Root>>,
}

impl Toolbox {
    pub fn new(names: &[String], open_root: impl FnOnce() -> Result<Root>) -> Result<Self> {
        let root = (!names.is_empty()).then(open_root).transpose()?;
        Ok(Self { tools: named(names)?, root: root.map(Arc::new) })
    }

    /// The result, if it can be had without blocking for long.
    pub fn try_now(&self, call: &ToolCall) -> Option<ToolResult> {
        let outcome = match self.find(call) {
            Ok((tool, root)) => (tool.try_now)(root, &call.arguments)?,
            Err(problem) => Err(problem),
        };
        Some(result(call, outcome))
    }

    pub async fn run(self, call: ToolCall) -> ToolResult {
        let guard = AbandonOnDrop(Abandoned::default());
        let (abandoned, theirs) = (guard.0.clone(), call.clone());
        let work = move || {
            self.find(&theirs)
                .and_then(|(tool, root)| (tool.run)(root, &theirs.arguments, &abandoned))
        };
        let outcome = tokio::task::spawn_blocking(work).await;
        result(&call, outcome.unwrap_or_else(|panic| Err(format!("the tool failed: {panic}"))))
    }

    fn find(&self, call: &ToolCall) -> Result<(&'static Tool, &Root), String> {
        let Some((tool, root)) =
            self.tools.iter().find(|tool| tool.name == call.name).zip(self.root.as_deref())
        else {
            let names: Vec<_> = self.tools.iter().map(|tool| tool.name).collect();
            return Err(format!(
                "There is no tool `{}`. Your tools are: [{}]",
                call.name,
                names.join(", ")
            ));
        };
        match &call.malformed {
            Some(text) => Err(format!("The arguments must be a JSON object, but were: {text}")),
            None => Ok((tool, root)),
        }
    }
}

fn result(call: &ToolCall, outcome: Outcome) -> ToolResult {
    let (text, is_error) = match outcome {
        Ok(text) if text.trim().is_empty() => ("(empty)".into(), false),
        Ok(text) => (text, false),
        Err(problem) => (format!("Error: {problem}"), true),
    };
    ToolResult {
        call_id: call.id.clone(),
        name: call.name.clone(),
        text: Text::new(&text),
        is_error,
    }
}

fn arguments<T: DeserializeOwned>(json: &Json) -> Result<T, String> {
    json.read().map_err(|error| format!("Bad arguments: {error}"))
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
