//! Keeps a child's work on a branch: a commit of its base, and on top one of its changes.

use std::path::Path;

use super::disk::{self, Lock};
use super::git::Git;
use super::slot::{Record, Slot, Stage};
use super::{landing, registry, snapshot};
use crate::error::{Error, Result};

pub fn shelve(slot: &Slot) -> Result<Option<String>> {
    let Some(mut record) = slot.load()? else {
        // A crash came before the checkout was begun, or after it was removed.
        return disk::remove_folder(&slot.folder).map(|()| None);
    };
    match record.stage {
        // The checkout holds nothing that is not kept elsewhere.
        Stage::Filling { .. } | Stage::Shelved | Stage::Landed => {}
        _ if !slot.top.exists() => {}
        _ => keep_changes(slot, &mut record)?,
    }
    remove_checkout(slot, &record)?;
    let is_kept = match repository(slot, &record.common)? {
        Some(git) => registry::tip(&git, &slot.branch)?.is_some(),
        None => false,
    };
    disk::remove_folder(&slot.folder)?;
    Ok(is_kept.then(|| slot.branch.clone()))
}

fn keep_changes(slot: &Slot, record: &mut Record) -> Result<()> {
    let git = slot.git(record)?;
    let _files = Lock::exclusive(&git.lock_file())?;
    landing::mend_parent(slot, record)?;
    let tree = snapshot::take(&git, slot)?.tree;
    if git.changes(&record.base, &tree)?.is_empty() {
        registry::delete_branch(&git, &slot.branch)?;
    } else {
        registry::set_branch(&git, &slot.branch, &commit_work(&git, slot, &tree, &record.base)?)?;
    }
    slot.save(record, Stage::Shelved)
}

/// Also deletes the branch of work that has landed. Leaves the record.
pub fn remove_checkout(slot: &Slot, record: &Record) -> Result<()> {
    if record.stage == Stage::Landed
        && let Some(git) = repository(slot, &record.common)?
    {
        registry::delete_branch(&git, &slot.branch)?;
    }
    registry::remove(&record.common, &slot.top)
}

/// Git for work on refs, which needs no checkout. None if the project has gone.
pub fn repository(slot: &Slot, common: &Path) -> Result<Option<Git>> {
    common.exists().then(|| Git::new(&slot.folder, common, common)).transpose()
}

/// The base and the tip of the child's branch, if it has one.
pub fn find(git: &Git, slot: &Slot) -> Result<Option<(String, String)>> {
    let Some(tip) = registry::tip(git, &slot.branch)? else { return Ok(None) };
    // The user may have added commits, so the base need not be the tip's parent.
    let subject = format!("--grep={}", base_subject(slot));
    let base = git.line(&["rev-list", "-1", "--fixed-strings", &subject, &tip, "--"])?;
    if base.is_empty() {
        return Err(Error::input(format!("the branch `{}` has lost its base commit", slot.branch))
            .next("rename or delete the branch, and the child starts afresh"));
    }
    Ok(Some((base, tip)))
}

pub fn commit_base(git: &Git, slot: &Slot, tree: &str, parent: &str) -> Result<String> {
    git.commit(tree, parent, &base_subject(slot))
}

pub fn commit_work(git: &Git, slot: &Slot, tree: &str, base: &str) -> Result<String> {
    git.commit(tree, base, &format!("Work of `{}`", slot.branch))
}

fn base_subject(slot: &Slot) -> String {
    format!("Base of `{}`", slot.branch)
}
