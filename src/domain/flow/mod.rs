//! The pipeline machine: opens each step once those that it needs have ended, and keeps enough of
//! all open steps' items in flight.
//!
//! It holds counts, never rows or outputs, so its size does not depend on the input's. It begins
//! every sitting from the top; what an earlier one finished comes back at once, by its id.

mod msg;
mod scope;
mod stalls;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use msg::{At, Cmd, Msg, NatsUrl, Options, Origin};
use scope::{Counts, Scope};
use stalls::Stalls;

use super::agent::{Outcome, Pause};
use super::ids::Item;
use super::plan::{Command, Plan, StepPlan};
use super::report::{Status, Verdict};
use super::wiring::Work;
use crate::engine::{Interruption, Machine, Phase, Timestamp};

/// Items that wait for a person make way for new ones, up to this many, since they stay in memory.
const MOST_HELD: u64 = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct Flow {
    plan: Arc<Plan>,
    concurrency: u64,
    fresh: bool,
    attended: bool,
    /// The pipeline's own, and one for each item that is on its way through a group.
    scopes: BTreeMap<u64, Scope>,
    /// Open steps that have items to start.
    ready: BTreeSet<At>,
    /// By step, in all scopes together.
    under_way: Vec<u64>,
    agents: u64,
    /// How many of `agents` can do nothing by themselves.
    held: u64,
    decisions: u64,
    /// Commands that have yet to be answered, other than by an agent.
    errands: u64,
    stalls: Stalls,
    stop: Option<Stop>,
    /// Set once every step has ended: why the first to fail did.
    ending: Option<Option<String>>,
    stays_open: bool,
    /// An `ask` does not end before it has looked.
    may_have_mail: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Stop {
    Paused(Pause),
    Cancelled,
}

impl Machine for Flow {
    type Msg = Msg;
    type Cmd = Cmd;

    fn update(&mut self, _: Timestamp, msg: Msg) -> Vec<Cmd> {
        let mut cmds = Vec::new();
        self.errands = self.errands.saturating_sub(u64::from(self.answers_an_errand(&msg)));
        match msg {
            Msg::Began(options) => {
                *self = Self::new(self.plan.clone());
                (self.concurrency, self.fresh) = (options.concurrency as u64, options.fresh);
                (self.attended, self.stays_open) = (options.attended, options.stays_open);
                self.may_have_mail = options.has_mail || options.stays_open;
                self.enter(0, None, &mut cmds);
            }
            Msg::Opened { step, scope, total, done, failed, error } => {
                let (at, waiting) = (At { scope, step }, total.saturating_sub(done + failed));
                self.stalls.has_had_an_answer |= done > 0;
                self.activate(at, Counts { waiting, ok: done, failed, error, ..Counts::default() });
                let reusable = self.plan.steps.get(step).is_some_and(|it| it.reuse_key.is_some());
                self.search(at, (reusable && scope == 0 && !self.fresh).then_some(0), &mut cmds);
            }
            Msg::Searched { step, next } => self.search(At { scope: 0, step }, next, &mut cmds),
            Msg::Skipped(at) => self.settle(at, None, &mut cmds),
            Msg::Entered { item, scope, .. } => self.enter(scope, Some(item.step), &mut cmds),
            Msg::Finished { item, outcome, reused, origin } => {
                self.finish(item, outcome, reused && origin == Origin::Here, &mut cmds);
            }
            Msg::Stalled { item, outcome, again } => {
                self.release(item.step);
                self.on_stall(item, outcome, again, &mut cmds);
            }
            Msg::Stopped { item, pause } => {
                self.release(item.step);
                self.stop(pause.map_or(Stop::Cancelled, Stop::Paused), &mut cmds);
            }
            Msg::Closed { step, scope, error, .. } => {
                self.settle(At { scope, step }, error, &mut cmds)
            }
            Msg::ConcurrencyChanged(concurrency) => {
                self.concurrency = concurrency.max(1) as u64;
                cmds.push(Cmd::SetSlots(concurrency.max(1)));
            }
            Msg::Halted(pause) => self.stop(Stop::Paused(pause), &mut cmds),
            Msg::Held { items, decisions } if decisions == self.decisions => self.held = items,
            Msg::Held { .. } => {}
            Msg::LookedForMail { found: false } => {}
            Msg::LookedForMail { found: true } => {
                (self.ending, self.may_have_mail) = (None, self.stays_open);
                self.enter(0, None, &mut cmds);
            }
            Msg::Decided { .. } | Msg::Sent(_) => {
                self.may_have_mail |= matches!(msg, Msg::Sent(_));
                (self.held, self.decisions) = (0, self.decisions + 1);
                cmds.push(Cmd::PassOnDecisions);
            }
            Msg::Cancelled => {
                self.stop = Some(Stop::Cancelled);
                cmds.push(Cmd::CancelAgents);
            }
        }
        if self.stop.is_none() {
            self.spawn(&mut cmds);
            self.judge_stalls(&mut cmds);
            self.look_for_mail(&mut cmds);
        }
        cmds
    }

    fn phase(&self) -> Phase {
        let has_stopped = self.stop.is_some() && self.agents <= self.held;
        let may_go_on = self.plan.command == Command::Ask && (self.stays_open || self.errands > 0);
        if (self.ending.is_some() && !may_go_on) || has_stopped || self.waits_on_disk() {
            Phase::Exited
        } else {
            Phase::Busy
        }
    }

    fn interruption(_: Interruption) -> Msg {
        Msg::Cancelled
    }
}

impl Flow {
    pub fn new(plan: Arc<Plan>) -> Self {
        Self {
            under_way: vec![0; plan.steps.len()],
            plan,
            concurrency: 1,
            fresh: false,
            attended: false,
            scopes: BTreeMap::new(),
            ready: BTreeSet::new(),
            agents: 0,
            held: 0,
            decisions: 0,
            errands: 0,
            stalls: Stalls::default(),
            stop: None,
            ending: None,
            stays_open: false,
            may_have_mail: false,
        }
    }

    /// How the sitting ends if it ends now.
    pub fn verdict(&self) -> Verdict {
        let (status, error, lacks) = match (&self.stop, &self.ending) {
            (Some(Stop::Paused(pause)), _) => {
                (Status::Paused, Some(pause.message.clone()), Some(pause.lacks))
            }
            (None, None) if self.waits_on_disk() => (Status::Waiting, None, None),
            (_, None) => (Status::Cancelled, None, None),
            // A chat whose last turn went wrong has been left, which is no failure of the run.
            (Some(Stop::Cancelled), Some(Some(_))) if self.stays_open => {
                (Status::Cancelled, None, None)
            }
            (_, Some(None)) => (Status::Ok, None, None),
            (_, Some(error)) => (Status::Failed, error.clone(), None),
        };
        Verdict { error, lacks, ..status.into() }
    }

    fn is_still(&self) -> bool {
        self.errands == 0 && self.agents == self.held
    }

    /// Only a person can help any item on, and nobody is there.
    fn waits_on_disk(&self) -> bool {
        !self.attended && self.held > 0 && self.is_still()
    }

    fn answers_an_errand(&self, msg: &Msg) -> bool {
        match msg {
            Msg::Finished { item, .. } => {
                self.plan.steps.get(item.step).is_some_and(|it| !it.wiring.has_agents())
            }
            Msg::Opened { .. }
            | Msg::Searched { .. }
            | Msg::Skipped(_)
            | Msg::Entered { .. }
            | Msg::LookedForMail { .. }
            | Msg::Closed { .. } => true,
            _ => false,
        }
    }

    fn send(&mut self, errand: Cmd, cmds: &mut Vec<Cmd>) {
        self.errands += 1;
        cmds.push(errand);
    }

    fn look_for_mail(&mut self, cmds: &mut Vec<Cmd>) {
        let is_due =
            self.ending.is_some() && self.errands == 0 && self.plan.command == Command::Ask;
        if is_due && std::mem::take(&mut self.may_have_mail) {
            self.send(Cmd::LookForMail, cmds);
        }
    }

    fn search(&mut self, at: At, from: Option<u64>, cmds: &mut Vec<Cmd>) {
        let Some(counts) = self.counts(at) else { return };
        let from = from.filter(|_| counts.waiting > 0);
        counts.is_searching = from.is_some();
        match from {
            Some(from) => self.send(Cmd::Search { step: at.step, from }, cmds),
            None => self.review(at, cmds),
        }
    }

    /// `was_found` by a search, so that it was never started.
    fn finish(&mut self, item: Item, outcome: Outcome, was_found: bool, cmds: &mut Vec<Cmd>) {
        let (at, plan) = (At::of(&item), self.plan.clone());
        let Some((counts, step)) = self.counts(at).zip(plan.steps.get(at.step)) else { return };
        let count = if was_found { &mut counts.waiting } else { &mut counts.running };
        *count = count.saturating_sub(1);
        counts.add(&outcome, step.has_items().then_some(item.index));
        if !was_found {
            self.release(at.step);
        }
        if outcome.output().is_some() && step.wiring.work == Work::Agent {
            self.on_answer(cmds);
        }
        if at.scope != 0 {
            cmds.push(Cmd::Keep { item, outcome });
        }
        self.review(at, cmds);
    }

    fn occupy(&mut self, step: usize, count: u64) {
        self.under_way[step] += count;
        *if self.plan.steps[step].wiring.has_agents() {
            &mut self.agents
        } else {
            &mut self.errands
        } += count;
    }

    fn release(&mut self, step: usize) {
        let Some((count, plan)) = self.under_way.get_mut(step).zip(self.plan.steps.get(step))
        else {
            return;
        };
        *count = count.saturating_sub(1);
        self.agents = self.agents.saturating_sub(u64::from(plan.wiring.has_agents()));
    }

    /// The first reason to stop is the one that is reported.
    fn stop(&mut self, why: Stop, cmds: &mut Vec<Cmd>) {
        if self.stop.is_none() {
            self.stop = Some(why);
            cmds.push(Cmd::StopCalling);
        }
    }

    /// Items that are further in go first, and steps that are open together take turns.
    fn spawn(&mut self, cmds: &mut Vec<Cmd>) {
        loop {
            let open = self.ready.iter().filter_map(|&at| Some((at, self.room(at)?)));
            let rank = |(at, _): &(At, u64)| {
                (Reverse(self.plan.steps[at.step].wiring.depth), self.under_way[at.step])
            };
            let Some((at, room)) = open.min_by_key(rank) else { return };
            let is_alone = self.ready.len() == 1;
            let Some(counts) = self.counts(at) else { return };
            let count = if is_alone { counts.waiting.min(room) } else { 1 };
            (counts.waiting, counts.running) = (counts.waiting - count, counts.running + count);
            if counts.waiting == 0 {
                self.ready.remove(&at);
            }
            self.occupy(at.step, count);
            cmds.push(Cmd::Spawn { at, count });
        }
    }

    /// How many more of the step's items may start, if any may.
    fn room(&self, at: At) -> Option<u64> {
        let wiring = &self.plan.steps[at.step].wiring;
        // An outside agent that waits for a person who is there is a whole process.
        let is_dear = self.held > 0
            && self.attended
            && self.plan.steps.iter().any(StepPlan::has_an_outside_agent);
        let limit = self.concurrency + self.held.min(if is_dear { 0 } else { MOST_HELD });
        let shared = match wiring.has_agents() {
            true => limit.saturating_sub(self.agents),
            false => (limit + self.stalls.count()).saturating_sub(self.running_in(at)),
        };
        let own = wiring
            .concurrency
            .map_or(u64::MAX, |most| u64::from(most).saturating_sub(self.under_way[at.step]));
        Some(shared.min(own)).filter(|&room| room > 0)
    }
}
