//! Why a model call gave no reply.

use std::fmt::Display;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::money::{Usage, Usd};

/// Why a call gave no reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    /// What is done about it.
    pub kind: FaultKind,
    /// What the user is told.
    pub message: String,
    /// How long the server asked us to stay away.
    pub retry_after: Option<Duration>,
    /// The model may have done some work, so the call may have cost money.
    pub maybe_billed: bool,
    /// What it is known to have used, as an outside agent does before it fails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) spent: Option<Box<Spent>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spent {
    pub usage: Option<Usage>,
    pub cost: Option<Usd>,
}

/// Those that may pass are tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FaultKind {
    /// A rate limit.
    Throttled,
    /// A server error or a broken stream, which may pass.
    Passing,
    /// No connection could be made, which may pass.
    Unreachable,
    /// The conversation does not fit the model's window.
    Overflow,
    /// This request will never be accepted, though others may.
    Rejected,
    /// This request was turned away, in words that could apply to it alone or to all.
    Denied,
    /// No request will be accepted: a bad key, an unknown model, no credit.
    Fatal,
    /// The budget cannot cover the call.
    OverBudget,
    /// The outside agent no longer has the session that it was to continue.
    SessionLost,
    /// The outside agent has used up its slice of the budget, and can go on with another.
    SliceSpent,
    /// The outside agent was stopped, because its request waits for a person who is not there.
    Deferred,
    /// We called it off, because the run is stopping.
    Withdrawn,
}

impl FaultKind {
    /// Otherwise the call was only broken off, to go on later.
    pub(crate) fn is_a_failure(self) -> bool {
        !matches!(self, Self::Withdrawn | Self::SliceSpent | Self::Deferred)
    }
}

impl Fault {
    /// One that cost nothing.
    pub fn new(kind: FaultKind, message: impl Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
            retry_after: None,
            maybe_billed: false,
            spent: None,
        }
    }

    pub(crate) fn having_spent(self, spent: Spent) -> Self {
        Self { spent: Some(Box::new(spent)), ..self }
    }

    /// The same, but it may have cost money.
    pub fn billed(self) -> Self {
        Self { maybe_billed: true, ..self }
    }
}
