//! One agent: call the model, run its tools, check its answer, until it has one or gives up.
//!
//! The history always ends where the next call can begin, or in a reply whose tools are still
//! running. That is what lets [`Msg::Resumed`] pick up from any point.

mod children;
mod history;
mod job;
mod msg;
mod retry;
mod round;

use std::sync::Arc;
use std::time::Duration;

use children::Children;
use history::History;
pub use job::Job;
pub use msg::{
    Answer, Call, CallRecord, CallRef, Cmd, Ending, Lack, Metering, Msg, News, Order, Outcome,
    Pause,
};
use round::{Round, Slot};

use super::conversation::{Message, Reply, Stop};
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
    children: Children,
    /// Prompts that the model gets with its next call.
    queued: Vec<Text>,
    /// For a child that has started, which of its prompts it is working on, from 1.
    task: u32,
    /// Messages from the supervisor since it started or resumed.
    heard: u32,
}

#[derive(Clone, Debug, PartialEq)]
enum State {
    New,
    Routing(Question),
    Reserving,
    Calling,
    Tools(Round),
    /// It has replied, but a child in the background has yet to report.
    Lingering,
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
        self.heard += u32::from(msg.is_from_supervisor());
        let mut cmds = if self.expects(&msg) { self.on(msg) } else { Vec::new() };
        if self.only_waits() {
            cmds.push(Cmd::Rest { heard: self.heard });
        }
        cmds
    }

    fn phase(&self) -> Phase {
        match self.state {
            State::New | State::Ended(_) => Phase::Settled,
            _ if self.is_halted() => Phase::Settled,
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
            children: Children::default(),
            queued: Vec::new(),
            task: 0,
            heard: 0,
        }
    }

    pub fn ending(&self) -> Option<&Ending> {
        match &self.state {
            State::Ended(ending) => Some(ending),
            _ => self.is_halted().then_some(&Ending::Stopped(None)),
        }
    }

    /// The stale filter: a message that this refuses changes nothing.
    pub fn expects(&self, msg: &Msg) -> bool {
        match (msg, &self.state) {
            (Msg::Started { .. }, state) => *state == State::New,
            (_, State::New) => false,
            (Msg::Resumed { .. } | Msg::Continued { .. }, _) => true,
            (Msg::ChildEnded(news), _) => self.children.is_busy(news.name),
            (Msg::Cancelled | Msg::TimedOut, _) => self.ending().is_none(),
            (Msg::Routed(verdict), State::Routing(_)) => verdict.rung < self.job.step.ladder.len(),
            (Msg::Reserved { turn, .. }, State::Reserving)
            | (Msg::Rejected { turn, .. }, State::Rejecting { .. }) => *turn == self.turn,
            (Msg::Replied { call, .. }, State::Calling)
            | (Msg::CallFailed { call, .. }, State::Calling | State::Reserving) => {
                call.turn == self.turn && call.summary == self.summary_room.is_some()
            }
            (
                Msg::ToolFinished { turn, result } | Msg::Denied { turn, result },
                State::Tools(round),
            ) => round.find(*turn, &result.call_id).is_some(),
            (
                Msg::Cleared { turn, call_id }
                | Msg::Asked { turn, call_id, .. }
                | Msg::Approved { turn, call_id, .. },
                State::Tools(round),
            ) => round.awaits_permission(*turn, call_id),
            _ => false,
        }
    }

    /// How it ends if it cannot go on, for the reason in `error`.
    pub fn failure(&self, error: String) -> Outcome {
        self.outcome(Answer::Error(error))
    }

    fn on(&mut self, msg: Msg) -> Vec<Cmd> {
        match msg {
            Msg::Started { index, prompt, system, metering, task, .. } => {
                self.history = History::new(prompt);
                self.system = system.or_else(|| self.job.system.clone());
                (self.index, self.metering, self.task) = (index, metering, task);
                match self.job.step.ladder.len() {
                    1 => self.call(None),
                    _ => self.route(Question { failed: None }),
                }
            }
            Msg::Continued { prompt, metering, task, .. } => {
                self.close_open_calls();
                self.queued.push(prompt);
                (self.task, self.replies, self.rejections, self.summary_room) = (task, 0, 0, None);
                joined(self.begin_sitting(metering), self.call(None))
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
            Msg::ToolFinished { turn, result } | Msg::Denied { turn, result } => {
                self.on_call(turn, &result.call_id, Slot::Done(result.clone()))
            }
            Msg::Cleared { turn, call_id } => self.on_call(turn, &call_id, Slot::Allowed),
            Msg::Asked { turn, call_id, .. } => self.on_call(turn, &call_id, Slot::Asking),
            Msg::Approved { turn, call_id, note } => {
                self.on_call(turn, &call_id, Slot::Approved { note })
            }
            Msg::ChildEnded(news) => self.on_child_ended(&news),
            Msg::Rejected { reason, feedback, .. } => self.on_rejection(reason, feedback),
            Msg::Cancelled => {
                self.cancelled = true;
                // A swarm's calls in flight are paid for, and a resume would pay for them again.
                let worth_waiting = self.job.is_batch() && self.model().api != Api::Local;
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

    fn only_waits(&self) -> bool {
        match &self.state {
            State::Tools(round) => !round.is_busy(),
            State::Lingering => true,
            _ => false,
        }
    }

    /// Whether a cancel has stopped it among its calls. A swarm's tools get the grace period.
    fn is_halted(&self) -> bool {
        let drops_tools = matches!(self.state, State::Tools(_)) && !self.job.is_batch();
        self.cancelled && (drops_tools || self.only_waits())
    }

    fn model(&self) -> &Model {
        &self.job.step.ladder[self.rung]
    }

    fn window(&self) -> Option<u64> {
        self.reported_window.or(self.model().context_window)
    }

    /// Fresh allowances, and the orders that its children have not carried out yet.
    fn begin_sitting(&mut self, metering: Metering) -> Vec<Cmd> {
        (self.metering, self.cancelled, self.failed_calls, self.heard) = (metering, false, 0, 0);
        let mut cmds = Vec::new();
        self.children.pick_up(&mut cmds);
        cmds
    }

    fn resume(&mut self, metering: Metering) -> Vec<Cmd> {
        let orders = self.begin_sitting(metering);
        let cmds = match &mut self.state {
            State::Routing(question) => vec![Cmd::Route(*question)],
            State::Tools(round) => {
                let mut cmds = Vec::new();
                round.pick_up(&self.job, &mut cmds);
                self.advance_round(cmds)
            }
            State::Lingering => Vec::new(),
            State::Rejecting { reason } => {
                let reason = reason.clone();
                self.reject(reason)
            }
            State::Ended(Ending::Finished(outcome)) if outcome.output().is_some() => Vec::new(),
            State::Ended(Ending::Finished(_)) => {
                (self.replies, self.rejections) = (0, 0);
                self.call(None)
            }
            State::New | State::Reserving | State::Calling | State::Ended(_) => self.call(None),
        };
        joined(orders, cmds)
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
        if !self.queued.is_empty() && self.summary_room.is_none() {
            let prompts: Vec<_> = self.queued.iter().map(Text::plain).collect();
            self.history.push(Message::User(Text::new(&prompts.join("\n\n"))));
            self.queued.clear();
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
            _ if self.model().program.is_some() => return None,
            _ if self.metering == Metering::Capped => 0,
            // This API takes no call without a limit.
            Api::Anthropic => 1,
            _ => return None,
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
                let mut cmds = Vec::new();
                self.state = State::Tools(Round::new(self.turn, reply, &self.job, &mut cmds));
                self.advance_round(cmds)
            }
        }
    }

    fn on_answer(&mut self, reply: Arc<Reply>) -> Vec<Cmd> {
        let (text, is_blank) = (reply.text.clone(), reply.text.is_blank());
        // Servers refuse a history with an empty message in it.
        let said = if is_blank { Reply::saying(Text::new("(nothing)")).into() } else { reply };
        self.history.push(Message::Assistant(said));
        if !self.queued.is_empty() {
            return self.call(None);
        }
        if self.children.any_in_background() {
            self.state = State::Lingering;
            return Vec::new();
        }
        let checked = match &self.job.shape {
            _ if is_blank => Err("the reply was empty".into()),
            Some(shape) => shape.find_in(&text.plain()),
            None => Ok(text.to_json()),
        };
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

/// Allocates nothing in the usual case, where `first` is empty.
fn joined(mut first: Vec<Cmd>, then: Vec<Cmd>) -> Vec<Cmd> {
    if first.is_empty() {
        return then;
    }
    first.extend(then);
    first
}
