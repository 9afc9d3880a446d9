//! The pipeline machine: takes the steps in order, and keeps enough of each one's items in flight.
//!
//! It holds counts, never rows or outputs, so its size does not depend on the input's.

mod msg;

use std::sync::Arc;

pub use msg::{Cmd, Msg, Options};

use super::agent::{Ending, Lack, Outcome, Pause};
use super::ids::Item;
use super::plan::{Plan, StepPlan};
use super::report::{Status, Verdict};
use crate::engine::{Interruption, Machine, Phase, Timestamp};

/// This many stalled items with no answer in between mean that the server is down. Fewer may be
/// rows that the server chokes on, and those must not hold up the rest.
const STALLS_OF_AN_OUTAGE: usize = 3;

/// Items that wait for a person make way for new ones, up to this many, since they stay in memory.
const MOST_HELD: u64 = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct Flow {
    plan: Arc<Plan>,
    concurrency: u64,
    fresh: bool,
    attended: bool,
    step: usize,
    stage: Stage,
    waiting: u64,
    running: u64,
    /// How many of `running` can do nothing by themselves.
    held: u64,
    decisions: u64,
    ok: u64,
    failed: u64,
    first_error: Option<String>,
    stalled: Vec<(Item, Outcome)>,
    /// How many of `stalled` have not stalled in an earlier sitting.
    new_stalls: usize,
    stop: Option<Stop>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Opening,
    Searching,
    Running,
    Closing,
    Done,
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
        match msg {
            Msg::Began(options) => {
                *self = Self::new(self.plan.clone());
                (self.concurrency, self.fresh) = (options.concurrency as u64, options.fresh);
                self.attended = options.attended;
                cmds.push(Cmd::Open { step: 0 });
            }
            Msg::Opened { step, total, done } => {
                (self.step, self.waiting) = (step, total.saturating_sub(done));
                (self.ok, self.failed) = (done, 0);
                let reusable =
                    self.plan.steps.get(step).is_some_and(|step| step.reuse_key.is_some());
                self.search((reusable && !self.fresh).then_some(0), &mut cmds);
            }
            Msg::Searched { next, .. } => self.search(next, &mut cmds),
            Msg::Finished { item, outcome, reused, rechecked } => {
                let count =
                    if reused && !rechecked { &mut self.waiting } else { &mut self.running };
                *count = count.saturating_sub(1);
                self.count(&item, &outcome, &mut cmds);
            }
            Msg::Stalled { item, outcome, again } => {
                self.running = self.running.saturating_sub(1);
                self.stalled.push((item, outcome));
                // Rows that stalled before are no sign of an outage, or a resume would never get past them.
                self.new_stalls += usize::from(!again);
                if self.new_stalls >= STALLS_OF_AN_OUTAGE {
                    self.pause_for_outage(&mut cmds);
                }
            }
            Msg::Stopped { pause, .. } => {
                self.running = self.running.saturating_sub(1);
                self.stop(pause.map_or(Stop::Cancelled, Stop::Paused), &mut cmds);
            }
            Msg::Closed { .. } if self.failed > 0 || self.step + 1 >= self.plan.steps.len() => {
                self.stage = Stage::Done;
            }
            Msg::Closed { .. } => {
                self.stage = Stage::Opening;
                cmds.push(Cmd::Open { step: self.step + 1 });
            }
            Msg::ConcurrencyChanged(concurrency) => {
                self.concurrency = concurrency.max(1) as u64;
                cmds.push(Cmd::SetSlots(concurrency.max(1)));
            }
            Msg::Halted(pause) => self.stop(Stop::Paused(pause), &mut cmds),
            Msg::Held { items, decisions } if decisions == self.decisions => self.held = items,
            Msg::Held { .. } => {}
            Msg::Decided { .. } => {
                (self.held, self.decisions) = (0, self.decisions + 1);
                cmds.push(Cmd::PassOnDecisions);
            }
            Msg::Cancelled => {
                self.stop = Some(Stop::Cancelled);
                cmds.push(Cmd::CancelAgents);
            }
        }
        self.advance(&mut cmds);
        cmds
    }

    fn phase(&self) -> Phase {
        let is_still = self.running <= self.held;
        if self.stage == Stage::Done || (is_still && (self.stop.is_some() || self.waits_on_disk()))
        {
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
            plan,
            concurrency: 1,
            fresh: false,
            attended: false,
            step: 0,
            stage: Stage::Opening,
            waiting: 0,
            running: 0,
            held: 0,
            decisions: 0,
            ok: 0,
            failed: 0,
            first_error: None,
            stalled: Vec::new(),
            new_stalls: 0,
            stop: None,
        }
    }

    /// How the sitting ends if it ends now.
    pub fn verdict(&self) -> Verdict {
        let (status, error, lacks) = match (&self.stop, &self.first_error) {
            (Some(Stop::Paused(pause)), _) => {
                (Status::Paused, Some(pause.message.clone()), Some(pause.lacks))
            }
            (None, _) if self.waits_on_disk() => (Status::Waiting, None, None),
            _ if self.stage != Stage::Done => (Status::Cancelled, None, None),
            (_, None) => (Status::Ok, None, None),
            (_, Some(error)) if self.failed == 1 => (Status::Failed, Some(error.clone()), None),
            (_, Some(error)) => {
                (Status::Failed, Some(format!("{} items failed; {error}", self.failed)), None)
            }
        };
        Verdict { error, lacks, ..status.into() }
    }

    /// Only a person can help any item on, and nobody is there.
    fn waits_on_disk(&self) -> bool {
        !self.attended && self.held > 0 && self.held == self.running
    }

    fn search(&mut self, from: Option<u64>, cmds: &mut Vec<Cmd>) {
        self.stage = Stage::Running;
        if let Some(from) = from.filter(|_| self.waiting > 0) {
            self.stage = Stage::Searching;
            cmds.push(Cmd::Search { step: self.step, from });
        }
    }

    fn count(&mut self, item: &Item, outcome: &Outcome, cmds: &mut Vec<Cmd>) {
        let Some(error) = outcome.error() else {
            self.ok += 1;
            // The server does answer, so the stalled items have only themselves to blame.
            return self.fail_stalled(cmds);
        };
        self.failed += 1;
        let has_rows = self.plan.steps.get(item.step).is_some_and(|step| step.table.is_some());
        self.first_error.get_or_insert_with(|| match has_rows {
            true => format!("item {}: {error}", item.index),
            false => error.to_owned(),
        });
    }

    fn fail_stalled(&mut self, cmds: &mut Vec<Cmd>) {
        self.new_stalls = 0;
        for (item, outcome) in self.stalled.drain(..) {
            self.running += 1;
            cmds.push(Cmd::Record(Msg::ended(item, Ending::Finished(outcome))));
        }
    }

    fn pause_for_outage(&mut self, cmds: &mut Vec<Cmd>) {
        let error = self.stalled.first().and_then(|(_, outcome)| outcome.error());
        let pause = Pause { lacks: Lack::Model, message: error.unwrap_or_default().to_owned() };
        self.stalled.clear();
        self.stop(Stop::Paused(pause), cmds);
    }

    /// The first reason to stop is the one that is reported.
    fn stop(&mut self, why: Stop, cmds: &mut Vec<Cmd>) {
        if self.stop.is_none() {
            self.stop = Some(why);
            cmds.push(Cmd::StopCalling);
        }
    }

    fn advance(&mut self, cmds: &mut Vec<Cmd>) {
        if self.stage != Stage::Running || self.stop.is_some() {
            return;
        }
        // An outside agent that waits for a person who is there is a whole process.
        let is_dear = self.attended
            && self.plan.steps.get(self.step).is_some_and(StepPlan::has_an_outside_agent);
        let room = (self.concurrency + self.held.min(if is_dear { 0 } else { MOST_HELD }))
            .saturating_sub(self.running);
        let count = self.waiting.min(room);
        if count > 0 {
            (self.waiting, self.running) = (self.waiting - count, self.running + count);
            cmds.push(Cmd::Spawn { step: self.step, count });
        } else if self.running > 0 {
        } else if self.stalled.is_empty() {
            self.stage = Stage::Closing;
            cmds.push(Cmd::Record(Msg::Closed {
                step: self.step,
                ok: self.ok,
                failed: self.failed,
            }));
        } else if self.ok > 0 && self.stalled.len() < STALLS_OF_AN_OUTAGE {
            self.fail_stalled(cmds);
        } else {
            self.pause_for_outage(cmds);
        }
    }
}
