//! Makes an item's checkout and removes it.

use super::item::{Item, Record, Stage};
use super::{advance, branch};
use crate::error::{Error, Result};
use crate::workspace::git::Git;
use crate::workspace::slot::{Parent, Slot};
use crate::workspace::{Checkout, disk, opening, registry, shelf};

pub fn open(slot: &Slot, project: &Parent, branch: Option<&str>) -> Result<(Checkout, bool)> {
    let is_open = |it: &Record| !matches!(it.stage, Stage::Closed { .. }) && slot.top.exists();
    let mut record = match slot.read_record()?.filter(is_open) {
        Some(record) => record,
        None => begin(slot, project, branch.unwrap_or(&slot.branch))?,
    };
    if record.common != project.git.common {
        // The project has moved.
        record.common = project.git.common.clone();
        slot.write_record(&record)?;
    }
    let item = Item::new(slot, record, &project.git)?;
    opening::point_at_git_dir(&item.git)?;
    Ok((opening::working_directory(&slot.top, &project.subfolder)?, !item.record.is_set_up))
}

/// The record of a checkout yet to be made, of the item's branch or else of HEAD.
fn begin(slot: &Slot, project: &Parent, branch: &str) -> Result<Record> {
    let git = &project.git;
    branch::check_name(git, branch)?;
    let kept = branch::own_tip(git, slot, branch)?;
    let (base, work) = match &kept {
        Some(tip) => (git.line(&["rev-parse", &format!("{tip}^")])?, tip.clone()),
        None => {
            // An empty commit claims the branch, so that no other item can.
            let head = opening::starting_point(project)?;
            let tree = format!("{head}^{{tree}}");
            let claim = branch::commit(git, slot, &tree, &head, branch::UNFINISHED)?;
            (head, claim)
        }
    };
    let record = Record {
        stage: Stage::Filling,
        common: git.common.clone(),
        branch: branch.to_owned(),
        base,
        files: work.clone(),
        work,
        is_set_up: false,
        // Nothing tells whether kept work was checked as it now is.
        has_changed: kept.is_some(),
        ready_for: None,
    };
    registry::remove(&git.common, &slot.top)?;
    disk::create_private_folder(&slot.folder)?;
    slot.write_record(&record)?;
    Ok(record)
}

pub fn set_up(item: &mut Item) -> Result<()> {
    if item.record.is_set_up {
        return Ok(());
    }
    item.disregard_files()?;
    item.record.is_set_up = true;
    item.save()
}

/// The record of work that is kept stays, so that a second call can name its branch too.
pub fn close(slot: &Slot, message: Option<&str>) -> Result<Option<String>> {
    let Some(mut record) = slot.read_record::<Record>()? else {
        // A crash came before the checkout was begun, or after it was removed.
        return disk::remove_folder(&slot.folder).map(|()| None);
    };
    if !matches!(record.stage, Stage::Closed { .. }) {
        let repository = shelf::repository(slot, &record.common)?.ok_or_else(|| {
            Error::system(format!("the repository {} has gone", record.common.display()))
                .next(format!("copy out what you want, then delete {}", slot.folder.display()))
        })?;
        record = keep_work(slot, record, &repository, message)?;
    }
    registry::remove(&record.common, &slot.top)?;
    if record.stage == (Stage::Closed { has_work: true }) {
        return Ok(Some(record.branch));
    }
    disk::remove_folder(&slot.folder).map(|()| None)
}

/// Names the branch only if the checkout was still there.
pub fn close_and_forget(slot: &Slot) -> Result<Option<String>> {
    let was_open = slot.top.exists();
    let branch = close(slot, None)?;
    disk::remove_folder(&slot.folder)?;
    Ok(branch.filter(|_| was_open))
}

/// Leaves the branch with the work that has not landed, or deletes it.
fn keep_work(slot: &Slot, mut record: Record, git: &Git, message: Option<&str>) -> Result<Record> {
    if record.stage == Stage::Working && slot.top.exists() {
        let mut item = Item::new(slot, record, git)?;
        if let Some(onto) = item.record.ready_for.clone() {
            advance::mend(git)?;
            item.notice_landing(&onto)?;
        }
        let (tree, files) = item.look()?;
        let differs_from = |commit| git.changes(commit, &tree).map(|changes| !changes.is_empty());
        if differs_from(&item.record.work)? || message.is_some() && differs_from(&item.record.base)?
        {
            item.commit((tree, files), message.unwrap_or(branch::UNFINISHED))?;
        }
        record = item.record;
    }
    let has_work = !git.changes(&record.base, &record.work)?.is_empty();
    if has_work {
        branch::set(git, slot, &record.branch, &record.work)?;
    } else {
        branch::delete(git, slot, &record.branch)?;
    }
    record.stage = Stage::Closed { has_work };
    slot.write_record(&record)?;
    Ok(record)
}
