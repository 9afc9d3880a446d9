//! A step's place in its pipeline. `ask` and `map` have one step, with the default wiring.
//!
//! A plan lists its steps flat, with those of one group side by side. `repeat` and `worktree` are
//! only ever a group's: a lone step that has one is wrapped in a group of its own.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::inputs::Inputs;
use crate::error::{Error, Result};

/// The label that every worker has.
#[cfg(feature = "cluster")]
pub const ANY_WORKER: &str = "any";
/// As a step's `runs_on`: the run's own process.
#[cfg(feature = "cluster")]
pub const HERE: &str = "here";

/// A label becomes part of a queue's name.
pub fn check_label(label: &str) -> Result<()> {
    let is_plain = |letter: char| matches!(letter, 'a'..='z' | '0'..='9' | '-' | '_');
    if (1..=40).contains(&label.len()) && label.chars().all(is_plain) {
        return Ok(());
    }
    Err(Error::input(format!("`{label}` cannot be a label"))
        .next("use up to 40 letters, digits, `-` and `_`"))
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wiring {
    pub work: Work,
    /// The group that it is in, and how many that makes.
    pub group: Option<usize>,
    pub depth: usize,
    /// The steps beside it that must have ended.
    pub needs: Vec<usize>,
    pub when: Option<String>,
    pub for_each: Option<Source>,
    pub alias: Option<String>,
    /// A `when` that is about each item.
    pub filter: Option<String>,
    /// The columns that templates expect of its rows.
    pub columns: Vec<String>,
    /// Its rows are worked out as it opens, rather than before the run.
    pub is_listed_late: bool,
    pub concurrency: Option<u32>,
    /// The steps that need it run even if it fails.
    pub continues: bool,
    pub save: Option<String>,
    pub flatten: Option<String>,
    /// Globs of the files that its answers depend on.
    pub reuse_while: Vec<String>,
    pub in_worktree: bool,
    /// An accepted answer's work is landed, and if it cannot be, that goes back to the agent.
    pub merges: bool,
    /// Which workers carry out its effects, in a run that has any.
    pub runs_on: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    #[default]
    Agent,
    /// The step's `prompt` is the command, and its `system` the standard input.
    Command {
        idempotent: bool,
    },
    /// The step's `prompt` is the question.
    Question,
    /// An `output` key, as a last step that nobody sees.
    Value(Value),
    Group(Box<Group>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Group {
    pub members: Range<usize>,
    /// It stands for its one member.
    pub is_wrapper: bool,
    /// For `uses`: its members see these, and nothing of the steps around them.
    pub inputs: Option<Inputs>,
    /// The steps outside it that its members name.
    pub reads: Vec<usize>,
    pub rounds: Option<Rounds>,
    pub worktree: Option<OwnCheckout>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rounds {
    pub until: Option<String>,
    pub max: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnCheckout {
    pub setup: Option<String>,
    pub branch: Option<String>,
}

/// Every text in it is a template.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    File { path: String, format: Option<String>, encoding: Option<String>, sheet: Option<String> },
    Glob(Vec<String>),
    Batches { of: Value, max_tokens: Option<u32> },
    Items(Value),
}

impl Wiring {
    pub fn as_group(&self) -> Option<&Group> {
        match &self.work {
            Work::Group(group) => Some(group),
            _ => None,
        }
    }

    /// Whether its items are agents under the supervisor.
    pub fn has_agents(&self) -> bool {
        !matches!(self.work, Work::Group(_) | Work::Value(_))
    }

    /// Whether it is an `output` key, which users do not know as a step.
    pub fn is_hidden(&self) -> bool {
        matches!(self.work, Work::Value(_))
    }

    /// What its templates call an item.
    pub fn item_name(&self) -> &str {
        self.alias.as_deref().unwrap_or("item")
    }
}
