//! One item's way through a group: its worktree, its rounds, and its outcome.

use std::sync::Arc;

use minijinja::Value;

use super::{FlowEffects, Scope};
use crate::actors::engine::Inbox;
use crate::actors::landing::{Place, commit_message};
use crate::domain::agent::{Answer, Ending, Job, Leavings, Outcome};
use crate::domain::checks::Finding;
use crate::domain::entry::{Entry, Fact};
use crate::domain::flow::Msg;
use crate::domain::frame::Frame;
use crate::domain::ids::{Digest, Item};
use crate::domain::template::{CommandTemplate, Names};
use crate::domain::text::Json;
use crate::domain::wiring::{Group, Rounds};
use crate::error::{Error, Result};
use crate::journal::Row;

pub(super) struct Visit {
    item: Item,
    /// What its steps see in every round.
    names: Names,
    identity: Digest,
    round: u32,
    /// Those that earlier sittings used up, which do not count against `max`.
    spent: u32,
}

fn group_of(job: &Job) -> &Group {
    job.step.wiring.as_group().expect("only a group is visited")
}

impl FlowEffects {
    pub(super) fn begin_visit(
        &mut self,
        row: Row,
        names: &Names,
        past: &[Entry],
        inbox: &Inbox<Msg>,
    ) -> Result<()> {
        let (run, outer) = (self.run.clone(), &self.scopes[&row.item.scope]);
        let job = &run.steps[row.item.step].job;
        let (group, occurrence) = (group_of(job), row.occurrence.to_string());
        // Of the item alone, so that its steps keep their work when something that they read changes.
        let identity = outer.frame.identity.then([
            &*job.step.name,
            row.value.get(),
            &occurrence,
            &outer.frame.influence(job),
        ]);
        let (mut place, mut preparing) = (outer.place.clone(), None);
        if let Some(checkout) = &group.worktree {
            let branch = checkout
                .branch
                .as_ref()
                .map(|branch| names.fill("`branch`", branch))
                .transpose()?;
            let setup = checkout
                .setup
                .as_deref()
                .map(|setup| CommandTemplate::new(setup)?.fill("`setup`", names));
            let own =
                Arc::new(Place::new(format!("{}-{}", job.step.name, &identity.to_hex()[..12])));
            (place, preparing) = (Some(own.clone()), Some((own, branch, setup.transpose()?)));
        }
        let names = match &group.inputs {
            None => names.clone(),
            Some(inputs) => Names::default().with("inputs", inputs.values(names)?),
        };
        let (item, inbox) = (row.item.clone(), inbox.clone());
        let entered = self.next_round(
            Visit { item: row.item, names, identity, round: 0, spent: spent_rounds(group, past) },
            None,
            place,
        )?;
        match preparing {
            None => inbox.post(entered),
            Some((place, branch, setup)) => drop(actix::spawn(async move {
                inbox.post(match place.prepare(&run, item.step, branch, setup).await {
                    Ok(()) => entered,
                    Err(error) => Msg::ended(
                        item,
                        Ending::Finished(Outcome::derived(Answer::Error(error.to_string()))),
                    ),
                });
            })),
        }
        Ok(())
    }

    /// Makes the scope of the visit's next round, and returns the news of that.
    fn next_round(
        &mut self,
        mut visit: Visit,
        last: Option<&Frame>,
        place: Option<Arc<Place>>,
    ) -> Result<Msg> {
        let (plan, step) = (&self.file.plan, visit.item.step);
        visit.round += 1;
        let mut names = visit.names.clone();
        if group_of(&self.run.steps[step].job).rounds.is_some() {
            let answer = |member: usize| {
                let output =
                    last.and_then(|frame| frame.result(member)).map(|result| result.output());
                Ok((
                    plan.steps[member].name.clone(),
                    output.transpose()?.unwrap_or(Value::from(())),
                ))
            };
            let previous = plan.members(Some(step)).map(answer).collect::<Result<Vec<_>>>()?;
            names = names
                .with("round", visit.round.into())
                .with("previous", Value::from_pairs(previous));
        }
        let identity = visit.identity.then([&*visit.round.to_string()]);
        let frame = self.scopes[&visit.item.scope].frame.within(step, &names, identity);
        self.last_scope += 1;
        let entered =
            Msg::Entered { item: visit.item.clone(), scope: self.last_scope, round: visit.round };
        self.scopes.insert(self.last_scope, Scope { frame, place, visit: Some(visit) });
        Ok(entered)
    }

    pub(super) fn leave(&mut self, scope: u64, failure: Option<String>, inbox: &Inbox<Msg>) {
        let Some(Scope { frame, place, visit: Some(visit) }) = self.scopes.remove(&scope) else {
            return;
        };
        let (run, item) = (self.run.clone(), visit.item.clone());
        let job = run.steps[item.step].job.clone();
        let failure = match (failure, &group_of(&job).rounds) {
            (None, Some(rounds)) => {
                match has_had_its_last(rounds, &frame, visit.round.saturating_sub(visit.spent)) {
                    Ok(false) => match self.next_round(visit, Some(&frame), place.clone()) {
                        Ok(entered) => return inbox.post(entered),
                        Err(error) => Some(error.to_string()),
                    },
                    ended => ended.err().map(|error| error.to_string()),
                }
            }
            (failure, _) => failure,
        };
        let outcome = outcome_of(&job, &frame, failure);
        let outcome =
            outcome.unwrap_or_else(|error| Outcome::derived(Answer::Error(error.to_string())));
        let owns_place = group_of(&job).worktree.is_some();
        if !owns_place && job.checks.is_none() {
            return inbox.post(Msg::ended(item, Ending::Finished(outcome)));
        }
        let inbox = inbox.clone();
        actix::spawn(async move {
            let message = match outcome.output() {
                Some(output) => commit_message(&job.step.name, output),
                None => format!("{}: unfinished work on item {}", job.step.name, item.index),
            };
            let mut finding = Finding::Passed;
            if let Some(output) = outcome.output() {
                finding = run.check_group(&job, &frame, place.as_deref(), output, &message).await;
            }
            let closed = match place.filter(|_| owns_place) {
                Some(place) => place.close(&run, message).await,
                None => Ok(()),
            };
            let outcome = match (finding, closed) {
                (Finding::Failed(why) | Finding::Broken(why), _) => outcome.into_failure(why),
                (Finding::Passed, Err(error)) => outcome.into_failure(error.to_string()),
                (Finding::Passed, Ok(())) => outcome,
            };
            inbox.post(Msg::ended(item, Ending::Finished(outcome)));
        });
    }
}

fn spent_rounds(group: &Group, past: &[Entry]) -> u32 {
    let Some(Rounds { until: Some(_), max }) = &group.rounds else { return 0 };
    let (mut spent, mut reached) = (0, 0);
    for entry in past {
        match &entry.fact {
            Fact::Flow(Msg::Entered { round, .. }) => reached = *round,
            Fact::Flow(Msg::Finished { .. }) if reached >= spent + max => spent = reached,
            _ => {}
        }
    }
    spent
}

/// It is an error to run out of rounds.
fn has_had_its_last(Rounds { until, max }: &Rounds, frame: &Frame, round: u32) -> Result<bool> {
    let Some(until) = until else { return Ok(round >= *max) };
    match frame.names.is_true("`until`", until)? {
        false if round >= *max => {
            Err(Error::input(format!("`{until}` is still not true after {max} rounds")))
        }
        is_true => Ok(is_true),
    }
}

/// Its last step's.
fn outcome_of(job: &Job, frame: &Frame, failure: Option<String>) -> Result<Outcome> {
    let members = group_of(job).members.clone();
    let output =
        members.clone().last().and_then(|last| frame.result(last)).map(|last| last.output());
    let mut outcome = Outcome::derived(Answer::Output(Json::of(&output.transpose()?)));
    for result in members.filter_map(|member| frame.result(member)) {
        let Some(record) = result.telling_record()? else { continue };
        outcome.model = record.model.map_or(outcome.model, Into::into);
        let (exit_code, stderr) = (record.exit_code, record.stderr);
        outcome.leavings =
            exit_code.map(|_| Box::new(Leavings { output: None, exit_code, stderr }));
    }
    Ok(failure.into_iter().fold(outcome, Outcome::into_failure))
}
