//! The `agent` tool: what a parent may ask for, and the terms that its child then works on.
//!
//! A child's terms are derived from its parent's, so it can only lose tools and permissions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::agent::Job;
use super::permissions::Permissions;
use super::plan::{Model, StepPlan};
use super::text::{Json, abridge};
use super::tooling::{ToolSpec, grants};

pub const AGENT_TOOL: &str = "agent";
const DEFAULT_TYPE: &str = "general";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delegation {
    pub types: BTreeMap<String, AgentType>,
    /// Children at this depth get no `agent` tool.
    pub max_depth: u32,
    /// Running time for one child.
    pub timeout: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentType {
    /// Tells a parent when to choose it.
    pub description: String,
    pub system: Option<String>,
    /// Of its parent's tools, it keeps these.
    pub tools: Option<Vec<String>>,
    /// The most that it may have.
    pub permissions: Option<Permissions>,
    pub model: Option<String>,
    pub worktree: bool,
}

/// The terms that a child works on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Brief {
    pub kind: String,
    pub description: String,
    pub model: Arc<str>,
    pub tools: Vec<String>,
    pub ceiling: Permissions,
    pub depth: u32,
    /// It has a worktree of its own.
    pub worktree: bool,
    /// It works in its own worktree or an ancestor's, where edits need no approval.
    pub in_worktree: bool,
}

/// The arguments of a call.
#[derive(Deserialize)]
pub struct Request {
    pub prompt: Option<String>,
    description: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    model: Option<String>,
    tools: Option<Vec<String>>,
    pub background: Option<bool>,
    worktree: Option<bool>,
    pub agent_id: Option<String>,
    pub stop: Option<bool>,
}

impl Request {
    pub fn read(arguments: &Json) -> Result<Self, String> {
        let mut request: Self =
            arguments.read().map_err(|error| format!("Bad arguments: {error}"))?;
        // Some models fill in every field, with nothing.
        let Self { prompt, description, kind, model, agent_id, .. } = &mut request;
        for text in [prompt, description, kind, model, agent_id] {
            text.take_if(|text| text.trim().is_empty());
        }
        request.tools.take_if(|names| names.is_empty());
        Ok(request)
    }

    /// The terms for a new child of an agent that is on `rung` of `parent`'s ladder.
    pub fn brief(&self, parent: &Job, rung: usize) -> Result<Brief, String> {
        let delegation = parent.plan.delegation.as_ref().ok_or("This run has no children.")?;
        let name = self.kind.as_deref().unwrap_or(DEFAULT_TYPE);
        let kind = delegation.types.get(name);
        let kind = kind.ok_or_else(|| not_among("type", name, delegation.types.keys()))?;

        let step = parent.whole_step();
        let model = match self.model.as_ref().or(kind.model.as_ref()) {
            None => &parent.step.ladder[rung],
            Some(name) => {
                delegation.models(step).find(|model| *model.name == **name).ok_or_else(|| {
                    not_among("model", name, delegation.models(step).map(|model| &model.name))
                })?
            }
        };

        let (own, asked) = (&parent.step.tools, self.tools.as_deref());
        let lacked = |name: &&String| *name != "none" && !own.iter().any(|tool| grants(name, tool));
        if let Some(name) = asked.into_iter().flatten().find(lacked) {
            return Err(not_among("tool of yours called", name, own));
        }
        let above = parent.brief.as_deref();
        let depth = above.map_or(0, |above| above.depth) + 1;
        let keeps = |tool: &&String| {
            let mut lists = [asked, kind.tools.as_deref()].into_iter().flatten();
            lists.all(|names| names.iter().any(|name| grants(name, tool)))
                && (*tool != AGENT_TOOL || depth < delegation.max_depth)
        };

        let worktree = kind.worktree || self.worktree == Some(true);
        let about = self.description.as_deref().or(self.prompt.as_deref()).unwrap_or_default();
        Ok(Brief {
            kind: name.to_owned(),
            description: abridge(about.trim().lines().next().unwrap_or_default(), 90).into_owned(),
            model: model.name.clone(),
            tools: own.iter().filter(keeps).cloned().collect(),
            ceiling: parent.ceiling().min(kind.permissions.unwrap_or(Permissions::Auto)),
            depth,
            worktree,
            // A guest's child must not get round approvals by a worktree, whose work is applied.
            in_worktree: (worktree && parent.plan.fence.is_none()) || parent.is_in_worktree(),
        })
    }
}

fn not_among(what: &str, name: &str, known: impl IntoIterator<Item: AsRef<str>>) -> String {
    let known: Vec<String> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
    format!("There is no {what} `{name}`. Choose from: {}", known.join(", "))
}

impl Delegation {
    /// An outside agent brings tools that the parent may lack, so it takes a type to name one.
    fn models<'a>(&'a self, step: &'a StepPlan) -> impl Iterator<Item = &'a Model> {
        let is_of_a_type =
            |name: &str| self.types.values().any(|kind| kind.model.as_deref() == Some(name));
        step.models().filter(move |model| model.program.is_none() || is_of_a_type(&model.name))
    }

    pub fn spec(&self, step: &StepPlan) -> ToolSpec {
        let types = self.types.iter().map(|(name, kind)| format!("{name}: {}", kind.description));
        let text = |about: &str| json!({"type": "string", "description": about});
        let flag = |about: &str| json!({"type": "boolean", "description": about});
        let models: Vec<&str> = self.models(step).map(|model| &*model.name).collect();
        let properties = json!({
            "prompt": text("The whole task. The child sees nothing of your conversation"),
            "description": text("The task in a few words, for the user"),
            "type": text(&format!("Default: {DEFAULT_TYPE}. {}", types.collect::<Vec<_>>().join(" "))),
            "model": text(&format!("Default: yours. One of: {}", models.join(", "))),
            "tools": {"type": "array", "items": {"type": "string"}, "description": "Some of yours, or just \"none\". Default: all"},
            "background": flag("Go on at once, and get its report later as a message"),
            "worktree": flag("Work in a copy of the git repository, applied here if it succeeds"),
            "agent_id": text("Continue this earlier child with `prompt`, instead of starting one"),
            "stop": flag("Stop the background child `agent_id`"),
        });
        ToolSpec {
            name: AGENT_TOOL.into(),
            description: "Hand a task to a child agent, and get its report. Several calls in one \
                          reply run in parallel."
                .into(),
            parameters: Json::of(&json!({"type": "object", "properties": properties})),
        }
    }
}
