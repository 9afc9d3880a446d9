//! What passes between an agent and an outside program that takes its turn, such as Claude Code.

use serde::{Deserialize, Serialize};

use super::text::Json;

/// How an outside agent is started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    /// Replaces the usual program, unless it is empty.
    pub command: Vec<String>,
    /// The user's own, besides callsheet's.
    pub args: Vec<String>,
    pub base_url: Option<String>,
    pub api_key_env: Option<String>,
}

/// A conversation that the program itself keeps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackendSession {
    pub id: String,
    /// What its runner wants back on the next turn, such as running totals. Only it reads this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub carry: Option<Json>,
}

/// All that the program is told for one turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Briefing {
    /// The one to continue. With none, the runner begins a new one.
    pub session: Option<BackendSession>,
    /// The system prompt, and whatever else changes seldom. It may be empty.
    pub static_context: String,
    /// What has happened since it last had the turn. It may be empty.
    pub dynamic_context: String,
    pub prompt: String,
}

/// The answer to its request to use a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Permit {
    Allow,
    /// With what the program's model should be told.
    Deny(String),
    /// Nobody is there to answer now. Its runner refuses the call, ends the turn in good order
    /// without another model call, and returns a `Deferred` fault with what it spent.
    Later,
}

/// By request.
pub type Answered = std::collections::BTreeMap<String, Permit>;
