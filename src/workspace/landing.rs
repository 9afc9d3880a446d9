//! Applies a child's changes to its parent's files: all of them, or none.
//!
//! The patch is made by a three-way merge, so changes that the parent already has are not made
//! twice, and a landing that a crash cut short can simply be repeated.

use std::fs;
use std::path::{Path, PathBuf};

use super::disk::{Lock, cannot};
use super::git::{Change, Git, Kind, complaint, paths};
use super::merge::{self, Merge, listed};
use super::slot::{Parent, Record, Slot, Stage};
use super::{Landing, registry, shelf, snapshot};
use crate::error::{Error, Result};

/// Why changes cannot land.
type Obstacle = String;

pub fn land(slot: &Slot) -> Result<Landing> {
    let not_open = || {
        Error::system(format!("no worktree is open at {}", slot.top.display()))
            .next("continue the child, which restores any work that was shelved")
    };
    let mut record = slot.load()?.ok_or_else(not_open)?;
    match record.stage {
        Stage::Filling { .. } | Stage::Shelved => return Err(not_open()),
        Stage::Landed => {}
        Stage::Working | Stage::Conflicted | Stage::Applying { .. } => {
            if let Some(conflict) = hand_over(slot, &mut record)? {
                return Ok(conflict);
            }
        }
    }
    shelf::remove_checkout(slot, &record)?;
    let files = record.landed;
    Ok(if files.is_empty() { Landing::Unchanged } else { Landing::Applied { files } })
}

/// Brings the record to `Landed`, or gives the conflict.
fn hand_over(slot: &Slot, record: &mut Record) -> Result<Option<Landing>> {
    let git = slot.git(record)?;
    let _files = Lock::exclusive(&git.lock_file())?;
    mend_parent(slot, record)?;
    let snapshot = snapshot::take(&git, slot)?;
    let work = shelf::commit_work(&git, slot, &snapshot.tree, &record.base)?;
    let left_out = [snapshot.left_out, snapshot::written_submodules(&git)?].concat();
    let changes = git.changes(&record.base, &work)?;

    let obstacle = if !left_out.is_empty() {
        Some(format!(
            "secrets and files in a submodule or a `.git` cannot land; remove: {}",
            listed(&left_out)
        ))
    } else if changes.is_empty() {
        None
    } else if let Some(unsettled) = merge::unsettled(&git, &record.base, &work, &changes)? {
        Some(unsettled)
    } else {
        merge_into_parent(slot, record, &work, &changes)?
    };
    let Some(why) = obstacle else { return slot.save(record, Stage::Landed).map(|()| None) };

    let patch = slot.folder.join("changes.patch");
    fs::write(&patch, git.patch(&record.base, &work)?).map_err(cannot("write", &patch))?;
    registry::set_branch(&git, &slot.branch, &work)?;
    slot.save(record, Stage::Conflicted)?;
    let (checkout, branch) = (slot.top.clone(), slot.branch.clone());
    Ok(Some(Landing::Conflict { why, patch, checkout, branch }))
}

fn merge_into_parent(
    slot: &Slot,
    record: &mut Record,
    work: &str,
    changes: &[Change],
) -> Result<Option<Obstacle>> {
    let Some(parent) = find_parent(slot, record)? else {
        return Ok(Some(format!("{} no longer exists", record.parent_dir.display())));
    };
    if let Some(obstacle) = out_of_bounds(slot, &parent, changes) {
        return Ok(Some(obstacle));
    }
    let _files = Lock::exclusive(&parent.git.lock_file())?;
    let merge = merge::merge(&parent.git, slot, &record.base, work)?;
    if !merge.is_clean {
        return Ok(Some(format!(
            "newer changes clash with the child's in {}; if continued, it finds both sides in its \
             checkout, and what to do in {}",
            listed(&merge.clashes),
            merge::NOTE,
        )));
    }
    let obstacle = apply(slot, record, &parent, &merge)?;
    if obstacle.is_none() {
        let inside = changes.iter().filter_map(|it| it.path.strip_prefix(&parent.subfolder).ok());
        record.landed = inside.map(|path| path.to_string_lossy().into_owned()).collect();
    }
    Ok(obstacle)
}

fn find_parent(slot: &Slot, record: &Record) -> Result<Option<Parent>> {
    record.parent_dir.exists().then(|| slot.parent_at(&record.parent_dir)).transpose()
}

fn out_of_bounds(slot: &Slot, parent: &Parent, changes: &[Change]) -> Option<Obstacle> {
    let own_folder = slot.own_folder_in(&parent.git.top);
    let is_allowed = |path: &PathBuf| {
        path.parent().is_some_and(|folder| folder.starts_with(&parent.subfolder))
            && !own_folder.is_some_and(|own| path.starts_with(own))
    };
    let paths = changes.iter().map(|change| change.path.clone());
    let outside: Vec<_> = paths.filter(|path| !is_allowed(path)).collect();
    (!outside.is_empty()).then(|| {
        format!(
            "changes outside the working directory, or to callsheet's data, cannot land; undo: {}",
            listed(&outside)
        )
    })
}

fn apply(
    slot: &Slot,
    record: &mut Record,
    parent: &Parent,
    merge: &Merge,
) -> Result<Option<Obstacle>> {
    let (git, Merge { checkpoint, tree, .. }) = (&parent.git, merge);
    let changes = git.changes(checkpoint, tree)?;
    if changes.is_empty() {
        return Ok(None);
    }
    // The merge follows a file that the parent has moved, perhaps out of bounds.
    if let Some(obstacle) = out_of_bounds(slot, parent, &changes) {
        return Ok(Some(obstacle));
    }
    let patch = git.patch(checkpoint, tree)?;
    let mut output = git.attempt(&["apply", "--check", "--binary"], &patch)?;
    if output.status.success() {
        slot.save(
            record,
            Stage::Applying { checkpoint: checkpoint.clone(), merged: tree.clone() },
        )?;
        output = git.attempt(&["apply", "--binary"], &patch)?;
        if !output.status.success() {
            roll_back(git, slot, checkpoint, &changes)?;
        }
        // Git removes a folder with its last file.
        fs::create_dir_all(&record.parent_dir).map_err(cannot("create", &record.parent_dir))?;
    }
    Ok((!output.status.success())
        .then(|| format!("the patch does not apply: {}", complaint(&output))))
}

/// The check cannot foresee a folder that is read-only, or that ignored files keep in the way.
fn roll_back(git: &Git, slot: &Slot, checkpoint: &str, changes: &[Change]) -> Result<()> {
    for added in paths(changes, |kind| kind == Kind::Added) {
        // Fails for those that were never written.
        let _ = fs::remove_file(git.top.join(added));
    }
    restore(git, slot, checkpoint, &paths(changes, |kind| kind != Kind::Added))
}

/// `git apply` deletes every file it changes before it writes any. This puts back those that a
/// crash in between has left missing.
pub fn mend_parent(slot: &Slot, record: &Record) -> Result<()> {
    let Stage::Applying { checkpoint, merged } = &record.stage else { return Ok(()) };
    let Some(Parent { git, .. }) = find_parent(slot, record)? else { return Ok(()) };
    let _files = Lock::exclusive(&git.lock_file())?;
    let changes = git.changes(checkpoint, merged)?;
    let mut missing = paths(&changes, |kind| kind == Kind::Modified);
    missing.retain(|path| git.top.join(path).symlink_metadata().is_err());
    restore(&git, slot, checkpoint, &missing)
}

fn restore(git: &Git, slot: &Slot, checkpoint: &str, files: &[&Path]) -> Result<()> {
    let git = git.with_index(slot.scratch_index()?);
    git.line(&["read-tree", checkpoint])?;
    // Files that are still as they were need no writing, which may be the very thing that fails.
    git.attempt(&["update-index", "-q", "--ignore-submodules", "--refresh"], b"")?;
    git.run_on(&["checkout-index", "--force", "-z", "--stdin"], files).map_err(|error| {
        error.next(format!(
            "the files as they were are in the commit {checkpoint}; restore them from it"
        ))
    })
}
