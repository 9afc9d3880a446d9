//! Fast-forwards one of the user's branches: first the ref, then the checkout that has it.
//!
//! The plan is kept in the repository meanwhile, so that whichever item comes next after a crash,
//! of whichever run, finishes it before it builds on the branch.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Forward;
use super::user_files::{self, IndexLock};
use crate::error::{Error, Result};
use crate::workspace::disk::{self, Lock, cannot, unless_missing};
use crate::workspace::git::{Git, text};
use crate::workspace::registry;

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub branch: String,
    pub from: String,
    pub to: String,
    /// The top of the checkout that has the branch.
    pub checkout: Option<PathBuf>,
}

pub fn plan_file(git: &Git) -> PathBuf {
    git.common.join("callsheet-advance.json")
}

pub fn advance(project: &Git, branch: &str, from: &str, to: &str) -> Result<Forward> {
    let _turn = take_turn(project)?;
    if registry::tip(project, branch)?.as_deref() != Some(from) {
        return Ok(Forward::Moved);
    }
    if is_being_rebased(project, branch) {
        return Ok(Forward::Blocked(format!("`{branch}` is being rebased; finish or abort that")));
    }
    let checkout = checkout_of(project, branch)?;
    let top = checkout.as_ref().map(|git| git.top.clone());
    let plan = Plan { branch: branch.into(), from: from.into(), to: to.into(), checkout: top };
    disk::write_json(&plan_file(project), &plan)?;
    let forward = match &checkout {
        Some(git) => move_with_files(git, &plan)?,
        None => move_ref(project, &plan)?,
    };
    disk::remove_file(&plan_file(project))?;
    Ok(forward)
}

/// Finishes what a crash has cut short, if anything.
pub fn mend(repository: &Git) -> Result<()> {
    take_turn(repository).map(drop)
}

fn take_turn(repository: &Git) -> Result<Lock> {
    let turn = Lock::exclusive(&repository.common.join("callsheet-advance"))?;
    let path = plan_file(repository);
    if let Some(bytes) = unless_missing(fs::read(&path)).map_err(cannot("read", &path))? {
        let plan = serde_json::from_slice(&bytes).map_err(|error| {
            Error::system(format!("the record of a merge is damaged ({error})"))
                .at(path.display())
                .next("delete it, and look over `git status`")
        })?;
        finish(repository, &plan)?;
        disk::remove_file(&path)?;
    }
    Ok(turn)
}

fn finish(repository: &Git, plan: &Plan) -> Result<()> {
    remove_if_ours(&registry::ref_lock(repository, &plan.branch), plan)?;
    let Some(top) = plan.checkout.as_ref().filter(|top| top.exists()) else { return Ok(()) };
    let git = Git::discover(top)?;
    remove_if_ours(&git.git_dir.join("HEAD.lock"), plan)?;
    let _files = Lock::exclusive(&git.lock_file())?;
    let lock = IndexLock::take(&git)?;
    let is_due = registry::tip(&git, &plan.branch)?.as_ref() == Some(&plan.to)
        && git.current_branch()?.as_ref() == Some(&plan.branch);
    if !is_due {
        return Ok(());
    }
    let Some(lock) = lock else {
        return Err(Error::system(IndexLock::why_taken(&git)).next("then resume the run"));
    };
    user_files::update(&git, &lock, &plan.from, &plan.to)
}

/// Git's lock on a ref is empty at first, and then holds the commit that the ref is to name.
fn remove_if_ours(lock: &Path, plan: &Plan) -> Result<()> {
    match fs::read(lock) {
        Ok(content) if plan.to.starts_with(&text(&content)) => disk::remove_file(lock),
        _ => Ok(()),
    }
}

fn checkout_of(project: &Git, branch: &str) -> Result<Option<Git>> {
    if project.current_branch()?.as_deref() == Some(branch) {
        return Ok(Some(project.clone()));
    }
    registry::checkout_of(project, branch)?.map(|top| Git::discover(&top)).transpose()
}

/// HEAD is detached during a rebase, which cannot end if its branch has moved.
fn is_being_rebased(git: &Git, branch: &str) -> bool {
    ["rebase-merge/head-name", "rebase-apply/head-name"].iter().any(|file| {
        fs::read(git.git_dir.join(file))
            .is_ok_and(|name| text(&name) == format!("refs/heads/{branch}"))
    })
}

fn move_with_files(git: &Git, plan: &Plan) -> Result<Forward> {
    let _files = Lock::exclusive(&git.lock_file())?;
    let Some(lock) = IndexLock::take(git)? else {
        return Ok(Forward::Blocked(IndexLock::why_taken(git)));
    };
    // The user may have switched just before the lock was ours.
    if git.current_branch()?.as_ref() != Some(&plan.branch) {
        return Ok(Forward::Moved);
    }
    if let Some(obstacle) = user_files::obstacle(git, &plan.from, &plan.to)? {
        return Ok(Forward::Blocked(obstacle));
    }
    let forward = move_ref(git, plan)?;
    if forward == Forward::Landed {
        user_files::update(git, &lock, &plan.from, &plan.to)?;
    }
    Ok(forward)
}

fn move_ref(git: &Git, Plan { branch, from, to, .. }: &Plan) -> Result<Forward> {
    let name = format!("refs/heads/{branch}");
    let args = ["update-ref", "-m", "callsheet: fast-forward", &name, to, from];
    let output = git.attempt(&args, b"")?;
    if output.status.success() {
        return Ok(Forward::Landed);
    }
    if registry::tip(git, branch)?.as_ref() != Some(from) {
        return Ok(Forward::Moved);
    }
    // Nothing was done, and a lock that stopped git must not later be taken for ours.
    disk::remove_file(&plan_file(git))?;
    Err(git.failure("update-ref", &output))
}
