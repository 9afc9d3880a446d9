//! Answering and awaiting a run that another process may own.

use std::time::{Duration, Instant};

use super::events::LOOK_EVERY;
use super::{Callsheet, Run, blocking};
use crate::actors::now;
use crate::control::{Line, Reply, Request};
use crate::domain::entry::Fact;
use crate::domain::flow::Msg;
use crate::domain::permissions::{Approval, Decision};
use crate::domain::report::{Report, Status};
use crate::domain::tally::Tally;
use crate::error::{Error, Result};
use crate::journal::{Ownership, RunFile, Writer};
use crate::pipeline::RunOptions;

/// An owner has no socket while it starts, which can take as long as loading a model, or ends.
const PATIENCE: Duration = Duration::from_mins(3);
pub(super) const LOOK_AGAIN: Duration = Duration::from_millis(10);

/// Which of a run's approvals an answer is for.
#[derive(Clone, Debug)]
pub enum Which {
    /// The one that waits. It is an error if several do.
    TheOnlyOne,
    /// The one with this id or `call_id`, or whose id starts so.
    Named(String),
    /// All that wait now.
    All,
}

/// What [`Callsheet::decide`] did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Decided {
    /// The run's whole id.
    pub run: String,
    /// Those that were answered.
    pub approvals: Vec<Approval>,
    /// Whether a process owns the run. If none does, the answer takes effect when it is resumed.
    pub is_live: bool,
}

pub(super) enum Reached {
    Live(Line),
    Free(Ownership),
}

impl Callsheet {
    /// Answers a run's approvals, and returns once that is on disk.
    pub async fn decide(&self, run: &str, which: &Which, decision: Decision) -> Result<Decided> {
        let run = self.store.find(run)?;
        let mut approvals = which.pick(&run, self.stored_report(&run).await?.approvals)?;
        let ids: Vec<String> = approvals.iter().map(|approval| approval.id.clone()).collect();
        let request = Request::Decide { ids: ids.clone(), decision: decision.clone() };
        let (answered, is_live) = loop {
            match self.reach(&run).await? {
                Reached::Free(owner) => {
                    break (blocking(move || decide(&owner, ids, decision)).await?, false);
                }
                Reached::Live(line) => {
                    if let Reply::Done(answered) = line.send(&request).await {
                        break (answered, true);
                    }
                }
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        };
        approvals.retain(|approval| answered.contains(&approval.id));
        if approvals.is_empty() {
            return Err(too_late(&run));
        }
        Ok(Decided { run, approvals, is_live })
    }

    /// As [`Self::resume`], but failed items stay so, and it is `None` rather than an error if
    /// another process has it going, or if it has ended and been told nothing since.
    pub async fn revive(&self, run: &str, wishes: RunOptions) -> Result<Option<Run>> {
        match self.reach(&self.store.find(run)?).await? {
            // It was cancelled, or run to its end, while the caller was on its way.
            Reached::Free(owner) if has_ended(&owner)? => Ok(None),
            Reached::Free(owner) => self.go_on(owner, wishes, true).await.map(Some),
            Reached::Live(_) => Ok(None),
        }
    }

    pub(super) async fn reach(&self, run: &str) -> Result<Reached> {
        let (socket, began) = (self.store.socket(run), Instant::now());
        while began.elapsed() < PATIENCE {
            if let Some(owner) = self.store.try_own(run)? {
                return Ok(Reached::Free(owner));
            }
            if let Ok(line) = Line::open(&socket) {
                return Ok(Reached::Live(line));
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
        Err(Error::system(format!("run {run} does not answer on {}", socket.display()))
            .next("stop its process, and try again"))
    }

    /// Waits until the run has begun and no process owns it, and says where it then stands.
    pub async fn wait(&self, run: &str) -> Result<Report> {
        let run = self.store.find(run)?;
        loop {
            let (store, id) = (self.store.clone(), run.clone());
            tokio::task::spawn_blocking(move || store.wait_until_free(&id))
                .await
                .map_err(Error::system)?;
            match self.stored_report(&run).await? {
                report if report.status == Status::Running => {}
                report if report.status == Status::Queued => tokio::time::sleep(LOOK_EVERY).await,
                report => return Ok(report),
            }
        }
    }

    async fn stored_report(&self, run: &str) -> Result<Report> {
        let stored = self.open(run)?;
        blocking(move || stored.report()).await
    }
}

fn has_ended(owner: &Ownership) -> Result<bool> {
    Ok(matches!(RunFile::open(&owner.path)?.last_entry()?.fact, Fact::Ended(_)))
}

/// For a run that is not under way. Returns those of `ids` that were still waiting.
fn decide(owner: &Ownership, mut ids: Vec<String>, decision: Decision) -> Result<Vec<String>> {
    let file = RunFile::open(&owner.path)?;
    let (tally, _) = file.tally()?;
    tally.approvals.keep_pending(&mut ids);
    if !ids.is_empty() {
        append(owner, &file, tally, Fact::Flow(Msg::Decided { ids: ids.clone(), decision }))?;
    }
    Ok(ids)
}

/// Adds a fact to the journal of a run that is not under way.
pub(super) fn append(owner: &Ownership, file: &RunFile, tally: Tally, fact: Fact) -> Result<()> {
    let writer = Writer::start(owner, file.last_entry()?.last_seq(), tally, 1)?;
    writer.journal().append(now(), None, fact);
    writer.journal().flush()
}

pub(super) fn too_late(run: &str) -> Error {
    Error::input("another answer came first").next(format!("`callsheet logs {run}` shows it"))
}

impl Which {
    pub(super) fn pick(&self, run: &str, mut pending: Vec<Approval>) -> Result<Vec<Approval>> {
        let see = format!("`callsheet show {run}` lists what it waits for");
        if let Self::Named(name) = self {
            let is_call_id = pending.iter().any(|open| open.call_id == *name);
            pending.retain(|open| match is_call_id {
                true => open.call_id == *name,
                false => !name.is_empty() && open.id.starts_with(name),
            });
        }
        match (self, pending.len()) {
            (Self::Named(name), 0) => {
                Err(Error::input(format!("run {run} waits for no approval `{name}`")).next(see))
            }
            (_, 0) => Err(Error::input(format!("run {run} waits for no approval"))
                .next(format!("`callsheet show {run}` says where it stands"))),
            (Self::All, _) | (_, 1) => Ok(pending),
            (_, many) => {
                let ids: Vec<_> = pending.iter().take(5).map(|open| open.id.as_str()).collect();
                let more = if many > ids.len() { ", …" } else { "" };
                Err(Error::input(format!(
                    "that could be any of {many} approvals: {}{more}",
                    ids.join(", ")
                ))
                .next(format!("name one, or answer them all with --all; {see}")))
            }
        }
    }
}
