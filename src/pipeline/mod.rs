//! Pipelines as callers describe them, and their checking into a [`Plan`](crate::domain::plan).

mod compile;
mod estimate;
mod guard;
mod listing;
mod spec;
mod written;
mod yaml;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use compile::Compiled;
#[cfg(feature = "cluster")]
pub(crate) use compile::empty_plan;
pub use estimate::{Estimate, PlannedStep};
pub(crate) use guard::Guard;
pub(crate) use listing::{Listed, each_item, files_digest};
use serde_json::{Map, Value};
pub use spec::{ForEach, Input, InputType, OnError, Repeat, Reuse, Spec, StepSpec, Worktree};
pub(crate) use written::Written;

use crate::domain::checks::Check;
use crate::domain::money::Usd;
use crate::domain::permissions::Permissions;
use crate::domain::shape::schema_for;
use crate::domain::tooling::Fence;
use crate::error::{Error, Result};
use crate::rows::{Rows, read_text};

/// A job to run: one agent, one for each row of a file, or steps that depend on each other.
#[derive(Clone, Debug)]
#[must_use]
pub struct Pipeline {
    step: Step,
    rows: Option<Rows>,
    /// Instead of those two.
    written: Option<Written>,
    inputs: Map<String, Value>,
    sample: Option<u64>,
    session: Option<String>,
    /// For a guest's.
    fence: Option<Fence>,
    pub(crate) options: RunOptions,
}

/// What can be chosen anew whenever a run is started, resumed or forked. Whatever is left unset
/// comes from the settings for a new run, and stays as it was otherwise.
#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// The most that the whole run may spend, earlier sittings included.
    pub budget: Option<Usd>,
    /// How many agents may be in flight.
    pub concurrency: Option<usize>,
    /// Where to write the rows. Its extension picks the format.
    pub output: Option<PathBuf>,
    /// Reuse no answers of earlier runs.
    pub fresh: bool,
    /// What agents may do without asking.
    pub permissions: Option<Permissions>,
    /// Someone will answer approvals while it runs. Otherwise it ends as
    /// [`Status::Waiting`](crate::Status::Waiting) once only they are left.
    pub attended: bool,
    /// Rows pass over a rung that is down, instead of pausing the run.
    pub failover: bool,
    /// An `ask` does not end with its answer, but waits for another message until it is cancelled.
    pub stays_open: bool,
    /// A shell command that gets the [`Report`](crate::Report), as JSON on its standard input,
    /// whenever the run ends, pauses or waits.
    pub notify: Option<String>,
    /// The URL of a NATS server, whose workers then carry out the run's effects. With `none`, a run
    /// that has had workers goes on without.
    pub nats: Option<String>,
}

impl Pipeline {
    /// One agent. Its prompts are plain text, and by default it has the read-only tools.
    pub fn ask(step: Step) -> Self {
        let (rows, written, inputs, sample, session, options) = Default::default();
        Self { step, rows, written, inputs, sample, session, fence: None, options }
    }

    /// One agent per row. Its prompts are Jinja templates over `item` and `index`, and by default
    /// it has no tools.
    pub fn map(rows: impl Into<Rows>, step: Step) -> Self {
        Self { rows: Some(rows.into()), ..Self::ask(step) }
    }

    /// The steps in a YAML file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Written::read(path.as_ref()).map(Self::of)
    }

    /// Steps that are put together in code.
    pub fn new(spec: Spec) -> Self {
        Self::of(Written { spec, source: None, path: None, guarded: None })
    }

    fn of(written: Written) -> Self {
        Self { written: Some(written), ..Self::ask(Step::default()) }
    }

    /// Sets one of [`Spec::inputs`]. Text is read as the input's type.
    pub fn input(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.inputs.insert(name.into(), value.into());
        self
    }

    /// Checks every row but runs only the first `rows`, and projects the cost of all.
    pub fn sample(self, rows: u64) -> Self {
        Self { sample: Some(rows), ..self }
    }

    /// For [`Self::ask`]: continues the conversation of this name, or begins it.
    pub fn session(self, name: impl Into<String>) -> Self {
        Self { session: Some(name.into()), ..self }
    }

    /// Sets the budget, the concurrency and the output file.
    pub fn options(self, options: RunOptions) -> Self {
        Self { options, ..self }
    }
}

/// What an agent is asked, and on what terms. Whatever is left unset comes from the settings.
#[derive(Clone, Debug, Default)]
pub struct Step {
    /// The task.
    pub prompt: String,
    /// The system prompt.
    pub system: Option<String>,
    /// A model, or a ladder from cheap to strong.
    pub models: Vec<String>,
    /// Passed to the provider with each call, such as `temperature`.
    pub params: Map<String, Value>,
    /// The names of the tools it may use.
    pub tools: Option<Vec<String>>,
    /// The shape that its answer must have.
    pub returns: Option<Returns>,
    /// What else its answer must pass, in order.
    pub checks: Vec<Check>,
    /// Tries at an acceptable answer on each model.
    pub attempts: Option<u32>,
    /// Model calls for one agent.
    pub max_turns: Option<u32>,
    /// Running time for one agent.
    pub timeout: Option<Duration>,
    /// In a run that has workers: a label that they must have.
    pub runs_on: Option<String>,
}

impl Step {
    /// A step with only a prompt.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self { prompt: prompt.into(), ..Self::default() }
    }
}

/// The shape of a typed answer.
#[derive(Clone, Debug)]
pub struct Returns(Value);

impl Returns {
    /// From the short form, such as `{kind: [bug, feature], urgent: boolean}`.
    pub fn shape(yaml: &str) -> Result<Self> {
        // Otherwise the allowed values `yes` and `no` would turn into booleans.
        let options = serde_saphyr::options! { strict_booleans: true };
        let shape = serde_saphyr::from_str_with_options(yaml, options).map_err(|error| {
            Error::input(format!("not valid YAML: {error}"))
                .next("write it like '{title: string, kind: [bug, feature]}'")
        });
        shape.and_then(|shape| schema_for(&shape)).map(Self)
    }

    /// From a JSON Schema.
    pub fn schema(schema: Value) -> Self {
        Self(schema)
    }

    /// From a file that holds a JSON Schema.
    pub fn schema_file(path: &Path) -> Result<Self> {
        serde_json::from_str(&read_text(path)?).map(Self).map_err(|error| {
            Error::input(format!("not valid JSON: {error}"))
                .at(path.display())
                .next("correct it there")
        })
    }
}
