//! A run's steps as users know them, with what each needs and where it stands.

use serde::Serialize;

use super::plan::Plan;
use super::report::{Items, StepStatus};
use super::tally::Tally;
use super::wiring::Work;

/// One step of a run. An `ask` or a `map` has only one.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GraphStep {
    /// Its number, with which the ids of its agents begin.
    pub id: usize,
    /// The number of the step that does its work: its own, unless it has `repeat` or `worktree`.
    pub works_as: usize,
    /// Its name, or `group.step`.
    pub name: String,
    /// `prompt`, `run`, `approve` or `steps`.
    pub kind: &'static str,
    /// The top-level step that it is in.
    pub within: Option<usize>,
    /// The steps beside it that must end first.
    pub needs: Vec<usize>,
    /// Its ladder.
    pub models: Vec<String>,
    /// `None` in a group, where it stands differently for each item.
    pub status: Option<StepStatus>,
    /// In a group, only those that have finished.
    pub items: Items,
}

impl GraphStep {
    pub(crate) fn all(plan: &Plan, tally: &Tally) -> Vec<Self> {
        let steps = plan.steps.iter().zip(&tally.steps).enumerate();
        let seen =
            steps.filter(|(id, (step, _))| !plan.is_wrapped(*id) && !step.wiring.is_hidden());
        seen.map(|(id, (step, tally))| {
            let wrapped = plan.members(Some(id)).find(|&member| plan.is_wrapped(member));
            let works_as = wrapped.unwrap_or(id);
            let worker = &plan.steps[works_as];
            Self {
                id,
                works_as,
                name: plan.path_of(id),
                kind: match worker.wiring.work {
                    Work::Agent => "prompt",
                    Work::Command { .. } => "run",
                    Work::Question => "approve",
                    Work::Group(_) | Work::Value(_) => "steps",
                },
                within: plan.and_its_groups(id).skip(1).last(),
                needs: step.wiring.needs.clone(),
                models: worker.ladder.iter().map(|model| model.name.to_string()).collect(),
                status: step.wiring.group.is_none().then_some(tally.status),
                items: tally.items,
            }
        })
        .collect()
    }
}
