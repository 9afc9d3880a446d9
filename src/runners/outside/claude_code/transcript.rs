//! What Claude Code has said and done in a turn, passed on to the agent as it happens.

use std::collections::HashSet;

use serde_json::Value;

use super::spending::Carry;
use super::wire::{ANSWER_TOOL, Block, Line, Summary};
use crate::domain::conversation::{ToolCall, ToolResult};
use crate::domain::event::EventKind;
use crate::domain::fault::Spent;
use crate::domain::outside::BackendSession;
use crate::domain::plan::Model;
use crate::domain::text::{Json, Text};
use crate::runners::Deltas;
use crate::runners::outside::{Host, Turn};

pub struct Transcript<'a> {
    host: &'a dyn Host,
    deltas: Deltas<'a>,
    /// The session as the host knows it.
    session: Option<BackendSession>,
    carry: Carry,
    has_begun: bool,
    running: Vec<ToolCall>,
    asked_about: HashSet<String>,
    /// The calls that failed because its requests could not reach us.
    pub unheard: HashSet<String>,
    /// The text of the replies just before the newest, if the output limit cut them short.
    pub cut_off: String,
    /// The text of the newest reply.
    pub text: String,
    /// What the model last gave as an answer of the wanted shape.
    pub answer: Option<Value>,
    /// Its name for what went wrong with a model call.
    pub error: Option<String>,
}

impl<'a> Transcript<'a> {
    pub fn new(turn: &'a Turn, deltas: Deltas<'a>) -> Self {
        Self {
            host: &*turn.host,
            deltas,
            session: turn.briefing.session.clone(),
            carry: Carry::of(&turn.briefing),
            has_begun: false,
            running: Vec::new(),
            asked_about: HashSet::new(),
            unheard: HashSet::new(),
            cut_off: String::new(),
            text: String::new(),
            answer: None,
            error: None,
        }
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    pub fn a_tool_runs(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn was_asked_about(&mut self, call_id: &str) {
        self.asked_about.insert(call_id.to_owned());
    }

    pub fn note(&mut self, line: Line) {
        self.has_begun = true;
        match line {
            Line::StreamEvent { event, parent_tool_use_id: None } => self.note_event(&event),
            Line::Assistant { error: Some(error), .. } => self.error = Some(error),
            Line::Assistant { message, session_id, .. } => {
                // It gives the id at once, but has saved nothing under it until the model replies.
                self.announce(session_id);
                message.content.into_iter().for_each(|block| self.note_block(block));
            }
            Line::User { message } => {
                message.content.into_iter().for_each(|block| self.note_block(block));
            }
            _ => {}
        }
    }

    /// Gives what this turn spent, and leaves the totals with the host for the next.
    pub fn settle(&mut self, summary: &Summary, model: &Model) -> Spent {
        let spent = self.carry.settle(summary, model);
        if let Some(session) = &self.session {
            self.announce(session.id.clone());
        }
        spent
    }

    pub fn abandon_running_tools(&mut self) {
        for call in self.running.drain(..) {
            let why = "Claude Code's turn ended before this call did.";
            self.host.tool_finished(ToolResult::interrupted(&call, why));
        }
    }

    fn announce(&mut self, id: String) {
        let session = BackendSession { id, carry: Some(Json::of(&self.carry)) };
        if self.session.as_ref() != Some(&session) {
            self.session = Some(session.clone());
            self.host.session_is(session);
        }
    }

    fn note_event(&mut self, event: &Value) {
        let delta = &event["delta"];
        if event["type"] == "message_start" {
            self.text.clear();
            self.carry.note_call(&event["message"]["usage"]);
        } else if delta["stop_reason"] == "max_tokens" {
            self.cut_off += &std::mem::take(&mut self.text);
        } else if let Some(text) = delta["text"].as_str() {
            self.text += text;
            self.show(EventKind::Text { delta: text.into() });
        } else if let Some(thinking) = delta["thinking"].as_str() {
            self.show(EventKind::Reasoning { delta: thinking.into() });
        }
    }

    fn show(&self, delta: EventKind) {
        if let Some(show) = self.deltas {
            show(delta);
        }
    }

    fn note_block(&mut self, block: Block) {
        match block {
            Block::ToolUse { name, input, .. } if name == ANSWER_TOOL => self.answer = Some(input),
            Block::ToolUse { id, name, input } => {
                let arguments = Json::of(&input);
                let call = ToolCall { id, name, arguments, malformed: None, echo: None };
                self.running.push(call.clone());
                self.host.tool_started(call);
            }
            Block::ToolResult { tool_use_id, content, is_error } => {
                self.finish_tool(tool_use_id, &text_of(&content), is_error);
            }
            Block::Other => {}
        }
    }

    fn finish_tool(&mut self, call_id: String, text: &str, is_error: bool) {
        let Some(at) = self.running.iter().position(|call| call.id == call_id) else { return };
        // A file or a command may say the same, but not before the call has been allowed.
        if is_error && text.contains("Stream closed") && !self.asked_about.contains(&call_id) {
            self.unheard.insert(call_id.clone());
        }
        self.cut_off.clear();
        let (name, text) = (self.running.remove(at).name, Text::new(text));
        self.host.tool_finished(ToolResult { call_id, name, text, is_error, interrupted: false });
    }
}

/// A tool's result is a string, or a list of blocks of which only some are text.
fn text_of(content: &Value) -> String {
    let Some(blocks) = content.as_array() else {
        return content.as_str().unwrap_or_default().to_owned();
    };
    let texts = blocks.iter().map(|block| block["text"].as_str().unwrap_or("(not text)"));
    texts.collect::<Vec<_>>().join("\n")
}
