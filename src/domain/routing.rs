//! Which rung of a ladder takes an agent's next turn.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::plan::Model;

/// What the agent knows when it asks for a rung.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Question {
    /// The rung whose attempts have all failed, if any has been tried.
    pub failed: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub rung: usize,
    pub model: Arc<str>,
    pub rule: Rule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    /// Every item starts on the primary.
    FirstRung,
    /// The rung below used up its attempts.
    AttemptsFailed,
}

pub fn route(ladder: &[Model], question: Question) -> Verdict {
    let (rung, rule) = match question.failed {
        None => (0, Rule::FirstRung),
        Some(failed) => ((failed + 1).min(ladder.len() - 1), Rule::AttemptsFailed),
    };
    Verdict { rung, model: ladder[rung].name.clone(), rule }
}
