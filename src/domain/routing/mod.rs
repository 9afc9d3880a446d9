//! Which rung of a ladder takes an agent's next turn. The first rung is the primary, and every
//! other is an escalation.

mod prompt;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use prompt::{RouterRules, Situation, classifier_prompt, classifier_says};
use serde::{Deserialize, Serialize};

use super::plan::Model;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Primary,
    Escalation,
}

impl Role {
    pub fn of(rung: usize) -> Self {
        if rung == 0 { Self::Primary } else { Self::Escalation }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Primary => "primary",
            Self::Escalation => "escalation",
        }
    }
}

/// What the agent knows when it asks for a rung.
#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    pub cause: Cause,
    /// The rung that it is on.
    pub from: usize,
    /// The rungs that may take the turn: it has neither failed on them nor found them down.
    pub open: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// A row begins.
    NewItem,
    /// A person's turn begins.
    NewPrompt(Box<Situation>),
    AttemptsFailed,
    SelfEscalated(String),
    RepeatedPrompt,
    Down(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub rung: usize,
    pub model: Arc<str>,
    pub rule: Rule,
    /// What the rule found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    FirstRung,
    AttemptsFailed,
    SelfEscalation,
    RepeatedPrompt,
    Unavailable,
    ForcedEscalation,
    ForcedPrimary,
    EscalationWaiting,
    Sticky,
    LongPrompt,
    Keyword,
    ShortPrompt,
    Score,
    Classifier,
    ClassifierFallback,
    Default,
}

impl Rule {
    /// Whether the primary was given the turn, and passed it up.
    pub fn is_self_escalation(self) -> bool {
        matches!(self, Self::SelfEscalation | Self::RepeatedPrompt)
    }

    /// Whether the router chose by what the prompt says.
    pub fn reads_the_prompt(self) -> bool {
        use Rule::*;
        matches!(self, LongPrompt | Keyword | Score | Classifier | ClassifierFallback)
    }
}

/// What the router has to look up.
pub trait Surroundings {
    fn path_exists(&self, path: &str) -> bool;
    fn is_down(&self, rung: usize) -> bool;
}

/// `None` if the classifier has to be asked first.
pub fn route(
    ladder: &[Model],
    rules: Option<&RouterRules>,
    question: &Question,
    around: &impl Surroundings,
) -> Option<Verdict> {
    let next = question.from + 1;
    let (wanted, rule, reason) = match (&question.cause, rules) {
        (Cause::NewPrompt(situation), Some(rules)) => {
            rules.judge(situation, |path| around.path_exists(path))?
        }
        (Cause::NewItem | Cause::NewPrompt(_), _) => (0, Rule::FirstRung, None),
        (Cause::AttemptsFailed, _) => (next, Rule::AttemptsFailed, None),
        (Cause::SelfEscalated(why), _) => (next, Rule::SelfEscalation, Some(why.clone())),
        (Cause::RepeatedPrompt, _) => {
            (next, Rule::RepeatedPrompt, Some("the user has repeated the prompt".into()))
        }
        (Cause::Down(why), _) => (next, Rule::Unavailable, Some(why.clone())),
    };
    let open = question.open.iter().copied();
    let mut nearest_first =
        open.clone().filter(|&rung| rung >= wanted).chain(open.rev().filter(|&rung| rung < wanted));
    let nearest = nearest_first.clone().next().unwrap_or(question.from);
    // If all are down, trying one is what pauses the run with the true reason.
    let rung = nearest_first.find(|&rung| !around.is_down(rung)).unwrap_or(nearest);
    let (rule, reason) = match rung == nearest || rule == Rule::Unavailable {
        true => (rule, reason),
        false => (Rule::Unavailable, Some(format!("{} is down", ladder[nearest].name))),
    };
    Some(Verdict { rung, model: ladder[rung].name.clone(), rule, reason })
}
