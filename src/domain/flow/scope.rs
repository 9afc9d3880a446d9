//! One pass through a group's steps, in the order that their needs allow.

use std::ops::Range;

use super::{At, Cmd, Flow};
use crate::domain::agent::Outcome;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Scope {
    members: Range<usize>,
    stages: Vec<Stage>,
    /// Why the first of its steps to fail did.
    failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
enum Stage {
    Pending,
    /// It is being opened, or closed.
    Between,
    Open(Counts),
    Ended {
        lets_others_run: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Counts {
    pub waiting: u64,
    pub running: u64,
    pub ok: u64,
    pub failed: u64,
    /// The first.
    pub error: Option<String>,
    pub is_searching: bool,
}

impl Counts {
    pub fn add(&mut self, outcome: &Outcome, index: Option<u64>) {
        let Some(error) = outcome.error() else { return self.ok += 1 };
        self.failed += 1;
        self.error.get_or_insert_with(|| match index {
            Some(index) => format!("item {index}: {error}"),
            None => error.to_owned(),
        });
    }
}

impl Flow {
    fn stage(&mut self, at: At) -> Option<&mut Stage> {
        let scope = self.scopes.get_mut(&at.scope)?;
        scope.stages.get_mut(at.step.checked_sub(scope.members.start)?)
    }

    pub(super) fn counts(&mut self, at: At) -> Option<&mut Counts> {
        match self.stage(at)? {
            Stage::Open(counts) => Some(counts),
            _ => None,
        }
    }

    pub(super) fn running_in(&self, at: At) -> u64 {
        let scope = &self.scopes[&at.scope];
        match &scope.stages[at.step - scope.members.start] {
            Stage::Open(counts) => counts.running,
            _ => 0,
        }
    }

    pub(super) fn enter(&mut self, id: u64, group: Option<usize>, cmds: &mut Vec<Cmd>) {
        let members = self.plan.members(group);
        let stages = vec![Stage::Pending; members.len()];
        self.scopes.insert(id, Scope { members, stages, failure: None });
        self.open_what_is_due(id, cmds);
    }

    pub(super) fn activate(&mut self, at: At, counts: Counts) {
        if let Some(stage) = self.stage(at) {
            *stage = Stage::Open(counts);
        }
    }

    /// Queues an open step that has items to start, and closes one that has none left.
    pub(super) fn review(&mut self, at: At, cmds: &mut Vec<Cmd>) {
        let is_stopping = self.stop.is_some();
        let Some(counts) = self.counts(at).filter(|counts| !counts.is_searching) else { return };
        if counts.waiting > 0 {
            self.ready.insert(at);
        } else if counts.running == 0 && !is_stopping {
            let Counts { ok, failed, error, .. } = std::mem::take(counts);
            let error = error.map(|error| {
                if failed > 1 { format!("{failed} items failed; {error}") } else { error }
            });
            self.ready.remove(&at);
            if self.is_plain(at) {
                return self.settle(at, error, cmds);
            }
            self.stage(at).into_iter().for_each(|stage| *stage = Stage::Between);
            self.send(Cmd::Close { at, ok, failed, error }, cmds);
        }
    }

    /// A step in a group with one item and no more to it. It needs no opening or closing, which
    /// spares each item of the group two commits.
    fn is_plain(&self, at: At) -> bool {
        let wiring = &self.plan.steps[at.step].wiring;
        at.scope != 0 && wiring.for_each.is_none() && wiring.when.is_none() && wiring.save.is_none()
    }

    pub(super) fn settle(&mut self, at: At, error: Option<String>, cmds: &mut Vec<Cmd>) {
        let plan = self.plan.clone();
        let Some((stage, step)) = self.stage(at).zip(plan.steps.get(at.step)) else { return };
        *stage = Stage::Ended { lets_others_run: error.is_none() || step.wiring.continues };
        // A group can go on from a failure, as a loop must. A run still says that there was one.
        let error = error.filter(|_| at.scope == 0 || !step.wiring.continues);
        let is_named = plan.is_a_pipeline() && !plan.is_wrapped(at.step);
        if let Some((error, scope)) = error.zip(self.scopes.get_mut(&at.scope)) {
            scope.failure.get_or_insert(if is_named {
                format!("step `{}`: {error}", step.name)
            } else {
                error
            });
        }
        self.open_what_is_due(at.scope, cmds);
    }

    fn open_what_is_due(&mut self, id: u64, cmds: &mut Vec<Cmd>) {
        while let Some((step, may_run)) = self.next_due(id) {
            let at = At { scope: id, step };
            let next = match (may_run, self.is_plain(at)) {
                (false, _) => Stage::Ended { lets_others_run: false },
                (true, true) => {
                    self.ready.insert(at);
                    Stage::Open(Counts { waiting: 1, ..Counts::default() })
                }
                (true, false) => {
                    self.send(Cmd::Open(at), cmds);
                    Stage::Between
                }
            };
            self.stage(at).into_iter().for_each(|stage| *stage = next.clone());
        }
        let is_over =
            |scope: &Scope| scope.stages.iter().all(|stage| matches!(stage, Stage::Ended { .. }));
        if self.scopes.get(&id).is_some_and(is_over) {
            let failure = self.scopes.remove(&id).and_then(|scope| scope.failure);
            match id {
                0 => self.ending = Some(failure),
                scope => self.send(Cmd::Leave { scope, failure }, cmds),
            }
        }
    }

    /// A pending step whose needs have all ended, and whether they let it run.
    fn next_due(&self, id: u64) -> Option<(usize, bool)> {
        let scope = self.scopes.get(&id).filter(|_| self.stop.is_none())?;
        let stage = |step: usize| scope.stages.get(step.wrapping_sub(scope.members.start));
        let lets = |may_run: bool, &need: &usize| match stage(need)? {
            Stage::Ended { lets_others_run } => Some(may_run && *lets_others_run),
            _ => None,
        };
        let mut pending =
            scope.members.clone().filter(|&step| stage(step) == Some(&Stage::Pending));
        pending.find_map(|step| {
            Some((step, self.plan.steps[step].wiring.needs.iter().try_fold(true, lets)?))
        })
    }
}
