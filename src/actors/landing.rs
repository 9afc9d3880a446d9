//! An item's own checkout, and the queue in which finished work lands one at a time.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::Run;
use crate::blocking::blocking;
use crate::domain::agent::Job;
use crate::domain::checks::Finding;
use crate::domain::frame::Frame;
use crate::domain::text::Json;
use crate::error::{Error, Result};
use crate::tools::Toolbox;
use crate::workspace::{Branches, CaughtUp, Forward};

pub(super) struct Place {
    name: String,
    /// Its group's tools, at work in here.
    toolbox: OnceLock<Toolbox>,
}

impl Place {
    pub fn new(name: String) -> Self {
        Self { name, toolbox: OnceLock::new() }
    }

    pub async fn prepare(
        &self,
        run: &Arc<Run>,
        step: usize,
        branch: Option<String>,
        setup: Option<String>,
    ) -> Result<()> {
        let (checkout, needs_setup) =
            self.git(run, move |all, name| all.open(name, branch.as_deref())).await?;
        let toolbox = run.steps[step].toolbox.for_item().in_worktree(&checkout, setup.clone())?;
        if setup.is_some() && needs_setup {
            toolbox.set_up(setup.as_deref()).await?;
            self.git(run, Branches::set_up).await?;
        }
        self.toolbox.get_or_init(|| toolbox);
        Ok(())
    }

    pub fn dir(&self) -> Option<&Path> {
        self.toolbox.get()?.dir()
    }

    /// `toolbox`, at work in here.
    pub fn lend(&self, toolbox: &Toolbox) -> Result<Toolbox> {
        let own = self.toolbox.get().ok_or_else(|| Error::system("its worktree is not ready"))?;
        Ok(toolbox.beside(own))
    }

    pub async fn close(&self, run: &Arc<Run>, message: String) -> Result<()> {
        let branch = self.git(run, move |all, name| all.close(name, &message)).await?;
        branch.map(|branch| run.unlanded.insert(branch));
        Ok(())
    }

    /// Merges the branch in, makes `checks` again if that brought anything, and fast-forwards.
    pub async fn land(
        &self,
        run: &Arc<Run>,
        toolbox: &Toolbox,
        checks: (&[String], &Json),
        message: &str,
    ) -> Finding {
        let _turn = run.merge_queue.lock().await;
        let onto: Arc<str> = run.steps[0].job.plan.onto.as_deref().unwrap_or_default().into();
        let attempt = async || -> Result<Option<Finding>> {
            let (branch, message) = (onto.clone(), message.to_owned());
            match self.git(run, move |all, name| all.catch_up(name, &branch, &message)).await? {
                CaughtUp::NothingToLand => return Ok(Some(Finding::Passed)),
                CaughtUp::Conflict(what) => return Ok(Some(Finding::Failed(what))),
                CaughtUp::Ready { has_changed: false } => {}
                CaughtUp::Ready { has_changed: true } => {
                    match toolbox.check_all(checks.0, checks.1).await {
                        Finding::Passed => {}
                        Finding::Failed(why) => {
                            return Ok(Some(Finding::Failed(format!(
                                "other work has landed on {onto} and is now in your files, and with that {why}"
                            ))));
                        }
                        broken => return Ok(Some(broken)),
                    }
                }
            }
            let branch = onto.clone();
            Ok(match self.git(run, move |all, name| all.fast_forward(name, &branch)).await? {
                Forward::Landed => Some(Finding::Passed),
                Forward::Blocked(why) => Some(Finding::Broken(why)),
                Forward::Moved => None,
            })
        };
        loop {
            if let Some(finding) =
                attempt().await.unwrap_or_else(|error| Some(Finding::Broken(error.to_string())))
            {
                return finding;
            }
        }
    }

    async fn git<T: Send + 'static>(
        &self,
        run: &Arc<Run>,
        work: impl FnOnce(&Branches, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (run, name) = (run.clone(), self.name.clone());
        blocking(move || work(&run.branches, &name)).await
    }
}

/// The step's name, and the start of what the item says it did.
pub(super) fn commit_message(step: &str, output: &Json) -> String {
    let said = output.to_plain();
    let words = said.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
    let subject: String =
        words.trim().chars().filter(|letter| !letter.is_control()).take(72).collect();
    format!("{step}: {subject}").trim_end_matches([':', ' ']).to_owned()
}

impl Run {
    /// A group's own checks, and its merge. That makes its members' commands again too.
    pub(super) async fn check_group(
        self: &Arc<Self>,
        job: &Job,
        frame: &Frame,
        place: Option<&Place>,
        output: &Json,
        message: &str,
    ) -> Finding {
        let prepare = || -> Result<_> {
            let toolbox = &self.steps[job.step_index].toolbox;
            let toolbox = place.map_or(Ok(toolbox.for_item()), |place| place.lend(toolbox))?;
            let commands = |job: &Job, output: &Json| {
                job.checks.as_ref().map_or(Ok(Vec::new()), |all| all.commands(&frame.names, output))
            };
            let (own, mut members) = (commands(job, output)?, Vec::new());
            for member in job.plan.members(Some(job.step_index)).filter(|_| job.step.wiring.merges)
            {
                let member_job = &self.steps[member].job;
                if let Some(result) = frame.result(member).filter(|result| !result.has_rows) {
                    members.extend(commands(member_job, &Json::of(&result.output()?))?);
                }
            }
            Ok((toolbox, own, members))
        };
        let (toolbox, own, members) = match prepare() {
            Ok(prepared) => prepared,
            Err(error) => return Finding::Broken(error.to_string()),
        };
        match (toolbox.check_all(&own, output).await, place.filter(|_| job.step.wiring.merges)) {
            (Finding::Passed, Some(place)) => {
                place.land(self, &toolbox, (&[members, own].concat(), output), message).await
            }
            (finding, _) => finding,
        }
    }
}
