//! The tools that an agent has, and how a call to one becomes a result.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;

use super::{Outcome, ReadyTool, Root, files};
use crate::domain::conversation::{ToolCall, ToolResult};
use crate::domain::text::Text;
use crate::domain::tooling::ToolSpec;
use crate::error::{Result, unknown};

pub fn built_in() -> Vec<ReadyTool> {
    files::all().chain([super::shell::tool()]).collect()
}

#[derive(Clone)]
pub struct Toolbox {
    pub specs: Arc<[Arc<ToolSpec>]>,
    tools: Arc<[ReadyTool]>,
    /// `None` if there are no tools, so that such a run can be resumed after its directory is gone.
    root: Option<Arc<Root>>,
}

impl Toolbox {
    pub fn new(tools: Vec<ReadyTool>, open_root: impl FnOnce() -> Result<Root>) -> Result<Self> {
        let root = (!tools.is_empty()).then(open_root).transpose()?.map(Arc::new);
        let specs = tools.iter().map(|tool| tool.spec.clone()).collect();
        Ok(Self { specs, tools: tools.into(), root })
    }

    /// Those of `known` that have these names.
    pub fn pick(known: &[ReadyTool], names: &[String]) -> Result<Vec<ReadyTool>> {
        let find = |name: &String| {
            let found = known.iter().find(|tool| tool.spec.name == *name).cloned();
            found.ok_or_else(|| unknown("tool", name, known.iter().map(|tool| &*tool.spec.name)))
        };
        names.iter().map(find).collect()
    }

    /// The result, if it can be had without blocking for long.
    pub fn try_now(&self, call: &ToolCall) -> Option<ToolResult> {
        let outcome = match self.find(call) {
            Ok((tool, root)) => tool.action.try_now(root, &call.arguments)?,
            Err(problem) => Err(problem),
        };
        Some(result(call, outcome))
    }

    pub async fn run(self, call: ToolCall) -> ToolResult {
        let work = async {
            let (tool, root) = self.find(&call)?;
            let running = tool.action.run(root, &call.arguments);
            let Some(limit) = tool.action.time_limit(root) else { return running.await };
            let late = |_| format!("It was stopped after {}.", humantime::format_duration(limit));
            tokio::time::timeout(limit, running).await.map_err(late)?
        };
        let outcome = AssertUnwindSafe(work).catch_unwind().await;
        result(&call, outcome.unwrap_or_else(|_| Err("The tool crashed.".into())))
    }

    fn find(&self, call: &ToolCall) -> Result<(&ReadyTool, &Arc<Root>), String> {
        let tool = self.tools.iter().find(|tool| tool.spec.name == call.name);
        let Some(found) = tool.zip(self.root.as_ref()) else {
            let names: Vec<_> = self.specs.iter().map(|spec| &*spec.name).collect();
            return Err(format!(
                "There is no tool `{}`. Your tools are: [{}]",
                call.name,
                names.join(", ")
            ));
        };
        match &call.malformed {
            Some(text) => Err(format!("The arguments must be a JSON object, but were: {text}")),
            None => Ok(found),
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
