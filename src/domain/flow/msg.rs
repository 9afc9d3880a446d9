//! What the pipeline machine hears and what it asks for.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::domain::agent::{Ending, Outcome, Pause};
use crate::domain::ids::Item;
use crate::domain::is_default;
use crate::domain::mail::Letter;
use crate::domain::money::Usd;
use crate::domain::permissions::{Decision, Permissions};

/// What may differ from one sitting of a run to the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
    /// Items that failed in earlier sittings are not tried again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_failures: bool,
    /// An `ask` that has its answer waits for another message.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stays_open: bool,
    /// A message was left while no process had the run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_mail: bool,
    /// The run has been stored for a later start, and has had no sitting.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_queued: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub notify: Option<String>,
    /// Where its workers are.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nats: Option<NatsUrl>,
}

/// One or more servers, with commas between. It is shown and stored without any credentials.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct NatsUrl(pub String);

impl fmt::Display for NatsUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A password may hold a comma, so nothing before the last `@` of a server is taken for one.
        let mut parts = self.0.split("://");
        let scheme = if self.0.contains("://") { parts.next() } else { None };
        let hosts = parts.map(|part| part.rsplit('@').next().unwrap_or(part));
        f.write_str(&scheme.into_iter().chain(hosts).collect::<Vec<_>>().join("://"))
    }
}

impl Serialize for NatsUrl {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A step in one pass through its group. Scope 0 is the pipeline's own; the others are numbered anew
/// in each sitting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct At {
    pub scope: u64,
    pub step: usize,
}

impl At {
    pub fn of(item: &Item) -> Self {
        Self { scope: item.scope, step: item.step }
    }
}

/// How an outcome came by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// From its agent, or if it is reused, from a search.
    #[default]
    Here,
    /// It is reused, but was looked up only once its item had been started.
    Spawned,
    /// It is on record already, and is told again because its step has been opened anew.
    EarlierSitting,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Msg {
    /// A sitting begins: the run's first, or a resume.
    Began(Options),
    /// `done` items succeeded in earlier sittings. Of those that failed, `failed` stay so, the
    /// first with this `error`, and the rest are to be tried again.
    Opened {
        step: usize,
        #[serde(default, skip_serializing_if = "is_default")]
        scope: u64,
        total: u64,
        done: u64,
        #[serde(default, skip_serializing_if = "is_default")]
        failed: u64,
        #[serde(default, skip_serializing_if = "is_default")]
        error: Option<String>,
    },
    /// Its `when` is false.
    Skipped(At),
    /// An item of a group begins a round, as this scope.
    Entered {
        item: Item,
        scope: u64,
        round: u32,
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
        #[serde(default, skip_serializing_if = "is_default")]
        origin: Origin,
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
        #[serde(default, skip_serializing_if = "is_default")]
        scope: u64,
        ok: u64,
        failed: u64,
        #[serde(default, skip_serializing_if = "is_default")]
        error: Option<String>,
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
    /// A person has something to tell its agents.
    Sent(Letter),
    /// If a message has been `found`, the outcome of an `ask` stands no longer, and it goes on.
    LookedForMail {
        found: bool,
    },
    Cancelled,
}

impl Msg {
    /// The news of an agent's ending.
    pub fn ended(item: Item, ending: Ending) -> Self {
        match ending {
            Ending::Finished(outcome) => {
                Self::Finished { item, outcome, reused: false, origin: Origin::Here }
            }
            Ending::Reused(outcome) => {
                Self::Finished { item, outcome, reused: true, origin: Origin::Spawned }
            }
            Ending::Stalled { outcome, again } => Self::Stalled { item, outcome, again },
            Ending::Stopped(pause) => Self::Stopped { item, pause },
        }
    }

    pub fn item(&self) -> Option<&Item> {
        match self {
            Self::Finished { item, .. }
            | Self::Entered { item, .. }
            | Self::Stalled { item, .. }
            | Self::Stopped { item, .. } => Some(item),
            _ => None,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Cmd {
    Open(At),
    /// Look for earlier answers to some rows, starting at `from`.
    Search {
        step: usize,
        from: u64,
    },
    /// Start the next `count` items that have no outcome.
    Spawn {
        at: At,
        count: u64,
    },
    /// Hold on to the outcome of an item in a group, for the steps after it.
    Keep {
        item: Item,
        outcome: Outcome,
    },
    /// Make the step's result known, and save it.
    Close {
        at: At,
        ok: u64,
        failed: u64,
        error: Option<String>,
    },
    /// Every step of the scope has ended.
    Leave {
        scope: u64,
        failure: Option<String>,
    },
    /// Put a message on record, and then deliver it.
    Record(Msg),
    /// Let calls in flight finish, since they are paid for, but send no more.
    StopCalling,
    CancelAgents,
    /// Let this many agents work at once.
    SetSlots(usize),
    /// Give agents the answers that they wait for, and their letters.
    PassOnDecisions,
    /// Find out whether a message came too late for the agent of an `ask`.
    LookForMail,
}
