//! The tool calls of one reply: which wait for permission, which may run side by side, and what
//! becomes of each after a crash.
//!
//! Permission is sought for all of them at once, but they begin in order, and one that changes
//! things runs alone. So the journal tells exactly which calls can have begun.

use std::sync::Arc;

use super::{Agent, CallRef, Cmd, Job, Msg, State};
use crate::domain::conversation::{Message, Reply, ToolResult};
use crate::domain::ids::TurnId;
use crate::domain::text::Text;
use crate::domain::tooling::Effect;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Round {
    turn: TurnId,
    reply: Arc<Reply>,
    slots: Vec<Slot>,
    /// The first call that has not begun.
    next: usize,
    /// The first call that has no result.
    first_open: usize,
    /// Calls that have begun, and have no result.
    under_way: usize,
    /// Calls that the agent is itself working on, rather than waiting for.
    busy: usize,
    last_begun_changes_things: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Slot {
    /// The run's permissions are being consulted.
    Clearing,
    /// A person is.
    Asking,
    Allowed,
    Approved {
        note: Option<String>,
        shown: Option<u64>,
    },
    Running,
    /// A child has the work.
    Delegated,
    /// The machine has the result itself, and that is on its way to the journal.
    Recording(Arc<ToolResult>),
    Done(Arc<ToolResult>),
}

impl Slot {
    fn is_under_way(&self) -> bool {
        matches!(self, Self::Running | Self::Delegated | Self::Recording(_))
    }

    fn is_busy(&self) -> bool {
        matches!(self, Self::Clearing | Self::Running | Self::Recording(_))
    }
}

impl Round {
    pub fn new(turn: TurnId, reply: Arc<Reply>, job: &Job, cmds: &mut Vec<Cmd>) -> Self {
        let mut round = Self {
            turn,
            slots: vec![Slot::Allowed; reply.calls.len()],
            reply,
            next: 0,
            first_open: 0,
            under_way: 0,
            busy: 0,
            last_begun_changes_things: false,
        };
        round.pick_up(job, cmds);
        round
    }

    /// Asks for whatever a new sitting has not been asked for yet.
    pub fn pick_up(&mut self, job: &Job, cmds: &mut Vec<Cmd>) {
        for at in self.first_open..self.slots.len() {
            let (call, effect) = (self.call(at), job.effect_of(&self.reply.calls[at]));
            match &self.slots[at] {
                Slot::Allowed if matches!(effect, Effect::Reads | Effect::Spawns) => {}
                // The permissions may differ from those of the last sitting.
                Slot::Clearing | Slot::Asking | Slot::Allowed => {
                    self.set(at, Slot::Clearing);
                    cmds.push(Cmd::Clear(call, effect));
                }
                Slot::Running if effect.changes_things() => {
                    self.record(at, ToolResult::unknown(&call), cmds);
                }
                Slot::Running => cmds.push(Cmd::RunTool { call, note: None, shown: None }),
                Slot::Recording(result) => self.record(at, ToolResult::clone(result), cmds),
                Slot::Approved { .. } | Slot::Delegated | Slot::Done(_) => {}
            }
        }
    }

    pub fn call(&self, at: usize) -> CallRef {
        CallRef { turn: self.turn, reply: self.reply.clone(), at }
    }

    /// Where the call stands in the reply, if it has no result yet.
    pub fn find(&self, turn: TurnId, call_id: &str) -> Option<usize> {
        let is_it = |&at: &usize| {
            self.reply.calls[at].id == call_id && !matches!(self.slots[at], Slot::Done(_))
        };
        (self.first_open..self.slots.len()).find(is_it).filter(|_| turn == self.turn)
    }

    pub fn awaits_permission(&self, turn: TurnId, call_id: &str) -> bool {
        self.find(turn, call_id)
            .is_some_and(|at| matches!(self.slots[at], Slot::Clearing | Slot::Asking))
    }

    pub fn is_busy(&self) -> bool {
        self.busy > 0
    }

    pub fn set(&mut self, at: usize, slot: Slot) {
        let old = std::mem::replace(&mut self.slots[at], slot);
        let new = &self.slots[at];
        self.under_way += usize::from(new.is_under_way());
        self.under_way -= usize::from(old.is_under_way());
        self.busy += usize::from(new.is_busy());
        self.busy -= usize::from(old.is_busy());
        while matches!(self.slots.get(self.first_open), Some(Slot::Done(_))) {
            self.first_open += 1;
        }
    }

    /// The wording goes through the journal, so that a later release folds the same history.
    pub fn record(&mut self, at: usize, result: ToolResult, cmds: &mut Vec<Cmd>) {
        let result = Arc::new(result);
        self.set(at, Slot::Recording(result.clone()));
        cmds.push(Cmd::Record(Msg::ToolFinished { turn: self.turn, result }));
    }

    /// Answers the calls that have not begun, so that none of them will.
    fn withdraw(&mut self, cmds: &mut Vec<Cmd>) {
        for at in self.first_open..self.slots.len() {
            if matches!(self.slots[at], Slot::Asking | Slot::Allowed | Slot::Approved { .. }) {
                let why = "The user interrupted the turn, so this call was not made.";
                self.record(at, ToolResult::interrupted(&self.call(at), why), cmds);
            }
        }
    }

    /// Marks the next call as running if it may begin, and says on what terms.
    fn begin_next(&mut self, job: &Job) -> Option<(CallRef, Effect, Slot)> {
        while matches!(self.slots.get(self.next)?, Slot::Done(_)) {
            self.next += 1;
        }
        let (at, effect) = (self.next, job.effect_of(&self.reply.calls[self.next]));
        if self.under_way > 0 && (effect.changes_things() || self.last_begun_changes_things) {
            return None;
        }
        let terms = self.slots[at].clone();
        if !matches!(terms, Slot::Allowed | Slot::Approved { .. }) {
            return None;
        }
        self.set(at, Slot::Running);
        (self.next, self.last_begun_changes_things) = (at + 1, effect.changes_things());
        Some((self.call(at), effect, terms))
    }
}

impl Agent {
    /// Moves a call on, and begins whatever that makes way for.
    pub(super) fn on_own_call(&mut self, msg: Msg) -> Vec<Cmd> {
        let (turn, call_id, slot, cmds) = match msg {
            Msg::ToolFinished { turn, result } | Msg::Denied { turn, result } => {
                (turn, result.call_id.clone(), Slot::Done(result), Vec::new())
            }
            Msg::Cleared { turn, call_id } => (turn, call_id, Slot::Allowed, Vec::new()),
            Msg::Approved { turn, call_id, note, shown } => {
                (turn, call_id, Slot::Approved { note, shown }, Vec::new())
            }
            Msg::Asked { asking, .. } => (
                asking.turn,
                asking.call_id.clone(),
                Slot::Asking,
                vec![Cmd::AwaitApproval(asking)],
            ),
            _ => return Vec::new(),
        };
        if let State::Tools(round) = &mut self.state
            && let Some(at) = round.find(turn, &call_id)
        {
            round.set(at, slot);
        }
        self.advance_round(cmds)
    }

    pub(super) fn advance_round(&mut self, mut cmds: Vec<Cmd>) -> Vec<Cmd> {
        if matches!(&self.state, State::Tools(round) if round.first_open == round.slots.len()) {
            self.close_open_calls();
            return super::joined(cmds, self.escalate_or(|agent| agent.call(None)));
        }
        if let (true, State::Tools(round)) = (self.inbox.is_interrupted, &mut self.state) {
            round.withdraw(&mut cmds);
        }
        while let (false, State::Tools(round)) = (self.cancelled, &mut self.state)
            && let Some((call, effect, terms)) = round.begin_next(&self.job)
        {
            match (self.answer_own_tool(&call), &mut self.state, terms) {
                (Some(outcome), State::Tools(round), _) => {
                    round.record(call.at, ToolResult::of(&call, outcome), &mut cmds)
                }
                (_, State::Tools(round), _) if effect == Effect::Spawns => {
                    self.children.on_call(&call, round, &self.job, self.rung, &mut cmds);
                }
                (.., Slot::Approved { note, shown }) => {
                    cmds.push(Cmd::RunTool { call, note, shown })
                }
                _ => cmds.push(Cmd::RunTool { call, note: None, shown: None }),
            }
        }
        cmds
    }

    /// Moves the results into the history, in the order of their calls, leaving no call without.
    pub(super) fn close_open_calls(&mut self) {
        if let State::Rejecting { reason } = &self.state {
            self.history.push(Message::User(Text::new(reason)));
        }
        let State::Tools(round) = &mut self.state else { return };
        let children =
            if round.under_way > 0 { self.children.let_go_of_calls() } else { Default::default() };
        for (at, (call, slot)) in round.reply.calls.iter().zip(round.slots.drain(..)).enumerate() {
            self.history.push(Message::Tool(match slot {
                Slot::Done(result) => result,
                _ => {
                    let child = children.get(&at).map(|name| format!(" Its child keeps its work so far. To let it finish, continue it.\n\nagent_id: {name}"));
                    let text = format!("This call was interrupted.{}", child.unwrap_or_default());
                    ToolResult::interrupted(call, &text).into()
                }
            }));
        }
    }
}
