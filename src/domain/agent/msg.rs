//! What an agent hears, what it asks for, and how it ends.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::domain::conversation::{Message, Reply, ToolCall, ToolResult};
use crate::domain::delegation::{AGENT_TOOL, Brief};
use crate::domain::fault::Fault;
use crate::domain::ids::{ChildName, TurnId};
use crate::domain::money::Usd;
use crate::domain::permissions::Approval;
use crate::domain::report::ItemStatus;
use crate::domain::routing::{Question, Verdict};
use crate::domain::text::{Json, Text};
use crate::domain::tooling::Effect;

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
        /// If it is a child.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        brief: Option<Arc<Brief>>,
        /// For a child, which of its prompts this is, from 1.
        #[serde(default, skip_serializing_if = "is_zero")]
        task: u32,
    },
    /// A child's parent has another prompt for it.
    Continued {
        index: u64,
        prompt: Text,
        metering: Metering,
        /// Which of its prompts this is, from 1.
        task: u32,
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
    /// The run's permissions allow the call.
    Cleared {
        turn: TurnId,
        call_id: String,
    },
    /// They leave it to a person. There is no `approval` if the question has been put before.
    Asked {
        turn: TurnId,
        call_id: String,
        approval: Option<Arc<Approval>>,
    },
    Approved {
        turn: TurnId,
        call_id: String,
        note: Option<String>,
    },
    Denied {
        turn: TurnId,
        result: Arc<ToolResult>,
    },
    /// This one entry is both a child's ending and its parent's news of it.
    ChildEnded(Arc<News>),
    /// The answer was not acceptable, and `feedback` tells the model why.
    Rejected {
        turn: TurnId,
        reason: String,
        feedback: Text,
    },
    Cancelled,
    TimedOut,
}

impl Msg {
    /// Whether it is of the kind that only the supervisor sends.
    pub fn is_from_supervisor(&self) -> bool {
        matches!(self, Self::Approved { .. } | Self::Denied { .. } | Self::ChildEnded(_))
    }
}

/// How a child ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct News {
    pub name: ChildName,
    /// The row that the family works on.
    pub index: u64,
    /// The call that this answers, unless the child was in the background.
    pub call_id: Option<String>,
    /// What the parent is told.
    pub text: Text,
    pub is_error: bool,
    /// Of the child's conversation, if it came to an end by itself.
    pub digest: Option<u64>,
}

impl News {
    pub fn result_for(&self, call_id: &str) -> ToolResult {
        ToolResult {
            call_id: call_id.to_owned(),
            name: AGENT_TOOL.into(),
            text: self.text.clone(),
            is_error: self.is_error,
            interrupted: self.digest.is_none() && !self.is_error,
        }
    }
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
    /// Find out whether the run's permissions allow this call.
    Clear(CallRef, Effect),
    /// Deliver a person's answer, once there is one.
    AwaitApproval(CallRef),
    RunTool {
        call: CallRef,
        /// What its approver wrote.
        note: Option<String>,
    },
    Spawn {
        order: Order,
        /// Whether the child can have a past in the journal.
        may_have_begun: bool,
    },
    StopChild(ChildName),
    /// It only waits now, for children or for a person, so another agent can have its slot. That is
    /// out of date if the supervisor has sent it more messages than it has `heard`.
    Rest {
        heard: u32,
    },
    /// Put a message on record, and then deliver it.
    Record(Msg),
    CancelTurn,
}

/// One call of a reply. Cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub struct CallRef {
    pub turn: TurnId,
    pub reply: Arc<Reply>,
    pub at: usize,
}

impl std::ops::Deref for CallRef {
    type Target = ToolCall;

    fn deref(&self) -> &ToolCall {
        &self.reply.calls[self.at]
    }
}

/// A prompt for a child. Giving the same order twice starts nothing twice.
#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub name: ChildName,
    /// Which of its prompts this is, from 1.
    pub task: u32,
    pub prompt: Text,
    pub brief: Arc<Brief>,
    /// The call that waits for its report, unless it works in the background.
    pub call: Option<CallRef>,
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

fn is_zero(number: &u32) -> bool {
    *number == 0
}
