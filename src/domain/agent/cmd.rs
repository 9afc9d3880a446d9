//! What an agent asks for.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Msg, Purpose};
use crate::domain::conversation::{Message, Reply, ToolCall};
use crate::domain::delegation::Brief;
use crate::domain::ids::{AgentId, ChildName, TurnId};
use crate::domain::outside::{Answered, Briefing, Permit};
use crate::domain::permissions::{Approval, CallKey};
use crate::domain::routing::Question;
use crate::domain::text::{Json, Text};
use crate::domain::tooling::{Effect, ToolSpec};

#[derive(Debug, PartialEq)]
pub enum Cmd {
    Route(Question),
    Call(Call),
    /// The reservation is on record, so the call may be sent.
    Proceed,
    /// Find out whether the run's permissions allow this call.
    Clear(CallRef, Effect),
    /// Deliver a person's answer, once there is one.
    AwaitApproval(Asking),
    /// Find out whether an outside agent's request of an earlier turn still waits for a person.
    Reconsider(Asking),
    /// Give an outside agent the answer that it waits for.
    Permit {
        call_id: String,
        permit: Permit,
    },
    Check {
        turn: TurnId,
        at: usize,
        command: String,
        output: Json,
    },
    /// Land the work, making these checks again if other work has come in.
    Merge {
        turn: TurnId,
        at: usize,
        commands: Vec<String>,
        output: Json,
    },
    /// Put a pipeline's question to a person.
    Ask(Asking, String),
    RunCommand {
        turn: TurnId,
        script: Text,
        stdin: Option<Text>,
    },
    RunTool {
        call: CallRef,
        /// What its approver wrote.
        note: Option<String>,
        /// A hash of what its approver was shown.
        shown: Option<u64>,
    },
    Spawn {
        order: Order,
        /// Whether the child can have a past in the journal.
        may_have_begun: bool,
    },
    StopChild(ChildName),
    /// The child has been sent to the background, so its report answers no call.
    StopAwaiting(ChildName),
    /// It only waits now, for children or for a person, so another agent can have its slot. That is
    /// out of date if the supervisor has sent it more messages than it has `heard`.
    Rest {
        heard: u32,
    },
    /// Put a message on record, and then deliver it.
    Record(Msg),
    CancelTurn,
    /// As `CancelTurn`, and tools in flight are stopped too.
    Interrupt,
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

/// A call that may need a person's answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Asking {
    pub turn: TurnId,
    pub call_id: String,
    pub tool: String,
}

impl Asking {
    pub fn of(call: &CallRef) -> Self {
        Self { turn: call.turn, call_id: call.id.clone(), tool: call.name.clone() }
    }

    pub fn key(&self, agent: &AgentId) -> CallKey {
        CallKey::new(agent, self.turn, &self.call_id)
    }

    pub fn approval(&self, agent: &AgentId, prompt: String) -> Approval {
        let Self { call_id, tool, .. } = self.clone();
        Approval {
            id: self.key(agent).approval_id(),
            agent: agent.to_string(),
            call_id,
            tool,
            prompt,
        }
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
    pub model: Arc<str>,
    pub system: Option<Text>,
    pub messages: Arc<Vec<Message>>,
    pub max_output_tokens: Option<u32>,
    /// A summary gets no tools and no shape.
    pub summary: bool,
    /// Nor does the classifier or a judge.
    pub aside: Option<Purpose>,
    /// At temperature 0, and not streamed.
    pub is_exact: bool,
    /// Offered besides the agent's toolbox.
    pub own_tools: &'static [Arc<ToolSpec>],
    /// Set if tags are to be taken out of the reply.
    pub nonce: Option<String>,
    /// For an outside agent, with its requests that are answered already.
    pub briefing: Option<Box<(Briefing, Answered)>>,
    /// `None` on a first attempt; on a retry, how long to wait first.
    pub backoff: Option<Duration>,
}
