//! What a journal holds.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ids::{AgentId, Seq};
use super::plan::Plan;
use super::report::Verdict;
use super::tally::Tally;
use super::text::Json;
use super::{agent, flow};
use crate::engine::Timestamp;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// The first of the [`Fact::width`] numbers that it takes.
    pub seq: Seq,
    /// The time that the machine saw.
    pub at: Timestamp,
    /// The agent that it happened to, or that it is about.
    pub agent: Option<AgentId>,
    pub fact: Fact,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    Planned(Arc<Plan>),
    Flow(flow::Msg),
    Agent(agent::Msg),
    /// Some items of a step that is listed as it opens, each with its hash. The first of a listing
    /// replace those of any earlier one.
    Rows {
        step: usize,
        from: u64,
        rows: Vec<(String, Json)>,
    },
    /// That listing is whole.
    Listed {
        step: usize,
        digest: u64,
    },
    /// What came before is another run's history, and these are the new run's own options.
    Forked(flow::Options),
    /// A sitting ended in good order.
    Ended(Arc<Ending>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub verdict: Verdict,
    /// The totals so far, so that nobody needs to fold a finished run to know them.
    pub tally: Tally,
    pub fingerprint: String,
}

impl Fact {
    /// How many sequence numbers it takes: enough to give each of its events its own. Stored
    /// journals depend on this, so a new event needs a new kind of fact, or a new field.
    pub fn width(&self) -> Seq {
        match self {
            Self::Agent(agent::Msg::Started(it)) => {
                2 + Seq::from(it.verdict.is_some()) + it.letters.len() as Seq
            }
            Self::Agent(agent::Msg::Resumed { letters, .. }) => 1 + letters.len() as Seq,
            Self::Agent(agent::Msg::Continued { letters, .. }) => 2 + letters.len() as Seq,
            Self::Agent(agent::Msg::ChildEnded(_)) => 2,
            Self::Agent(agent::Msg::Routed(verdict)) => {
                1 + Seq::from(verdict.rule.is_self_escalation())
            }
            Self::Agent(agent::Msg::CallFailed { fault, .. }) => {
                1 + Seq::from(fault.spent.is_some())
            }
            Self::Agent(agent::Msg::Replied { reply, .. }) => 2 + reply.calls.len() as Seq,
            _ => 1,
        }
    }
}

impl Entry {
    pub fn last_seq(&self) -> Seq {
        self.seq + self.fact.width() - 1
    }
}
