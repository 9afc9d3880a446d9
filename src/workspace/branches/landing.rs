//! The two halves of landing an item's work, between which its checks are made again.

use super::item::Item;
use super::{CaughtUp, Forward, advance};
use crate::error::{Error, Result};
use crate::workspace::git::{Change, Git};
use crate::workspace::merge::{self, NOTE, listed};
use crate::workspace::registry;
use crate::workspace::slot::Parent;

pub fn catch_up(item: &mut Item, project: &Parent, onto: &str, message: &str) -> Result<CaughtUp> {
    advance::mend(&project.git)?;
    let tip = registry::tip(&item.git, onto)?.ok_or_else(|| {
        Error::input(format!("the branch `{onto}`, which work is to land on, does not exist"))
            .at(project.git.top.display())
            .next("create it again, and resume the run")
    })?;
    item.notice_landing(onto)?;
    item.commit(item.look()?, message)?;

    let changes = item.git.changes(&item.record.base, &item.record.work)?;
    if changes.is_empty() {
        return Ok(CaughtUp::NothingToLand);
    }
    if let Some(obstacle) = must_be_mended(item, project, &changes)? {
        return Ok(CaughtUp::Conflict(obstacle));
    }
    if item.record.base != tip {
        if let Some(conflict) = merge_tip(item, project, &tip, message)? {
            return Ok(CaughtUp::Conflict(conflict));
        }
        if item.git.changes(&tip, &item.record.work)?.is_empty() {
            return Ok(CaughtUp::NothingToLand);
        }
    }
    item.record.ready_for = Some(onto.to_owned());
    item.save()?;
    Ok(CaughtUp::Ready { has_changed: item.record.has_changed })
}

pub fn fast_forward(item: &mut Item, project: &Git, onto: &str) -> Result<Forward> {
    advance::mend(project)?;
    if item.notice_landing(onto)? {
        return Ok(Forward::Landed);
    }
    // The user may also have taken work that had landed off the branch again.
    if item.record.ready_for.as_deref() != Some(onto) || item.record.base == item.record.work {
        return Ok(Forward::Moved);
    }
    item.disregard_files()?;
    item.save()?;
    let forward = advance::advance(project, onto, &item.record.base, &item.record.work)?;
    if forward == Forward::Landed {
        item.record_landing()?;
    }
    Ok(forward)
}

fn must_be_mended(item: &Item, project: &Parent, changes: &[Change]) -> Result<Option<String>> {
    if let Some(data) = item.slot.own_folder_in(&project.git.top)
        && changes.iter().any(|change| change.path.starts_with(data))
    {
        let data = data.display();
        return Ok(Some(format!("callsheet keeps its data in {data}; undo your changes there")));
    }
    merge::unsettled(&item.git, &item.record.base, &item.record.work, changes)
}

/// Moves the work onto `tip` even if they clash, so that editing files is enough to settle it.
fn merge_tip(
    item: &mut Item,
    project: &Parent,
    tip: &str,
    message: &str,
) -> Result<Option<String>> {
    let (git, work) = (&item.git, &item.record.work);
    let newer = format!("{tip}^{{tree}}");
    let merge = merge::merge_with(git, item.slot, &newer, &item.record.base, work)?;
    if merge.is_clean {
        return item.move_to(tip, &merge.tree, message).map(|()| None);
    }
    let marked = merge::marked_files(git, tip, &merge.tree)?;
    let (tree, advice) =
        if !marked.is_empty() && merge.clashes.iter().all(|path| marked.contains(path)) {
            let advice = "both sides are there between conflict markers; edit each file to keep \
                          what both meant, and remove the markers";
            (merge.tree.clone(), advice.to_owned())
        } else {
            let tree = merge::with_note(git, item.slot, &merge, &project.subfolder, work)?;
            (tree, format!("settle them as {NOTE} says, and delete it"))
        };
    item.move_to(tip, &tree, message)?;
    Ok(Some(format!("newer changes clash with yours in {}; {advice}", listed(&merge.clashes))))
}
