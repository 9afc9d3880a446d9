//! What the pipeline machine hears and what it asks for.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::domain::agent::{Ending, Outcome, Pause};
use crate::domain::ids::Item;
use crate::domain::money::Usd;
use crate::domain::permissions::{Decision, Permissions};

/// What may differ from one sitting of a run to the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Options {
    pub budget: Option<Usd>,
    pub concurrency: usize,
    /// Reuse nothing from other runs.
    pub fresh: bool,
    /// Where the rows are written when the sitting ends.
    pub save: Option<PathBuf>,
    #[serde(default)]
    pub permissions: Permissions,
    /// Someone is there to answer approvals, so the sitting waits for them instead of ending.
    #[serde(default)]
    pub attended: bool,
    /// A rung that is down is passed over, instead of pausing the run.
    #[serde(default)]
    pub failover: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Msg {
    /// A sitting begins: the run's first, or a resume.
    Began(Options),
    /// `done` items succeeded in earlier sittings. Those that failed are to be tried again.
    Opened {
        step: usize,
        total: u64,
        done: u64,
    },
    /// Rows before `next` have been looked up among earlier runs' answers; `None` means all have.
    Searched {
        step: usize,
        next: Option<u64>,
    },
    Finished {
        item: Item,
        outcome: Outcome,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        reused: bool,
        /// Though reused, it had an agent, to make its checks again.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        rechecked: bool,
    },
    Stalled {
        item: Item,
        outcome: Outcome,
        again: bool,
    },
    Stopped {
        item: Item,
        pause: Option<Pause>,
    },
    Closed {
        step: usize,
        ok: u64,
        failed: u64,
    },
    ConcurrencyChanged(usize),
    /// A child lacks something that the whole run needs.
    Halted(Pause),
    /// This many items can do nothing by themselves, as the supervisor saw it once it had passed on
    /// this many of the sitting's `decisions`.
    Held {
        items: u64,
        decisions: u64,
    },
    /// A person has answered these approvals.
    Decided {
        ids: Vec<String>,
        decision: Decision,
    },
    Cancelled,
}

impl Msg {
    /// The news of an agent's ending.
    pub fn ended(item: Item, ending: Ending) -> Self {
        match ending {
            Ending::Finished(outcome) => {
                Self::Finished { item, outcome, reused: false, rechecked: false }
            }
            Ending::Reused(outcome) => {
                Self::Finished { item, outcome, reused: true, rechecked: true }
            }
            Ending::Stalled { outcome, again } => Self::Stalled { item, outcome, again },
            Ending::Stopped(pause) => Self::Stopped { item, pause },
        }
    }

    pub fn item(&self) -> Option<&Item> {
        match self {
            Self::Finished { item, .. }
            | Self::Stalled { item, .. }
            | Self::Stopped { item, .. } => Some(item),
            _ => None,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Cmd {
    Open {
        step: usize,
    },
    /// Look for earlier answers to some rows, starting at `from`.
    Search {
        step: usize,
        from: u64,
    },
    /// Start the next `count` items that have no outcome.
    Spawn {
        step: usize,
        count: u64,
    },
    /// Put a message on record, and then deliver it.
    Record(Msg),
    /// Let calls in flight finish, since they are paid for, but send no more.
    StopCalling,
    CancelAgents,
    /// Let this many agents work at once.
    SetSlots(usize),
    /// Give agents the answers that they wait for.
    PassOnDecisions,
}
