//! One agent: call the model, run its tools, check its answer, until it has one or gives up.
//!
//! The history always ends where the next call can begin, or in a reply whose tools or checks are
//! still running. That is what lets [`Msg::Resumed`] pick up from any point.

mod answer;
mod call;
mod children;
mod cmd;
mod dispatch;
mod ending;
mod errand;
mod history;
mod job;
mod ladder;
mod msg;
mod outside;
mod own_tools;
mod retry;
mod round;
mod steering;

use std::sync::Arc;

use answer::Checking;
use call::Aside;
use children::Children;
pub use cmd::{Asking, Call, CallRef, Cmd, Order};
use dispatch::Dispatch;
pub use ending::{Answer, Ending, Lack, Leavings, Outcome, Pause};
use errand::Errand;
use history::History;
pub use job::Job;
pub use msg::{Beginning, CallRecord, Failover, Metering, Msg, News, Opening, Purpose, Ran};
pub use own_tools::{ESCALATE_TOOL, OWN_TOOLS};
use round::Round;
use steering::Inbox;

use super::conversation::Message;
use super::ids::TurnId;
use super::money::Usage;
use super::outside::Permit;
use super::plan::{Api, Model};
use super::routing::{Cause, Question};
use super::text::{Json, Text};
use crate::engine::{Interruption, Machine, Phase, Timestamp};

#[derive(Clone, Debug, PartialEq)]
pub struct Agent {
    job: Arc<Job>,
    state: State,
    index: u64,
    /// What its checks use besides the answer.
    names: Option<Json>,
    system: Option<Text>,
    history: History,
    metering: Metering,
    cancelled: bool,
    /// It has ended as [`Ending::Stalled`] before.
    has_stalled: bool,
    turn: TurnId,

    rung: usize,
    /// Those below it have had their turn.
    lowest_rung: usize,
    /// Rungs that it has found down in this sitting.
    down: Vec<usize>,
    /// Why the model wants to hand the task up, once its other calls are done.
    escalation: Option<String>,
    /// By its calls on this rung.
    used: Usage,
    dispatch: Option<Box<Dispatch>>,

    /// Replies since it started or resumed, against `max_turns`.
    replies: u32,
    /// Answers rejected on this rung, against `attempts`.
    rejections: u32,
    /// Rejections on this rung that other items' work brought about, and that do not count.
    excused: u32,
    /// Failures of the current call, against `retry.max_attempts`.
    failed_calls: u32,
    /// How often a default output limit has cut a reply off.
    cut_offs: usize,
    /// Set while the call is for a summary: how many bytes of transcript it holds.
    summary_room: Option<usize>,
    reported_window: Option<u64>,
    aside: Option<Box<Aside>>,
    checking: Option<Box<Checking>>,

    children: Children,
    /// Prompts that the model gets with its next call.
    queued: Vec<Text>,
    inbox: Inbox,
    /// For a child that has started, which of its prompts it is working on, from 1.
    task: u32,
    /// Messages from the supervisor since it started or resumed.
    heard: u32,
}

#[derive(Clone, Debug, PartialEq)]
enum State {
    New,
    Routing(Box<Question>),
    Reserving,
    Calling,
    Tools(Round),
    /// An outside agent's turn is broken off, until a person has answered its requests.
    Deferred,
    /// It has replied, but a child in the background has yet to report.
    Lingering,
    Checking,
    /// The answer failed its check, and the reason is on its way to the journal.
    Rejecting {
        reason: String,
    },
    Errand(Errand),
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
            names: None,
            system: None,
            history: History::new(Text::new("")),
            metering: Metering::Off,
            has_stalled: false,
            cancelled: false,
            turn: TurnId::default(),
            rung: 0,
            lowest_rung: 0,
            down: Vec::new(),
            escalation: None,
            used: Usage::default(),
            dispatch: None,
            replies: 0,
            rejections: 0,
            excused: 0,
            failed_calls: 0,
            cut_offs: 0,
            summary_room: None,
            reported_window: None,
            aside: None,
            checking: None,
            children: Children::default(),
            queued: Vec::new(),
            inbox: Inbox::default(),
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
        let asks = |call_id: &str| self.visit().is_some_and(|visit| visit.is_asking(call_id));
        match (msg, &self.state) {
            (Msg::Started(_), state) => *state == State::New,
            (_, State::New) => false,
            (Msg::Resumed { .. } | Msg::Continued { .. }, _) => true,
            (Msg::ChildEnded(news), _) => self.children.is_busy(news.name),
            (Msg::Cancelled | Msg::TimedOut, _) => self.ending().is_none(),
            (_, State::Errand(errand)) => self.errand_expects(msg, *errand),
            (Msg::Told(_), _) => true,
            (Msg::Routed(verdict), State::Routing(_)) => verdict.rung < self.job.step.ladder.len(),
            (Msg::Classify, State::Routing(_)) => true,
            (Msg::Reserved { turn, .. }, State::Reserving)
            | (Msg::Rejected { turn, .. }, State::Rejecting { .. })
            | (
                Msg::SessionIs { turn, .. }
                | Msg::OutsideCall { turn, .. }
                | Msg::OutsideResult { turn, .. },
                State::Calling,
            ) => *turn == self.turn,
            (Msg::Checked { turn, at, .. }, _) => *turn == self.turn && self.is_checking(*at),
            (Msg::Replied { call, .. }, State::Calling)
            | (Msg::CallFailed { call, .. }, State::Calling | State::Reserving) => {
                call.turn == self.turn && call.summary == self.summary_room.is_some()
            }
            (Msg::ToolFinished { turn, result }, State::Tools(round)) => {
                round.find(*turn, &result.call_id).is_some()
            }
            (Msg::Denied { turn, result }, State::Tools(round)) => {
                round.awaits_permission(*turn, &result.call_id)
            }
            (
                Msg::Cleared { turn, call_id }
                | Msg::Asked { asking: Asking { turn, call_id, .. }, .. }
                | Msg::Approved { turn, call_id, .. },
                State::Tools(round),
            ) => round.awaits_permission(*turn, call_id),
            (Msg::Asked { .. }, State::Calling | State::Deferred) => self.visit().is_some(),
            (Msg::Cleared { call_id, .. } | Msg::Approved { call_id, .. }, _) => asks(call_id),
            (Msg::Denied { result, .. }, _) => asks(&result.call_id),
            _ => false,
        }
    }

    /// How it ends if it cannot go on, for the reason in `error`.
    pub fn failure(&self, error: String) -> Outcome {
        self.outcome(Answer::Error(error))
    }

    fn on(&mut self, msg: Msg) -> Vec<Cmd> {
        let has_own_calls = matches!(self.state, State::Tools(_));
        msg.letters().iter().for_each(|letter| self.inbox.file(letter));
        match msg {
            Msg::Told(letter) => return self.obey(&letter),
            Msg::Started(beginning) => return self.start(*beginning),
            Msg::Continued { prompt, metering, task, .. } => {
                return self.go_on(prompt, metering, task);
            }
            Msg::Resumed { metering, is_fork, letters, .. } => {
                let mut cmds = self.resume(metering, is_fork);
                // Only work from before the letters can be what they were meant to break off.
                if matches!(self.state, State::Tools(_) | State::Deferred) {
                    cmds.extend(letters.iter().flat_map(|letter| self.obey(letter)));
                }
                return cmds;
            }
            Msg::Routed(verdict) => {
                if let State::Routing(question) = self.state.clone() {
                    return self.on_verdict(&verdict, &question.cause);
                }
            }
            Msg::Classify => return self.classify(),
            Msg::Reserved { .. } => {
                self.state = State::Calling;
                return if self.cancelled { Vec::new() } else { vec![Cmd::Proceed] };
            }
            Msg::Replied { reply, .. } => return self.on_reply(reply),
            Msg::CallFailed { fault, others_succeeded, failover, .. } => {
                return self.on_fault(fault, others_succeeded, failover);
            }
            Msg::ChildEnded(news) => return self.on_child_ended(&news),
            Msg::Checked { finding, .. } => {
                if let Some(checking) = self.checking.take() {
                    return self.on_finding(*checking, finding);
                }
            }
            Msg::Rejected { reason, feedback, .. } => return self.on_rejection(reason, feedback),
            Msg::SessionIs { session, .. } => self.on_session(session),
            Msg::OutsideCall { call, .. } => self.on_outside_tool(outside::called(call)),
            Msg::OutsideResult { result, .. } => self.on_outside_tool(Message::Tool(result)),
            Msg::Cancelled => return self.cancel(),
            Msg::TimedOut => return self.time_out(),
            msg if self.is_an_errand() => return self.on_errand(msg),
            msg if has_own_calls => return self.on_own_call(msg),
            Msg::Asked { asking, is_live, .. } => return self.on_question(asking, is_live),
            Msg::Cleared { call_id, .. } => return self.on_permit(&call_id, Permit::Later),
            Msg::Approved { call_id, note, .. } => {
                self.queued.extend(note.map(|note| {
                    Text::new(&format!("On approving your call, the user wrote: {note}"))
                }));
                return self.on_permit(&call_id, Permit::Allow);
            }
            Msg::Denied { result, .. } => {
                return self
                    .on_permit(&result.call_id, Permit::Deny(result.text.plain().into_owned()));
            }
            Msg::ToolFinished { .. } | Msg::Ran { .. } | Msg::CommandLost { .. } => {}
        }
        Vec::new()
    }

    fn start(&mut self, beginning: Beginning) -> Vec<Cmd> {
        let Beginning {
            index,
            prompt,
            system,
            metering,
            task,
            names,
            verdict,
            opening,
            reused,
            ..
        } = beginning;
        self.history = History::new(prompt);
        self.system = system.or_else(|| self.job.system.clone());
        (self.index, self.metering, self.task, self.names) = (index, metering, task, names);
        if self.is_an_errand() {
            return self.run_errand();
        }
        self.rung =
            verdict.as_ref().map_or(0, |verdict| verdict.rung.min(self.job.step.ladder.len() - 1));
        match (opening, reused) {
            (Some(opening), _) => self.open_turn(opening),
            (_, Some(outcome)) if !self.inbox.has_unread() => self.recheck(outcome),
            _ if verdict.is_some() || self.job.step.ladder.len() == 1 => self.take_turn(None, None),
            _ => self.route(Cause::NewItem),
        }
    }

    /// Fresh allowances.
    fn begin_sitting(&mut self, metering: Metering) {
        (self.metering, self.cancelled, self.failed_calls, self.heard) = (metering, false, 0, 0);
        self.inbox.is_interrupted = false;
        self.down.clear();
    }

    fn resume(&mut self, metering: Metering, is_fork: bool) -> Vec<Cmd> {
        self.begin_sitting(metering);
        if self.is_an_errand() {
            return self.run_errand();
        }
        if is_fork {
            self.forget_backend_sessions();
            self.warn_of_a_new_worktree();
        }
        let mut cmds = Vec::new();
        self.children.pick_up(&mut cmds);
        let next = match &mut self.state {
            State::Routing(question) => vec![Cmd::Route(Question::clone(question))],
            State::Tools(round) => {
                round.pick_up(&self.job, &mut cmds);
                return self.advance_round(cmds);
            }
            State::Lingering | State::Ended(Ending::Finished(_)) if self.inbox.has_unread() => {
                self.next_turn()
            }
            State::Lingering => Vec::new(),
            State::Rejecting { reason } => {
                let reason = reason.clone();
                self.reject(reason)
            }
            State::Ended(ending) if ending.has_an_answer() && self.queued.is_empty() => Vec::new(),
            State::Ended(Ending::Finished(_)) => {
                (self.replies, self.rejections, self.excused) = (0, 0, 0);
                self.call(None)
            }
            _ => self.call(None),
        };
        joined(cmds, next)
    }

    fn cancel(&mut self) -> Vec<Cmd> {
        self.cancelled = true;
        // A swarm's calls in flight are paid for, and a resume would pay for them again.
        if self.state == State::Calling && self.job.is_batch() && self.model().api != Api::Local {
            Vec::new()
        } else {
            vec![Cmd::CancelTurn]
        }
    }

    fn time_out(&mut self) -> Vec<Cmd> {
        let limit = humantime::format_duration(self.job.step.timeout.unwrap_or_default());
        self.close_open_calls();
        self.end(Ending::Finished(self.failure(format!("timed out after {limit}"))));
        vec![Cmd::CancelTurn]
    }

    fn only_waits(&self) -> bool {
        match &self.state {
            State::Tools(round) => !round.is_busy(),
            State::Lingering | State::Errand(Errand::Waiting) => true,
            state => self.visit().is_some_and(|visit| visit.waits_for_a_person(state)),
        }
    }

    /// Whether a cancel has stopped it among its calls. A swarm's tools get the grace period.
    fn is_halted(&self) -> bool {
        let drops_tools =
            matches!(self.state, State::Tools(_) | State::Checking) && !self.job.is_batch();
        self.cancelled && (drops_tools || self.only_waits())
    }

    fn model(&self) -> &Model {
        &self.job.step.ladder[self.rung]
    }

    fn outcome(&self, answer: Answer) -> Outcome {
        // An error's wording may change between releases, so it is left out.
        let said = match &answer {
            Answer::Output(output) => output.get(),
            Answer::Error(_) => "",
        };
        let digest = self.history.digest().then([said]).to_u64();
        let used = (self.rung + 1 < self.job.step.ladder.len()).then(|| Box::new(self.used));
        let model =
            self.job.step.ladder.get(self.rung).map_or("".into(), |model| model.name.clone());
        Outcome { answer, model, digest, used, leavings: None, is_steered: self.last_letter() > 0 }
    }

    fn fail(&mut self, error: String) -> Vec<Cmd> {
        // A person's later prompts must not be stranded behind this one.
        if self.inbox.has_unread() && !self.job.is_batch() && self.job.brief.is_none() {
            return self.next_turn();
        }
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
