//! What an agent hears, what it asks for, and how it ends.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::domain::conversation::{Message, Reply, ToolResult};
use crate::domain::fault::Fault;
use crate::domain::ids::TurnId;
use crate::domain::money::Usd;
use crate::domain::report::ItemStatus;
use crate::domain::routing::{Question, Verdict};
use crate::domain::text::{Json, Text};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Msg {
    Started {
        index: u64,
        prompt: Text,
        /// Only if it differs from the step's.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        system: Option<Text>,
        metering: Metering,
    },
    /// Go on from wherever an earlier sitting left off, with fresh allowances.
    Resumed {
        index: u64,
        metering: Metering,
    },
    Routed(Verdict),
    /// This much money is set aside for the call, which is about to be sent.
    Reserved {
        turn: TurnId,
        held: Usd,
    },
    Replied {
        call: CallRecord,
        reply: Arc<Reply>,
    },
    CallFailed {
        call: CallRecord,
        fault: Fault,
        /// The endpoint answered other calls meanwhile, so it is not down.
        others_succeeded: bool,
    },
    ToolFinished {
        turn: TurnId,
        result: Arc<ToolResult>,
    },
    /// The answer was not acceptable, and `feedback` tells the model why.
    Rejected {
        turn: TurnId,
        reason: String,
        feedback: Text,
    },
    Cancelled,
    TimedOut,
}

/// What happens about money before each call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metering {
    /// Nothing: the models are free, or their price is not known.
    Off,
    /// Its likely worst case goes on record, so that a call whose cost is never learned shows.
    Counted,
    /// As `Counted`, under a budget. The call then needs an output limit, and may have to wait.
    Capped,
}

/// Which call a reply or a fault belongs to, with enough to account for it alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallRecord {
    pub turn: TurnId,
    pub step: usize,
    pub model: Arc<str>,
    #[serde(default, skip_serializing_if = "Usd::is_zero")]
    pub held: Usd,
    /// By how much it cost more than its worst case should have allowed.
    #[serde(default, skip_serializing_if = "Usd::is_zero")]
    pub overshoot: Usd,
    /// It asked for a summary of the conversation, not for the answer.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub summary: bool,
}

#[derive(Debug, PartialEq)]
pub enum Cmd {
    Route(Question),
    Call(Call),
    /// The reservation is on record, so the call may be sent.
    Proceed,
    /// Run the calls of this reply.
    RunTools {
        turn: TurnId,
        reply: Arc<Reply>,
        skip: Vec<usize>,
    },
    /// Put a message on record, and then deliver it.
    Record(Msg),
    CancelTurn,
}

#[derive(Debug, PartialEq)]
pub struct Call {
    pub turn: TurnId,
    pub rung: usize,
    pub system: Option<Text>,
    pub messages: Arc<Vec<Message>>,
    pub max_output_tokens: Option<u32>,
    /// A summary gets no tools and no shape.
    pub summary: bool,
    /// `None` on a first attempt; on a retry, how long to wait first.
    pub backoff: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Finished(Outcome),
    /// Its calls kept failing and no other got through: either this item or the server is at fault.
    Stalled {
        outcome: Outcome,
        again: bool,
    },
    /// It can go on later. With a reason, the whole run should pause.
    Stopped(Option<Pause>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub answer: Answer,
    pub model: Arc<str>,
    /// Of the whole conversation and the answer.
    pub digest: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Output(Json),
    Error(String),
}

impl Outcome {
    pub fn status(&self) -> ItemStatus {
        self.output().map_or(ItemStatus::Failed, |_| ItemStatus::Ok)
    }

    pub fn output(&self) -> Option<&Json> {
        match &self.answer {
            Answer::Output(output) => Some(output),
            Answer::Error(_) => None,
        }
    }

    pub fn error(&self) -> Option<&str> {
        match &self.answer {
            Answer::Output(_) => None,
            Answer::Error(error) => Some(error),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub lacks: Lack,
    pub message: String,
}

/// What a paused run needs before it can go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Lack {
    /// A larger budget.
    Money,
    /// A model that answers.
    Model,
}
