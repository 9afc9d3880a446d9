//! A pipeline as it is written, in YAML or in code. Its doc comments are also the JSON Schema's.

use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::yaml::forms;
use crate::domain::checks::Check;
pub use crate::domain::inputs::InputType;

/// Steps that depend on each other by naming each other.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "callsheet pipeline", extend("required" = ["steps"]))]
pub struct Spec {
    /// What `ps` calls it.
    pub name: Option<String>,
    /// Values that `--input NAME=VALUE` sets, and templates use as `inputs.NAME`.
    #[serde(deserialize_with = "forms::inputs")]
    #[schemars(with = "IndexMap<String, forms::InputSchema>")]
    pub inputs: IndexMap<String, Input>,
    /// The most that the whole run may spend, in US dollars.
    pub budget: Option<f64>,
    /// The model, or the ladder, of steps that name none.
    #[serde(deserialize_with = "forms::texts")]
    #[schemars(with = "forms::OneOrList<String>")]
    pub model: Vec<String>,
    /// Named models, as under `[models]` in the settings.
    #[serde(deserialize_with = "forms::named_settings")]
    pub models: Map<String, Value>,
    /// MCP servers, as under `[mcp]` in the settings.
    #[serde(deserialize_with = "forms::named_settings")]
    pub mcp: Map<String, Value>,
    /// By name.
    pub steps: IndexMap<String, StepSpec>,
    /// The result, instead of the last step's: a template, or a list or map of them.
    pub output: Option<Value>,
}

/// One input. It is required unless it has a default.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Input {
    /// Default: that of `default`, or else `string`.
    pub r#type: Option<InputType>,
    /// Its value if none is given.
    #[serde(deserialize_with = "forms::default")]
    pub default: Option<Value>,
    /// With `false` and no default, it is null if none is given.
    pub required: Option<bool>,
    /// Shown when it is missing.
    pub description: Option<String>,
}

/// One step. It has exactly one of `prompt`, `prompt_file`, `run`, `approve`, `steps` and `uses`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StepSpec {
    /// What an agent is asked: a template.
    pub prompt: Option<String>,
    /// The same, from a file beside the pipeline's.
    pub prompt_file: Option<PathBuf>,
    /// The system prompt: a template.
    pub system: Option<String>,
    /// A model, or a ladder from cheap to strong.
    #[serde(deserialize_with = "forms::texts")]
    #[schemars(with = "forms::OneOrList<String>")]
    pub model: Vec<String>,
    /// Passed to the provider, such as `temperature`.
    #[serde(deserialize_with = "forms::params")]
    pub params: Map<String, Value>,
    /// The tools that it may use.
    #[serde(deserialize_with = "forms::texts")]
    #[schemars(with = "forms::OneOrList<String>")]
    pub tools: Vec<String>,
    /// The answer's shape, such as `{kind: [bug, feature], urgent: boolean}`.
    pub returns: Option<Value>,
    /// The same, as a JSON Schema in a file beside the pipeline's.
    pub schema: Option<PathBuf>,
    /// What an answer must pass.
    #[serde(deserialize_with = "forms::checks")]
    #[schemars(with = "forms::OneOrList<forms::WrittenCheck>")]
    pub check: Vec<Check>,
    /// Tries at an acceptable answer on each model.
    #[serde(deserialize_with = "forms::positive")]
    #[schemars(range(min = 1))]
    pub attempts: Option<u32>,
    /// Model calls for one agent.
    #[serde(deserialize_with = "forms::positive")]
    #[schemars(range(min = 1))]
    pub max_turns: Option<u32>,

    /// A shell command, run with your own rights. Its output is what it prints.
    pub run: Option<String>,
    /// What the command reads: a template.
    pub stdin: Option<String>,
    /// Whether the command may run again unasked, if a crash cut it short.
    pub idempotent: bool,

    /// A question that a person must say yes to: a template.
    pub approve: Option<String>,

    /// A group. Under `for_each`, each item flows through it at its own pace.
    pub steps: IndexMap<String, StepSpec>,
    /// The group's result, instead of its last step's.
    pub output: Option<Value>,
    /// Another pipeline, beside this one's file.
    pub uses: Option<PathBuf>,
    /// Its inputs.
    pub with: Map<String, Value>,

    /// Do it once for each item.
    pub for_each: Option<ForEach>,
    /// What to call `item`.
    pub r#as: Option<String>,
    /// An expression. If it is false, the step is skipped; if it names the item, that item is.
    pub when: Option<String>,
    /// Steps to wait for, besides those that it names.
    #[serde(deserialize_with = "forms::texts")]
    #[schemars(with = "forms::OneOrList<String>")]
    pub needs: Vec<String>,
    /// Do it in rounds.
    pub repeat: Option<Repeat>,
    /// How many of its items may be under way at once.
    #[serde(deserialize_with = "forms::positive")]
    #[schemars(range(min = 1))]
    pub concurrency: Option<u32>,
    /// Running time for one item, such as `10m`.
    #[serde(deserialize_with = "forms::duration")]
    #[schemars(schema_with = "forms::duration_schema")]
    pub timeout: Option<Duration>,
    /// Whether the steps that depend on it run if it fails.
    pub on_error: OnError,
    /// A file for its rows or its answer: a template.
    pub save: Option<String>,
    /// A returned field that holds a list. Each element becomes a row.
    pub flatten: Option<String>,
    /// Whether earlier runs' answers stand, or the files that they depend on.
    pub reuse: Option<Reuse>,
    /// Give each item a git checkout of its own.
    #[serde(deserialize_with = "forms::worktree")]
    #[schemars(with = "forms::WorktreeSchema")]
    pub worktree: Option<Worktree>,
    /// Land each item's work on the current branch.
    pub merge: bool,
    /// With `--nats`: a label that its workers have, or `here` for the run's own process.
    pub runs_on: Option<String>,
}

/// Where a step's items come from. Every text in it is a template.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(untagged, deny_unknown_fields)]
pub enum ForEach {
    /// `{file: PATH}`: the rows of a table, or the lines of a text.
    File {
        /// Relative to the caller's directory.
        file: String,
        /// Its kind, if its extension does not say.
        format: Option<String>,
        /// If it is not Unicode.
        encoding: Option<String>,
        /// Which sheet of a workbook.
        sheet: Option<String>,
    },
    /// `{glob: PATTERN}`, with one pattern or a list: files, each as `{path, text}`.
    Glob(#[schemars(with = "forms::GlobSchema")] Vec<String>),
    /// `{batches: "{{ LIST }}"}`: lists of its elements, each as long as the model can take.
    Batches {
        /// An expression in braces that gives a list.
        batches: String,
        /// A lower limit on a batch than the model's window.
        #[schemars(range(min = 1))]
        max_tokens: Option<u32>,
    },
    /// A list, or `"{{ expression }}"`.
    #[schemars(extend("type" = ["array", "string"]))]
    Items(Value),
}

/// Rounds of a step.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Repeat {
    /// An expression over this round's steps. With none, there are `max` rounds.
    pub until: Option<String>,
    /// Reaching this many rounds without `until` fails the step.
    #[serde(deserialize_with = "forms::positive")]
    #[schemars(range(min = 1))]
    pub max: u32,
}

/// What a failure means for the steps that depend on one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnError {
    /// They do not run.
    #[default]
    Stop,
    /// They run.
    Continue,
}

/// `true`, `false`, or a list of globs.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(untagged)]
pub enum Reuse {
    /// `false` never reuses.
    Allowed(bool),
    /// An answer stands while these files are as they were.
    While(#[schemars(with = "forms::OneOrList<String>")] Vec<String>),
}

/// `true`, or `{setup, branch}`. `false` is the same as none.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Worktree {
    /// A command that is run in the new checkout first, with your own rights.
    pub setup: Option<String>,
    /// The name of the item's branch: a template.
    pub branch: Option<String>,
}
