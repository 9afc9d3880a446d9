//! The tools that the machine answers itself. They do for a model what tags do for an outside agent.

use std::sync::{Arc, LazyLock};

use serde::Deserialize;

use super::Agent;
use crate::domain::conversation::ToolCall;
use crate::domain::plan::Api;
use crate::domain::tags::Tag;
use crate::domain::tooling::ToolSpec;

pub const ESCALATE_TOOL: &str = "escalate";

/// `escalate`, and then those of a session's memory.
pub static OWN_TOOLS: LazyLock<[Arc<ToolSpec>; 4]> = LazyLock::new(|| {
    [
        ToolSpec::new(
            ESCALATE_TOOL,
            "Hand the task to a stronger model. Only if it is beyond you.",
            r#"{"type":"object","properties":{"reason":{"type":"string"}},"required":["reason"]}"#,
        ),
        ToolSpec::new(
            "current_need",
            "Note the user's goal, in one sentence, when it changes.",
            r#"{"type":"object","properties":{"need":{"type":"string"}},"required":["need"]}"#,
        ),
        ToolSpec::new(
            "record_memory",
            "Remember one fact for later turns.",
            r#"{"type":"object","properties":{"content":{"type":"string"},"global":{"type":"boolean","description":"For other sessions too"}},"required":["content"]}"#,
        ),
        ToolSpec::new(
            "get_memory",
            "Look up remembered facts.",
            r#"{"type":"object","properties":{"query":{"type":"string","description":"Words that they hold. Default: all facts"}}}"#,
        ),
    ]
    .map(Arc::new)
});

#[derive(Deserialize)]
struct Arguments {
    #[serde(alias = "reason", alias = "need", alias = "content", alias = "query")]
    text: Option<String>,
    global: Option<bool>,
}

impl Agent {
    /// Those that the model which has the turn is offered.
    pub(super) fn own_tools(&self) -> &'static [Arc<ToolSpec>] {
        // A model small enough to run in process calls whatever it is shown.
        if !(self.can_escalate() || self.has_memory()) || self.model().api == Api::Local {
            return &[];
        }
        &OWN_TOOLS[usize::from(!self.can_escalate())..if self.has_memory() { 4 } else { 1 }]
    }

    /// `None` if it is not one of them.
    pub(super) fn answer_own_tool(&mut self, call: &ToolCall) -> Option<Result<String, String>> {
        self.own_tools().iter().find(|tool| tool.name == call.name)?;
        let Ok(Arguments { text, global }) = call.arguments.read() else {
            return Some(Err("Bad arguments: see the tool's schema.".into()));
        };
        let text = text.filter(|text| !text.trim().is_empty());
        let tag = match (call.name.as_str(), text) {
            ("get_memory", query) => {
                return Some(Ok(self.remembered_about(&query.unwrap_or_default())));
            }
            (ESCALATE_TOOL, reason) => Tag::Escalate(reason.unwrap_or("It gave none.".into())),
            (_, None) => return Some(Err("Bad arguments: its text is missing.".into())),
            ("current_need", Some(need)) => Tag::Need(need),
            (_, Some(fact)) => Tag::Percept(fact),
        };
        Some(self.heed(&tag, global == Some(true)))
    }
}
