//! One agent: call the model, run its tools, check its answer, until it has one or gives up.
//!
//! The history always ends where the next call can begin, or in a reply whose tools are still
//! running. That is what lets [`Msg::Resumed`] pick up from any point.

mod history;
mod job;
mod msg;
mod retry;

use std::sync::Arc;
use std::time::Duration;

use history::History;
pub use job::Job;
pub use msg::{Answer, Call, CallRecord, Cmd, Ending, Lack, Metering, Msg, Outcome, Pause};

use super::conversation::{Message, Reply, Stop, ToolResult};
use super::ids::TurnId;
use super::plan::{Api, Model};
use super::routing::Question;
use super::text::{Text, abridge};
use crate::engine::{Interruption, Machine, Phase, Timestamp};

/// Output limits for calls that need one where the user set none. A budget starts low, so that
/// reservations do not starve it; a reply that is cut off is asked for again with the next.
const OUTPUT_LIMITS: [u32; 3] = [4096, 16_384, 64_000];

#[derive(Clone, Debug, PartialEq)]
pub struct Agent {
    job: Arc<Job>,
    state: State,
    index: u64,
    system: Option<Text>,
    history: History,
    metering: Metering,
    cancelled: bool,
    /// It has ended as [`Ending::Stalled`] before.
    has_stalled: bool,
    turn: TurnId,
    rung: usize,
    /// Replies since it started or resumed, against `max_turns`.
    replies: u32,
    /// Answers rejected on this rung, against `attempts`.
    rejections: u32,
    /// Failures of the current call, against `retry.max_attempts`.
    failed_calls: u32,
    /// How often a default output limit has cut a reply off.
    cut_offs: usize,
    /// Set while the call is for a summary: how many bytes of transcript it holds.
    summary_room: Option<usize>,
    reported_window: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
enum State {
    New,
    Routing(Question),
    Reserving,
    Calling,
    Tools {
        reply: Arc<Reply>,
        results: Vec<Option<Arc<ToolResult>>>,
    },
    /// The answer failed its check, and the reason is on its way to the journal.
    Rejecting {
        reason: String,
    },
    Ended(Ending),
}

impl Machine for Agent {
    type Msg = Msg;
    type Cmd = Cmd;

    fn update(&mut self, _: Timestamp, msg: Msg) -> Vec<Cmd> {
        if !self.expects(&msg) {
            return Vec::new();
        }
        match msg {
            Msg::Started { index, prompt, system, metering } => {
                self.history = History::new(prompt);
                self.system = system.or_else(|| self.job.system.clone());
                (self.index, self.metering) = (index, metering);
                match self.job.step.ladder.len() {
                    1 => self.call(None),
                    _ => self.route(Question { failed: None }),
                }
            }
            Msg::Resumed { metering, .. } => self.resume(metering),
            Msg::Routed(verdict) => {
                self.history.hand_over();
                (self.rung, self.rejections, self.cut_offs) = (verdict.rung, 0, 0);
                self.reported_window = None;
                self.call(None)
            }
            Msg::Reserved { .. } => {
                self.state = State::Calling;
                if self.cancelled { Vec::new() } else { vec![Cmd::Proceed] }
            }
            Msg::Replied { reply, .. } => self.on_reply(reply),
            Msg::CallFailed { fault, others_succeeded, .. } => {
                self.on_fault(fault, others_succeeded)
            }
            Msg::ToolFinished { result, .. } => self.on_tool_result(result),
            Msg::Rejected { reason, feedback, .. } => self.on_rejection(reason, feedback),
            Msg::Cancelled => {
                self.cancelled = true;
                // A swarm's calls in flight are paid for, and a resume would pay for them again.
                let worth_waiting = self.job.is_batch && self.model().api != Api::Local;
                if worth_waiting && self.state == State::Calling {
                    Vec::new()
                } else {
                    vec![Cmd::CancelTurn]
                }
            }
            Msg::TimedOut => {
                let limit = humantime::format_duration(self.job.step.timeout.unwrap_or_default());
                self.close_open_calls();
                self.fail(format!("timed out after {limit}"));
                vec![Cmd::CancelTurn]
            }
        }
    }

    fn phase(&self) -> Phase {
        match self.state {
            State::New | State::Ended(_) => Phase::Settled,
            State::Reserving if self.metering == Metering::Capped && self.failed_calls == 0 => {
                Phase::Waiting
            }
            _ => Phase::Busy,
        }
    }

    fn interruption(cause: Interruption) -> Msg {
        match cause {
            Interruption::Cancelled => Msg::Cancelled,
            Interruption::TimedOut => Msg::TimedOut,
        }
    }
}

impl Agent {
    pub fn new(job: Arc<Job>) -> Self {
        Self {
            job,
            state: State::New,
            index: 0,
            system: None,
            history: History::new(Text::new("")),
            metering: Metering::Off,
            has_stalled: false,
            cancelled: false,
            turn: TurnId::default(),
            rung: 0,
            replies: 0,
            rejections: 0,
            failed_calls: 0,
            cut_offs: 0,
            summary_room: None,
            reported_window: None,
        }
    }

    pub fn ending(&self) -> Option<&Ending> {
        match &self.state {
            State::Ended(ending) => Some(ending),
            _ => None,
        }
    }

    /// The stale filter: a message that this refuses changes nothing.
    pub fn expects(&self, msg: &Msg) -> bool {
        match (msg, &self.state) {
            (Msg::Started { .. }, state) => *state == State::New,
            (_, State::New) => false,
            (Msg::Resumed { .. }, _) => true,
            (Msg::Cancelled | Msg::TimedOut, _) => self.ending().is_none(),
            (Msg::Routed(verdict), State::Routing(_)) => verdict.rung < self.job.step.ladder.len(),
            (Msg::Reserved { turn, .. }, State::Reserving)
            | (Msg::Rejected { turn, .. }, State::Rejecting { .. }) => *turn == self.turn,
            (Msg::Replied { call, .. }, State::Calling)
            | (Msg::CallFailed { call, .. }, State::Calling | State::Reserving) => {
                call.turn == self.turn && call.summary == self.summary_room.is_some()
            }
            (Msg::ToolFinished { turn, result }, State::Tools { reply, results }) => {
                *turn == self.turn && open_slot(reply, results, &result.call_id).is_some()
            }
            _ => false,
        }
    }

    /// How it ends if it cannot go on, for the reason in `error`.
    pub fn failure(&self, error: String) -> Outcome {
        self.outcome(Answer::Error(error))
    }

    fn model(&self) -> &Model {
        &self.job.step.ladder[self.rung]
    }

    fn window(&self) -> Option<u64> {
        self.reported_window.or(self.model().context_window)
    }

    fn resume(&mut self, metering: Metering) -> Vec<Cmd> {
        (self.metering, self.cancelled, self.failed_calls) = (metering, false, 0);
        match &self.state {
            State::Routing(question) => vec![Cmd::Route(*question)],
            State::Tools { reply, results } => {
                let skip = (0..results.len()).filter(|&slot| results[slot].is_some()).collect();
                vec![Cmd::RunTools { turn: self.turn, reply: reply.clone(), skip }]
            }
            State::Rejecting { reason } => self.reject(reason.clone()),
            State::Ended(Ending::Finished(outcome)) if outcome.output().is_some() => Vec::new(),
            State::Ended(Ending::Finished(_)) => {
                (self.replies, self.rejections) = (0, 0);
                self.call(None)
            }
            State::New | State::Reserving | State::Calling | State::Ended(_) => self.call(None),
        }
    }

    fn route(&mut self, question: Question) -> Vec<Cmd> {
        self.state = State::Routing(question);
        vec![Cmd::Route(question)]
    }

    /// Starts the next call, for a summary first if the history has grown too long.
    fn call(&mut self, backoff: Option<Duration>) -> Vec<Cmd> {
        let max_turns = self.job.step.max_turns;
        if self.replies >= max_turns {
            return self.fail(format!("no answer within {max_turns} model calls (--max-turns)"));
        }
        if self.cancelled {
            return self.end(Ending::Stopped(None));
        }
        let crowded = self.window().is_some_and(|window| self.history.crowds(window));
        if crowded && self.summary_room.is_none() && self.history.can_be_summarised() {
            self.summary_room = Some(self.history.transcript_room(self.window()));
        }
        let (system, messages) = match self.summary_room {
            Some(room) => (None, Arc::new(vec![Message::User(self.history.summary_request(room))])),
            None => (self.system.clone(), self.history.messages().clone()),
        };
        self.turn.0 += 1;
        self.state = if self.metering == Metering::Off { State::Calling } else { State::Reserving };
        vec![Cmd::Call(Call {
            turn: self.turn,
            rung: self.rung,
            system,
            messages,
            max_output_tokens: self.model().max_output_tokens.or(self.default_output_limit(0)),
            summary: self.summary_room.is_some(),
            backoff,
        })]
    }

    /// The limit that applies where the user set none, after `more` further cut-offs.
    fn default_output_limit(&self, more: usize) -> Option<u32> {
        let first = match self.model().api {
            _ if self.model().max_output_tokens.is_some() => return None,
            Api::Local => return None,
            _ if self.metering == Metering::Capped => 0,
            // This API takes no call without a limit.
            Api::Anthropic => 1,
            Api::Openai | Api::Ollama => return None,
        };
        let current = (first + self.cut_offs).min(OUTPUT_LIMITS.len() - 1);
        OUTPUT_LIMITS.get(current + more).copied()
    }

    fn on_reply(&mut self, reply: Arc<Reply>) -> Vec<Cmd> {
        self.failed_calls = 0;
        self.reported_window = reply.window.or(self.reported_window);
        if let Some(room) = self.summary_room.take() {
            if reply.stop == Stop::Refused || reply.text.is_blank() {
                return self
                    .fail("the conversation is too long, and the model gave no summary".into());
            }
            self.history.shorten(&reply.text, room);
            return self.call(None);
        }
        self.replies += 1;
        match reply.stop {
            Stop::Length if self.default_output_limit(1).is_some() => {
                self.cut_offs += 1;
                self.call(None)
            }
            Stop::Length => self.fail(
                "the reply was cut off at the output limit; ask for less, or raise \
                 `max_output_tokens` for this model"
                    .into(),
            ),
            Stop::Refused => {
                let said = reply.text.plain();
                let error =
                    format!("the model or its content filter refused: {}", abridge(&said, 300));
                self.fail(error.trim_end_matches([':', ' ']).to_owned())
            }
            Stop::Finished if reply.calls.is_empty() => self.on_answer(reply),
            Stop::Finished => {
                self.history.push(Message::Assistant(reply.clone()));
                let results = vec![None; reply.calls.len()];
                self.state = State::Tools { reply: reply.clone(), results };
                vec![Cmd::RunTools { turn: self.turn, reply, skip: Vec::new() }]
            }
        }
    }

    fn on_answer(&mut self, reply: Arc<Reply>) -> Vec<Cmd> {
        if reply.text.is_blank() {
            // Servers refuse a history with an empty message in it.
            self.history.push(Message::Assistant(Reply::saying(Text::new("(nothing)")).into()));
            return self.reject("the reply was empty".into());
        }
        let checked = match &self.job.shape {
            Some(shape) => shape.find_in(&reply.text.plain()),
            None => Ok(reply.text.to_json()),
        };
        self.history.push(Message::Assistant(reply));
        match checked {
            Ok(output) => self.end(Ending::Finished(self.outcome(Answer::Output(output)))),
            Err(reason) => self.reject(reason),
        }
    }

    /// The wording goes through the journal, so that a later release folds the same history.
    fn reject(&mut self, reason: String) -> Vec<Cmd> {
        let form =
            if self.job.shape.is_some() { ", with JSON alone that matches the schema" } else { "" };
        let feedback = Text::new(&format!("That was not accepted: {reason}. Answer again{form}."));
        self.state = State::Rejecting { reason: reason.clone() };
        vec![Cmd::Record(Msg::Rejected { turn: self.turn, reason, feedback })]
    }

    fn on_rejection(&mut self, reason: String, feedback: Text) -> Vec<Cmd> {
        self.history.push(Message::User(feedback));
        self.rejections += 1;
        if self.rejections < self.job.step.attempts {
            self.call(None)
        } else if self.rung + 1 < self.job.step.ladder.len() {
            self.route(Question { failed: Some(self.rung) })
        } else {
            self.fail(format!("no acceptable answer: {reason}"))
        }
    }

    fn on_tool_result(&mut self, result: Arc<ToolResult>) -> Vec<Cmd> {
        let State::Tools { reply, results } = &mut self.state else { return Vec::new() };
        if let Some(slot) = open_slot(reply, results, &result.call_id) {
            results[slot] = Some(result);
        }
        if results.contains(&None) {
            return Vec::new();
        }
        self.close_open_calls();
        self.call(None)
    }

    /// Moves the results into the history, in the order of their calls, leaving no call without.
    fn close_open_calls(&mut self) {
        if let State::Rejecting { reason } = &self.state {
            self.history.push(Message::User(Text::new(reason)));
        }
        let State::Tools { reply, results } = &mut self.state else { return };
        for (call, result) in reply.calls.iter().zip(results.drain(..)) {
            self.history.push(Message::Tool(result.unwrap_or_else(|| {
                let (call_id, name) = (call.id.clone(), call.name.clone());
                let text = Text::new("This call was interrupted.");
                Arc::new(ToolResult { call_id, name, text, is_error: true })
            })));
        }
    }

    fn outcome(&self, answer: Answer) -> Outcome {
        // An error's wording may change between releases, so it is left out.
        let said = match &answer {
            Answer::Output(output) => output.get(),
            Answer::Error(_) => "",
        };
        let digest = self.history.digest().then([said]).to_u64();
        Outcome { answer, model: self.model().name.clone(), digest }
    }

    fn fail(&mut self, error: String) -> Vec<Cmd> {
        self.end(Ending::Finished(self.failure(error)))
    }

    fn end(&mut self, ending: Ending) -> Vec<Cmd> {
        self.state = State::Ended(ending);
        Vec::new()
    }
}

fn open_slot(reply: &Reply, results: &[Option<Arc<ToolResult>>], call_id: &str) -> Option<usize> {
    reply
        .calls
        .iter()
        .zip(results)
        .position(|(call, result)| call.id == call_id && result.is_none())
}
