//! A checked pipeline together with the settings it runs under: the first entry of every journal.
//! It holds the names of keys, never keys.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::checks::Check;
use super::delegation::Delegation;
use super::flow::Options;
use super::memory::MemoryRules;
use super::money::Rates;
use super::outside::Program;
use super::routing::RouterRules;
use super::session::DispatchRules;
use super::tooling::{Effect, Fence, FetchRules, SandboxRules, ToolLimits};
use super::wiring::Wiring;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The release that made it.
    pub version: String,
    pub command: Command,
    /// Where tools work.
    pub dir: PathBuf,
    pub steps: Vec<StepPlan>,
    pub retry: Retry,
    pub timeouts: Timeouts,
    pub tools: ToolLimits,
    #[serde(default)]
    pub sandbox: SandboxRules,
    #[serde(default)]
    pub fetch: FetchRules,
    /// Of the tools that do more than read.
    #[serde(default)]
    pub effects: BTreeMap<String, Effect>,
    /// Set if any step has the `agent` tool.
    pub delegation: Option<Delegation>,
    /// Nonces derive from it.
    #[serde(default)]
    pub seed: u64,
    #[serde(default)]
    pub dispatch: DispatchRules,
    /// Set if the router is to read a person's prompt.
    pub router: Option<RouterRules>,
    pub session: Option<SessionPlan>,
    /// For one `run` check.
    #[serde(default)]
    pub check_timeout: Duration,
    /// The extra settings file, where a resume looks for MCP servers. They can hold keys.
    pub settings_file: Option<SettingsFile>,
    /// Those it is first started with. They are here so that no run exists without its budget.
    pub options: Option<Options>,
    /// A pipeline's.
    pub name: Option<String>,
    #[serde(default)]
    pub inputs: Map<String, Value>,
    /// The most items of a top-level step that are run.
    pub sample: Option<u64>,
    /// The branch that merges land on.
    pub onto: Option<String>,
    /// The pipeline's file, if it has MCP servers. The digest is of those alone.
    pub pipeline_file: Option<SettingsFile>,
    /// For a guest's run: around the files that its steps list and save.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fence: Option<Fence>,
}

impl Plan {
    pub fn is_a_pipeline(&self) -> bool {
        self.command == Command::Run
    }

    /// The steps of a group, or of the top level.
    pub fn members(&self, group: Option<usize>) -> Range<usize> {
        match group {
            None => 0..self.steps.partition_point(|step| step.wiring.group.is_none()),
            Some(group) => {
                self.steps[group].wiring.as_group().map_or(0..0, |it| it.members.clone())
            }
        }
    }

    /// The step whose result is the run's.
    pub fn last_step(&self) -> usize {
        self.members(None).end.saturating_sub(1)
    }

    /// `step`, and each group that it is in, from the inside out.
    pub fn and_its_groups(&self, step: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(step), |&step| self.steps[step].wiring.group)
    }

    /// Whether its group stands for it.
    pub fn is_wrapped(&self, step: usize) -> bool {
        let group = self.steps[step].wiring.group;
        group.and_then(|group| self.steps[group].wiring.as_group()).is_some_and(|it| it.is_wrapper)
    }

    /// What users call the step: `group.step`.
    pub fn path_of(&self, step: usize) -> String {
        let named = self.and_its_groups(step).filter(|&step| !self.is_wrapped(step));
        let mut names: Vec<&str> = named.map(|step| self.steps[step].name.as_str()).collect();
        names.reverse();
        names.join(".")
    }

    pub fn has_worktrees(&self) -> bool {
        self.steps.iter().any(|step| step.wiring.in_worktree)
    }
}

/// The named session that a run continues.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionPlan {
    pub name: String,
    pub memory: MemoryRules,
    /// How long a session must be idle to have ended.
    pub ends_after: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SettingsFile {
    pub path: PathBuf,
    /// It names programs to run and may lie in the project, so a change must not pass unseen.
    pub digest: String,
}

/// What kind of run it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Command {
    /// One agent.
    Ask,
    /// One agent per row.
    Map,
    /// A pipeline of steps.
    Run,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepPlan {
    pub name: String,
    /// Where its rows came from. A step without a table has one item.
    pub table: Option<Table>,
    pub items: u64,
    /// A template.
    pub prompt: String,
    /// A template.
    pub system: Option<String>,
    /// From cheap to strong. Empty unless its items are models' work.
    pub ladder: Vec<Model>,
    /// Those that judges and children may use besides.
    #[serde(default)]
    pub other_models: Vec<Model>,
    pub tools: Vec<String>,
    /// JSON Schema.
    pub schema: Option<Value>,
    #[serde(default)]
    pub checks: Vec<Check>,
    /// Whether a model may hand its task to the next rung.
    #[serde(default)]
    pub self_escalates: bool,
    /// Those of the ladder's top, for working out what the rungs below it saved.
    pub top_rates: Option<Rates>,
    pub attempts: u32,
    pub max_turns: u32,
    pub timeout: Option<Duration>,
    /// A hash of all that shapes an answer besides the item's own prompt. `None` if answers of
    /// this step must not be reused.
    pub reuse_key: Option<String>,
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub wiring: Wiring,
}

impl StepPlan {
    /// Whether it is done once for each of several items.
    pub fn has_items(&self) -> bool {
        self.table.is_some() || self.wiring.for_each.is_some()
    }

    /// Whether its result is a list of rows, and not one answer.
    pub fn has_rows(&self) -> bool {
        self.has_items() || self.wiring.flatten.is_some()
    }

    /// The JSON Schema of one row's answer.
    pub fn row_schema(&self) -> Option<&Value> {
        match &self.wiring.flatten {
            Some(field) => self.schema.as_ref()?["properties"][field].get("items"),
            None => self.schema.as_ref(),
        }
    }

    /// Every model that it may call, the ladder first.
    pub fn models(&self) -> impl Iterator<Item = &Model> {
        self.ladder.iter().chain(&self.other_models)
    }

    pub fn has_an_outside_agent(&self) -> bool {
        self.models().any(|model| model.program.is_some())
    }

    pub fn model(&self, name: &str) -> Option<&Model> {
        self.models().find(|model| &*model.name == name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub path: PathBuf,
    pub columns: Vec<String>,
    /// More than the step has items, if it runs a sample.
    pub rows: u64,
}

/// A model, resolved down to where and how it is called.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Model {
    /// What the user calls it.
    pub name: Arc<str>,
    pub api: Api,
    /// What the provider calls it.
    pub id: String,
    pub endpoint: Option<Endpoint>,
    /// For an outside agent.
    pub program: Option<Program>,
    /// Which weights, for a model that runs in this process.
    pub revision: Option<String>,
    pub params: Map<String, Value>,
    pub max_output_tokens: Option<u32>,
    pub context_window: Option<u64>,
    pub price: Option<Price>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    Openai,
    /// OpenAI's protocol, from a server that cuts long prompts without saying so.
    Ollama,
    /// OpenAI's Responses API.
    Responses,
    Anthropic,
    Local,
    /// A runner of the calling program's own.
    Custom,
    ClaudeCode,
    Codex,
    Aider,
    Acp,
    Subprocess,
}

/// All that dispatch knows of an outside agent.
impl Api {
    pub fn keeps_a_session(self) -> bool {
        self != Self::Aider
    }

    /// Whether what it was told in one turn's static context is gone in the next.
    pub fn forgets_instructions(self) -> bool {
        self == Self::ClaudeCode
    }

    pub fn escalates_by_tag(self) -> bool {
        matches!(self, Self::Aider | Self::Subprocess)
    }

    pub fn takes_a_spending_limit(self) -> bool {
        self == Self::ClaudeCode
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub base_url: String,
    pub api_key_env: Option<String>,
    /// Set when both the URL and the key could come from the environment.
    pub pairing: Option<Pairing>,
    /// The request field that holds the output limit.
    pub output_limit_field: String,
}

/// Lets a resume notice that the environment now holds another server's URL and key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pairing {
    pub base_url_env: String,
    pub base_url_value: Option<String>,
    /// Sixteen bits of a hash: enough to tell keys apart, too few to say anything about one.
    pub key_check: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Price {
    Flat(Rates),
    /// Looked up for each call, since list prices change with the prompt's length and the date.
    Listed {
        provider: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retry {
    pub max_attempts: u32,
    pub initial_delay: Duration,
    pub max_delay: Duration,
    pub max_retry_after: Duration,
    /// How often a rung that is down is pinged.
    #[serde(default = "ten_seconds")]
    pub probe_every: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timeouts {
    pub idle: Duration,
    pub grace: Duration,
}

fn ten_seconds() -> Duration {
    Duration::from_secs(10)
}
