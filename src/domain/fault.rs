//! Why a model call gave no reply.

use std::fmt::Display;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
    /// How long the server asked us to stay away.
    pub retry_after: Option<Duration>,
    /// The model may have done some work, so the call may have cost money.
    pub maybe_billed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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
    /// We called it off, because the run is stopping.
    Withdrawn,
}

impl Fault {
    pub fn new(kind: FaultKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), retry_after: None, maybe_billed: false }
    }

    pub fn billed(self) -> Self {
        Self { maybe_billed: true, ..self }
    }
}
