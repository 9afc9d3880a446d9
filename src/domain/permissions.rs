//! Who may allow a call: the run's permissions, or else a person.
//!
//! A call is judged by its tool's [`Effect`] alone, never by its text.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ids::{AgentId, Digest, TurnId};
use super::tooling::Effect;

/// What agents may do without asking, from the strictest.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Permissions {
    /// Read, and start children. All else is refused.
    ReadOnly,
    /// Whatever changes things or reaches the network waits for approval.
    #[default]
    Ask,
    /// Anything, inside the sandbox.
    Auto,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    Allow,
    Ask,
    Refuse,
}

impl Ruling {
    /// What the model is told.
    pub fn refusal(tool: &str) -> String {
        format!("Your permissions are read-only, so `{tool}` is refused.")
    }
}

impl Permissions {
    pub(crate) fn rule(self, effect: Effect, in_worktree: bool) -> Ruling {
        match (self, effect) {
            (Self::Auto, _) | (_, Effect::Reads | Effect::Spawns) => Ruling::Allow,
            (Self::ReadOnly, _) => Ruling::Refuse,
            (Self::Ask, Effect::Edits) if in_worktree => Ruling::Allow,
            (Self::Ask, _) => Ruling::Ask,
        }
    }
}

impl FromStr for Permissions {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        serde_json::from_value(name.into()).map_err(|_| "expected read-only, ask or auto")
    }
}

/// A call that waits for a person's answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Approval {
    /// What to name it by.
    pub id: String,
    /// The agent that made the call.
    pub agent: String,
    /// The model's own id for the call, which other agents' calls may share.
    pub call_id: String,
    /// The tool's name.
    pub tool: String,
    /// What it would do: the command, the diff or the arguments.
    pub prompt: String,
}

/// A person's answer to an [`Approval`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    /// Whether the call may run.
    pub allow: bool,
    /// Reaches the agent with the call's result.
    pub note: Option<String>,
    /// It also answers every other call of that tool, for the rest of the run.
    pub always: bool,
}

/// One call within a run. Those of an agent and of its descendants sort together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct CallKey(String);

impl CallKey {
    pub fn new(agent: &AgentId, turn: TurnId, call_id: &str) -> Self {
        Self(format!("{agent}. {} {call_id}", turn.0))
    }

    /// Short enough to type.
    pub fn approval_id(&self) -> String {
        Digest::of([self.0.as_str()]).to_hex()[..10].to_owned()
    }
}

/// The requests that are open, and the answers that stand: a fold over the journal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Approvals {
    open: BTreeMap<CallKey, Open>,
    /// By tool.
    always: BTreeMap<String, Decision>,
    asked: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Open {
    number: u64,
    approval: Arc<Approval>,
    /// Kept until the agent has heard it, which may be in a later sitting.
    decision: Option<Decision>,
}

impl Approvals {
    pub fn ask(&mut self, key: CallKey, approval: Arc<Approval>) {
        self.asked += 1;
        self.open.insert(key, Open { number: self.asked, approval, decision: None });
    }

    /// The first answer to a request is the one that counts.
    pub fn decide(&mut self, ids: &[String], decision: &Decision) {
        let undecided = self.open.values_mut().filter(|open| open.decision.is_none());
        for open in undecided.filter(|open| ids.contains(&open.approval.id)) {
            open.decision = Some(decision.clone());
            if decision.always {
                self.always.insert(open.approval.tool.clone(), decision.clone());
            }
        }
    }

    pub fn close(&mut self, agent: &AgentId, turn: TurnId, call_id: &str) {
        if !self.open.is_empty() {
            self.open.remove(&CallKey::new(agent, turn, call_id));
        }
    }

    /// Withdraws what `agent` and its descendants have asked.
    pub fn close_all_of(&mut self, agent: &AgentId) {
        if !self.open.is_empty() {
            let theirs = CallKey(format!("{agent}."))..CallKey(format!("{agent}/"));
            self.open.extract_if(theirs, |_, _| true).for_each(drop);
        }
    }

    pub fn close_own(&mut self, agent: &AgentId) {
        let own = CallKey(format!("{agent}. "))..CallKey(format!("{agent}.!"));
        self.open.extract_if(own, |_, _| true).for_each(drop);
    }

    pub fn answer(&self, key: &CallKey, tool: &str) -> Option<&Decision> {
        self.open.get(key).and_then(|open| open.decision.as_ref()).or(self.always.get(tool))
    }

    /// The answer that covers every call of `tool`.
    pub fn standing(&self, tool: &str) -> Option<&Decision> {
        self.always.get(tool)
    }

    /// A hash of what the person was shown, if they answered this very request.
    pub fn shown(&self, key: &CallKey) -> Option<u64> {
        let answered = self.open.get(key).filter(|open| open.decision.is_some());
        answered.map(|open| Digest::of([&*open.approval.prompt]).to_u64())
    }

    /// Whether there is no need to put the question.
    pub fn knows(&self, key: &CallKey, tool: &str) -> bool {
        self.open.contains_key(key) || self.always.contains_key(tool)
    }

    pub fn keep_pending(&self, ids: &mut Vec<String>) {
        let pending = self.pending();
        ids.retain(|id| pending.iter().any(|approval| approval.id == *id));
    }

    /// Those that have no answer, oldest first.
    pub fn pending(&self) -> Vec<Arc<Approval>> {
        let unanswered = |open: &&Open| {
            open.decision.is_none() && !self.always.contains_key(&open.approval.tool)
        };
        let mut pending: Vec<&Open> = self.open.values().filter(unanswered).collect();
        pending.sort_by_key(|open| open.number);
        pending.into_iter().map(|open| open.approval.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mode_rules_on_each_effect() {
        use Ruling::*;
        // Under read-only, ask, ask in a worktree, and auto.
        let cases = [
            (Effect::Reads, [Allow, Allow, Allow, Allow]),
            (Effect::Spawns, [Allow, Allow, Allow, Allow]),
            (Effect::Fetches, [Refuse, Ask, Ask, Allow]),
            (Effect::Edits, [Refuse, Ask, Allow, Allow]),
            (Effect::Acts, [Refuse, Ask, Ask, Allow]),
        ];
        for (effect, expected) in cases {
            let modes = [("read-only", true), ("ask", false), ("ask", true), ("auto", false)];
            let rule = |(mode, worktree): (&str, _)| {
                Permissions::from_str(mode).unwrap().rule(effect, worktree)
            };
            assert_eq!(modes.map(rule), expected, "{effect:?}");
        }
    }
}
