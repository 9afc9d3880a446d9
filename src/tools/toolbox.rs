//! The tools that an agent has, and how a call to one becomes a result.

use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;

use futures_util::FutureExt;

use super::{Outcome, ReadyTool, Root, check, fetch, files, shell};
use crate::domain::checks::Finding;
use crate::domain::conversation::{ToolCall, ToolResult};
use crate::domain::ids::Digest;
use crate::domain::text::Json;
use crate::domain::tooling::ToolSpec;
use crate::error::{Error, Result};

const CRASHED: &str = "The tool crashed.";

pub fn built_in() -> Vec<ReadyTool> {
    files::all().chain([shell::tool(), fetch::tool()]).collect()
}

#[derive(Clone)]
pub struct Toolbox {
    pub specs: Arc<[Arc<ToolSpec>]>,
    /// Those of the whole step. It may call only those in `specs`.
    tools: Arc<[ReadyTool]>,
    /// `None` if there are no tools, so that such a run can be resumed after its directory is gone.
    root: Option<Arc<Root>>,
}

impl Toolbox {
    /// `agent` is the spec of that tool, if they have it. The agent's own machine answers its calls.
    pub fn new(
        tools: Vec<ReadyTool>,
        agent: Option<ToolSpec>,
        needs_a_root: bool,
        open_root: impl FnOnce() -> Result<Root>,
    ) -> Result<Self> {
        let specs = tools.iter().map(|tool| tool.spec.clone()).chain(agent.map(Arc::new));
        let specs: Arc<[_]> = specs.collect();
        let root = (needs_a_root || !specs.is_empty()).then(open_root).transpose()?.map(Arc::new);
        Ok(Self { specs, tools: tools.into(), root })
    }

    /// With only those of its tools that have these names.
    pub fn narrowed(&self, names: &[String]) -> Self {
        let specs = self.specs.iter().filter(|spec| names.contains(&spec.name));
        Self { specs: specs.cloned().collect(), ..self.clone() }
    }

    /// The same tools, at work in `dir` of the worktree at `top`.
    pub fn in_worktree(&self, top: &Path, dir: &Path) -> Result<Self> {
        let Some(own) = &self.root else { return Ok(self.clone()) };
        let mut root = Root::open(dir, &own.home, &own.plan)?;
        root.worktree = Some(top.canonicalize().map_err(Error::system)?);
        Ok(Self { root: Some(Arc::new(root)), ..self.clone() })
    }

    pub fn dir(&self) -> Option<&Path> {
        self.root.as_ref().map(|root| root.path.as_path())
    }

    pub async fn check(&self, command: String, answer: &str) -> Finding {
        match &self.root {
            Some(root) => check::run(root, command, answer).await,
            None => Finding::Broken("it has no working directory".into()),
        }
    }

    /// Stops at the first that does not pass.
    pub async fn check_all(&self, commands: &[String], answer: &Json) -> Finding {
        for command in commands {
            match self.check(command.clone(), &answer.to_plain()).await {
                Finding::Passed => {}
                other => return other,
            }
        }
        Finding::Passed
    }

    /// What a person is shown when asked to allow the call. It may block.
    pub fn preview(&self, call: &ToolCall) -> Outcome {
        let (tool, root) = self.find(call)?;
        let preview = AssertUnwindSafe(|| tool.action.preview(root, &call.arguments));
        std::panic::catch_unwind(preview).unwrap_or_else(|_| Err(CRASHED.into()))
    }

    /// The result, if it can be had without blocking for long.
    pub fn try_now(&self, call: &ToolCall) -> Option<ToolResult> {
        let outcome = match self.find(call) {
            Ok((tool, root)) => tool.action.try_now(root, &call.arguments)?,
            Err(problem) => Err(problem),
        };
        Some(ToolResult::of(call, outcome))
    }

    /// `shown` is a hash of the preview that a person approved.
    pub async fn run(&self, call: &ToolCall, shown: Option<u64>) -> ToolResult {
        let work = async {
            let (tool, root) = self.find(call)?;
            if let Some(shown) = shown.filter(|_| tool.action.overwrites()) {
                let (toolbox, call) = (self.clone(), call.clone());
                let now = tokio::task::spawn_blocking(move || toolbox.preview(&call)).await;
                if Digest::of([&*now.map_err(|_| CRASHED)??]).to_u64() != shown {
                    return Err("The file has changed since the user approved this, so it was not written. Read it again.".into());
                }
            }
            let running = tool.action.run(root, &call.arguments);
            let Some(limit) = tool.action.time_limit(root) else { return running.await };
            let late = |_| format!("It was stopped after {}.", humantime::format_duration(limit));
            tokio::time::timeout(limit, running).await.map_err(late)?
        };
        let outcome = AssertUnwindSafe(work).catch_unwind().await;
        ToolResult::of(call, outcome.unwrap_or_else(|_| Err(CRASHED.into())))
    }

    fn find(&self, call: &ToolCall) -> Result<(&ReadyTool, &Arc<Root>), String> {
        let is_granted = self.specs.iter().any(|spec| spec.name == call.name);
        if let (Some(text), true) = (&call.malformed, is_granted) {
            return Err(format!("The arguments must be a JSON object, but were: {text}"));
        }
        let tool = self.tools.iter().find(|tool| is_granted && tool.spec.name == call.name);
        tool.zip(self.root.as_ref()).ok_or_else(|| {
            let names: Vec<_> = self.specs.iter().map(|spec| &*spec.name).collect();
            format!("There is no tool `{}`. Your tools are: [{}]", call.name, names.join(", "))
        })
    }
}
