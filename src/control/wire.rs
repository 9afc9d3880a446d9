//! What is said over a run's socket. Both ends may be of different releases, so only add to it.

use serde::{Deserialize, Serialize};

use crate::domain::event::{EventKind, RunEvent};
use crate::domain::ids::Seq;
use crate::domain::mail::Letter;
use crate::domain::permissions::Decision;

const ACTIVITIES: [&str; 5] =
    ["thinking", "replying", "tool_started", "tool_finished", "tool_failed"];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Decide {
        ids: Vec<String>,
        decision: Decision,
    },
    Send(Letter),
    Cancel {
        now: bool,
    },
    /// Answered with [`News`] for as long as both ends stay.
    Watch {
        only_stored: bool,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// It is on disk. For a decision, these are the approvals that it answered.
    Done(Vec<String>),
    /// Too many messages wait already.
    Full,
    /// The run is ending, and cannot say that it did anything.
    Ending,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum News {
    Committed(Seq),
    /// Its place is `after` that stored event.
    Delta {
        after: Seq,
        agent: Option<String>,
        delta: Delta,
    },
}

/// The events that are not stored.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delta {
    Text(String),
    Reasoning(String),
    Progress { activity: String, tool: Option<String>, tokens: u64 },
}

impl News {
    pub fn delta(after: Seq, event: &RunEvent) -> Option<Self> {
        Some(Self::Delta {
            after,
            agent: event.agent.clone(),
            delta: Delta::of(event.kind.clone())?,
        })
    }
}

impl Delta {
    pub fn of(event: EventKind) -> Option<Self> {
        Some(match event {
            EventKind::Text { delta } => Self::Text(delta),
            EventKind::Reasoning { delta } => Self::Reasoning(delta),
            EventKind::AgentProgress { activity, tool, tokens } => {
                Self::Progress { activity: activity.into(), tool, tokens }
            }
            _ => return None,
        })
    }
}

impl From<Delta> for EventKind {
    fn from(delta: Delta) -> Self {
        match delta {
            Delta::Text(delta) => Self::Text { delta },
            Delta::Reasoning(delta) => Self::Reasoning { delta },
            Delta::Progress { activity, tool, tokens } => {
                let known = ACTIVITIES.into_iter().find(|known| *known == activity);
                Self::AgentProgress { activity: known.unwrap_or(ACTIVITIES[0]), tool, tokens }
            }
        }
    }
}
