//! The pipeline's engine: turns the machine's counts into rows from the run file, and rows into
//! agents.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use actix::Addr;
use tokio::sync::oneshot;

use super::engine::{Effects, Inbox};
use super::supervisor::{Call, Supervisor};
use super::{Run, router};
use crate::domain::agent::{self, Agent, Beginning, Opening};
use crate::domain::checks::Checks;
use crate::domain::entry::Fact;
use crate::domain::flow::{Cmd, Flow, Msg};
use crate::domain::ids::AgentId;
use crate::domain::replay::fold_agent;
use crate::domain::report::Verdict;
use crate::domain::routing::{Cause, Question};
use crate::domain::template::Prompts;
use crate::domain::text::Text;
use crate::engine::{DriveExit, OnCancel};
use crate::error::{Error, Result};
use crate::journal::{Index, Row, RunFile, Store};

/// Rows that are read ahead of the agents.
const READ_AHEAD: usize = 64;
/// Rows that are looked up for reuse between two commits.
const SEARCH_BATCH: usize = 2048;

pub(super) struct FlowEffects {
    pub run: Arc<Run>,
    pub file: Rc<RunFile>,
    pub store: Store,
    pub supervisor: Addr<Supervisor>,
    /// Whether agents may have a past in the journal.
    pub resuming: bool,
    pub step: Option<OpenStep>,
    /// What a person's turn begins with, if it has not begun.
    pub opening: Option<Arc<Opening>>,
    pub done: Option<oneshot::Sender<Result<Verdict>>>,
}

pub(super) struct OpenStep {
    prompts: Prompts,
    rows: VecDeque<Row>,
    /// The index to read on from.
    cursor: u64,
    index: Option<Index>,
    rechecks: bool,
}

impl Effects for FlowEffects {
    type Machine = Flow;

    fn fact(msg: &Msg) -> (Option<AgentId>, Fact) {
        (msg.item().map(|item| item.agent.clone()), Fact::Flow(msg.clone()))
    }

    fn carry_out(&mut self, cmd: Cmd, inbox: &Inbox<Msg>) -> Result<()> {
        match cmd {
            Cmd::Open { step } => {
                let prompts = self.run.steps[step].job.prompts()?;
                self.step = Some(OpenStep {
                    prompts,
                    rows: VecDeque::new(),
                    cursor: 0,
                    index: None,
                    rechecks: false,
                });
                let items = self
                    .run
                    .journal
                    .tally()
                    .steps
                    .get(step)
                    .map(|step| step.items)
                    .unwrap_or_default();
                inbox.post(Msg::Opened { step, total: items.total, done: items.ok });
            }
            Cmd::Search { step, from } => {
                let (mut news, next) = self.search(step, from)?;
                // Going first lets the next batch be looked up while this one is written. The last
                // goes last, or rows that have an answer would be started.
                news.insert(
                    if next.is_some() { 0 } else { news.len() },
                    Msg::Searched { step, next },
                );
                news.into_iter().for_each(|msg| inbox.post(msg));
            }
            Cmd::Spawn { step, count } => (0..count).try_for_each(|_| self.spawn_next(step))?,
            Cmd::Record(msg) => inbox.post(msg),
            Cmd::SetSlots(slots) => self.supervisor.do_send(Call::SetSlots(slots)),
            Cmd::PassOnDecisions => self.supervisor.do_send(Call::PassOnDecisions),
            Cmd::StopCalling => self.run.closing.cancel(),
            Cmd::CancelAgents => {
                self.run.closing.cancel();
                self.supervisor.do_send(Call::CancelAll(OnCancel::Unwind {
                    grace: self.file.plan.timeouts.grace,
                }));
            }
        }
        Ok(())
    }

    fn exited(&mut self, flow: &Flow, exit: Result<DriveExit>) {
        let verdict = exit.and_then(|exit| match exit {
            DriveExit::Closed => {
                Err(Error::system("the run's engine crashed; this is a bug in callsheet"))
            }
            _ => Ok(flow.verdict()),
        });
        self.done.take().map(|done| done.send(verdict));
    }
}

impl FlowEffects {
    /// The endings of a batch of rows that earlier runs have answered, and where to go on from.
    fn search(&mut self, step: usize, from: u64) -> Result<(Vec<Msg>, Option<u64>)> {
        let key = self.file.plan.steps[step].reuse_key.as_deref();
        let Some((open, key)) = self.step.as_mut().zip(key) else { return Ok((Vec::new(), None)) };
        if from == 0 && self.store.ids()?.len() > 1 {
            let mut index = Index::open(&self.store)?;
            open.index = index.gather_answers(key, &self.file.id)?.then_some(index);
        }
        // An answer that has to pass a check again needs an agent, and is looked up as that starts.
        let rechecks =
            self.run.steps[step].job.checks.as_ref().is_some_and(Checks::any_may_have_changed);
        let Some(index) = open.index.as_mut().filter(|_| !rechecks) else {
            open.rechecks = open.index.is_some();
            return Ok((Vec::new(), None));
        };
        let rows = self.file.pending_rows(step, from, SEARCH_BATCH)?;
        let next = rows.get(SEARCH_BATCH - 1).map(|last| last.item.index + 1);
        let finished = |(row, outcome): (Row, _)| Msg::Finished {
            item: row.item,
            outcome,
            reused: true,
            rechecked: false,
        };
        Ok((index.answers(key, rows)?.into_iter().map(finished).collect(), next))
    }

    fn spawn_next(&mut self, step: usize) -> Result<()> {
        let missing =
            || Error::system("the run file is damaged: it has fewer rows than its plan says");
        let open = self.step.as_mut().ok_or_else(missing)?;
        if open.rows.is_empty() {
            open.rows = self.file.pending_rows(step, open.cursor, READ_AHEAD)?.into();
        }
        let row = open.rows.pop_front().ok_or_else(missing)?;
        let (item, run) = (row.item.clone(), &self.run);
        open.cursor = item.index + 1;

        let (job, index, metering) = (&run.steps[step].job, item.index, run.metering);
        let past = if self.resuming { self.file.history(&item.agent)? } else { Vec::new() };
        let start = if past.iter().any(|entry| matches!(entry.fact, Fact::Agent(_))) {
            let is_fork = run.has_inherited(&past);
            (fold_agent(job.clone(), past)?, agent::Msg::Resumed { index, metering, is_fork })
        } else {
            let rendered = open.prompts.render(&row.value, index)?;
            let mut beginning = Beginning::new(index, Text::new(&rendered.prompt), metering);
            beginning.system = rendered.system.and_then(|own| job.system_prompt(Some(&own)));
            beginning.item =
                job.checks.as_ref().filter(|all| all.use_the_row()).map(|_| row.value.clone());
            beginning.opening = self.opening.take();
            if job.step.ladder.len() > 1 && beginning.opening.is_none() {
                let question = Question {
                    cause: Cause::NewItem,
                    from: 0,
                    open: (0..job.step.ladder.len()).collect(),
                };
                beginning.verdict = router::verdict(run, job, &question);
            }
            if let (Some(earlier), Some(key), true) =
                (&mut open.index, &job.step.reuse_key, open.rechecks)
            {
                beginning.reused =
                    earlier.answers(key, vec![row])?.pop().map(|(_, outcome)| outcome);
            }
            (Agent::new(job.clone()), agent::Msg::Started(Box::new(beginning)))
        };
        self.supervisor.do_send(Call::SpawnItem { item, start: Box::new(start) });
        Ok(())
    }
}
