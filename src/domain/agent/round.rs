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

const UNKNOWN_OUTCOME: &str = "This call was interrupted, so its outcome is unknown: it may have \
    run fully, in part or not at all. It was not run again. Check before you repeat it.";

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
                    self.record(at, ToolResult::interrupted(&call, UNKNOWN_OUTCOME), cmds);
                }
                Slot::Running => cmds.push(Cmd::RunTool { call, note: None }),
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

    /// Marks the next call as running if it may begin, and gives what its approver wrote.
    fn begin_next(&mut self, job: &Job) -> Option<(CallRef, Effect, Option<String>)> {
        while matches!(self.slots.get(self.next)?, Slot::Done(_)) {
            self.next += 1;
        }
        let (at, effect) = (self.next, job.effect_of(&self.reply.calls[self.next]));
        if self.under_way > 0 && (effect.changes_things() || self.last_begun_changes_things) {
            return None;
        }
        let note = match &mut self.slots[at] {
            Slot::Allowed => None,
            Slot::Approved { note } => note.take(),
            _ => return None,
        };
        self.set(at, Slot::Running);
        (self.next, self.last_begun_changes_things) = (at + 1, effect.changes_things());
        Some((self.call(at), effect, note))
    }
}

impl Agent {
    /// Moves the call on to `slot`, and begins whatever that makes way for.
    pub(super) fn on_call(&mut self, turn: TurnId, call_id: &str, slot: Slot) -> Vec<Cmd> {
        let State::Tools(round) = &mut self.state else { return Vec::new() };
        let Some(at) = round.find(turn, call_id) else { return Vec::new() };
        let asks = (slot == Slot::Asking).then(|| Cmd::AwaitApproval(round.call(at)));
        round.set(at, slot);
        self.advance_round(asks.into_iter().collect())
    }

    pub(super) fn advance_round(&mut self, mut cmds: Vec<Cmd>) -> Vec<Cmd> {
        let State::Tools(round) = &mut self.state else { return cmds };
        if round.first_open == round.slots.len() {
            self.close_open_calls();
            return super::joined(cmds, self.call(None));
        }
        while !self.cancelled
            && let Some((call, effect, note)) = round.begin_next(&self.job)
        {
            match effect {
                Effect::Spawns => {
                    self.children.on_call(&call, round, &self.job, self.rung, &mut cmds)
                }
                _ => cmds.push(Cmd::RunTool { call, note }),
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
        if round.under_way > 0 {
            self.children.let_go_of_calls();
        }
        for (call, slot) in round.reply.calls.iter().zip(round.slots.drain(..)) {
            self.history.push(Message::Tool(match slot {
                Slot::Done(result) => result,
                _ => ToolResult::interrupted(call, "This call was interrupted.").into(),
            }));
        }
    }
}
