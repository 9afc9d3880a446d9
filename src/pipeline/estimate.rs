//! What a pipeline would do and roughly cost, worked out without running it.

use serde::Serialize;

use crate::domain::checks::Check;
use crate::domain::money::{Usage, Usd};
use crate::domain::plan::{Plan, StepPlan};
use crate::domain::wiring::{Source, Work};

/// A guess for English prose. Other scripts and code take more tokens.
const BYTES_PER_TOKEN: u64 = 4;
/// What a request's own framing adds.
const TOKENS_PER_CALL: u64 = 8;
/// A guess for an answer, unless the output limit is lower.
const OUTPUT_TOKENS: u64 = 250;

/// A rough forecast: one call for each item, on the first model of the ladder.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    /// A pipeline's top-level steps, in the order written. Empty for `ask` and `map`.
    pub steps: Vec<PlannedStep>,
    /// How many items there are.
    pub items: u64,
    /// The ladder's models.
    pub models: Vec<String>,
    /// The URLs that data would be sent to.
    pub hosts: Vec<String>,
    /// The tools that agents would have.
    pub tools: Vec<String>,
    /// Guessed from the prompts' lengths.
    pub input_tokens: u64,
    /// Assumed; a sample measures it.
    pub output_tokens: u64,
    /// `None` if the model's price is not known.
    pub cost_usd: Option<f64>,
    /// The first item's prompt, as the model would see it.
    pub first_prompt: Option<String>,
}

impl Estimate {
    /// Returns what each uses.
    pub(crate) fn add_items(
        &mut self,
        items: u64,
        input_bytes: usize,
        output_limit: Option<u32>,
    ) -> Usage {
        let input_tokens = (input_bytes as u64).div_ceil(BYTES_PER_TOKEN) + TOKENS_PER_CALL;
        let output_tokens =
            output_limit.map_or(OUTPUT_TOKENS, |limit| OUTPUT_TOKENS.min(limit.into()));
        self.items += items;
        self.input_tokens += items * input_tokens;
        self.output_tokens += items * output_tokens;
        Usage { input_tokens, output_tokens, ..Usage::default() }
    }
}

/// One step of a pipeline, as far as can be told before it runs.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct PlannedStep {
    /// Its name.
    pub name: String,
    /// `prompt`, `run`, `approve`, `group` or `uses`.
    pub kind: &'static str,
    /// The steps beside it that it waits for.
    pub needs: Vec<String>,
    /// `None` if that depends on an earlier step.
    pub items: Option<u64>,
    /// Its ladder.
    pub models: Vec<String>,
    /// The tools that its agents have.
    pub tools: Vec<String>,
    /// Its command, and those of its checks and its worktree's setup, as they are written.
    pub commands: Vec<String>,
    /// In a few words each: its condition, rounds, worktree, merge and output file.
    pub notes: Vec<String>,
    /// For one call per item on the first rung, if the price and the items are known.
    pub cost_usd: Option<f64>,
    /// A group's own.
    pub steps: Vec<PlannedStep>,
}

impl PlannedStep {
    /// The members of `group`, or the top level. `costs` is by step.
    pub(crate) fn all(plan: &Plan, group: Option<usize>, costs: &[Option<Usd>]) -> Vec<Self> {
        let is_seen = |&at: &usize| !plan.steps[at].wiring.is_hidden();
        plan.members(group).filter(is_seen).map(|at| Self::new(plan, at, costs)).collect()
    }

    /// In one pass through its group.
    pub(crate) fn items_of(step: &StepPlan) -> Option<u64> {
        let wiring = &step.wiring;
        match &wiring.for_each {
            _ if wiring.group.is_none() && !wiring.is_listed_late => Some(step.items),
            Some(Source::Items(list)) if wiring.filter.is_none() => {
                list.as_array().map(|list| list.len() as u64)
            }
            Some(_) => None,
            None => Some(1),
        }
    }

    fn new(plan: &Plan, at: usize, costs: &[Option<Usd>]) -> Self {
        let (outer, group) = (&plan.steps[at], plan.steps[at].wiring.as_group());
        let own = group.filter(|group| group.is_wrapper).map_or(at, |group| group.members.start);
        let step = &plan.steps[own];
        let setup = group.and_then(|group| group.worktree.as_ref()?.setup.clone());
        let command = matches!(step.wiring.work, Work::Command { .. }).then(|| step.prompt.clone());
        let checks = step
            .checks
            .iter()
            .filter_map(|check| if let Check::Run(it) = check { Some(it.clone()) } else { None });
        let programs = step
            .ladder
            .iter()
            .filter_map(|model| Some(model.program.as_ref()?.command.join(" ")))
            .filter(|it| !it.is_empty());
        let wiring = &outer.wiring;
        let notes = [
            wiring.when.as_ref().or(wiring.filter.as_ref()).map(|when| format!("when {when}")),
            group.and_then(|group| group.rounds.as_ref()).map(|rounds| match &rounds.until {
                Some(until) => format!("up to {} rounds, until {until}", rounds.max),
                None => format!("{} rounds", rounds.max),
            }),
            group.and_then(|group| group.worktree.as_ref()).map(|_| "in worktrees".into()),
            plan.onto
                .as_ref()
                .filter(|_| wiring.merges || step.wiring.merges)
                .map(|onto| format!("lands on {onto}")),
            wiring.save.as_ref().map(|path| format!("saves {path}")),
        ];
        Self {
            name: outer.name.clone(),
            kind: match &step.wiring.work {
                Work::Command { .. } => "run",
                Work::Question => "approve",
                Work::Group(group) if group.inputs.is_some() => "uses",
                Work::Group(_) => "group",
                _ => "prompt",
            },
            needs: wiring.needs.iter().map(|&need| plan.steps[need].name.clone()).collect(),
            items: Self::items_of(outer),
            models: step.ladder.iter().map(|model| model.name.to_string()).collect(),
            tools: step.tools.clone(),
            commands: setup.into_iter().chain(command).chain(programs).chain(checks).collect(),
            notes: notes.into_iter().flatten().collect(),
            cost_usd: costs[own].map(Usd::dollars),
            steps: Self::all(plan, Some(own), costs),
        }
    }
}
