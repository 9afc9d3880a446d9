//! An item's record, and how its work is told from whatever else is in its checkout.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::branch;
use crate::error::{Error, Result};
use crate::workspace::disk::{self, Lock};
use crate::workspace::git::Git;
use crate::workspace::slot::Slot;
use crate::workspace::{opening, registry, snapshot};

/// Saved before each step that a crash could leave half done.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub stage: Stage,
    /// The repository's shared git dir.
    pub common: PathBuf,
    pub branch: String,
    /// The commit that the work is measured from.
    pub base: String,
    /// The work so far: a commit on top of `base`, or `base` itself once it has landed.
    pub work: String,
    /// The checkout's files when last seen: those of `work`, and what setup and checks have left.
    pub files: String,
    pub is_set_up: bool,
    /// Whether other work has come in. Only landing clears it.
    pub has_changed: bool,
    /// The branch that `work` is ready to land on.
    pub ready_for: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// `files` are being written to the checkout.
    Filling,
    Working,
    /// The checkout is only to be removed.
    Closed {
        has_work: bool,
    },
}

/// An item whose checkout is open. Its children cannot land in it while this is held.
pub struct Item<'a> {
    pub slot: &'a Slot,
    pub record: Record,
    pub git: Git,
    _files: Lock,
}

impl<'a> Item<'a> {
    pub fn load(slot: &'a Slot, repository: &Git) -> Result<Self> {
        match slot.read_record::<Record>()? {
            Some(record) if !matches!(record.stage, Stage::Closed { .. }) => {
                Self::new(slot, record, repository)
            }
            _ => Err(Error::system(format!("no worktree is open at {}", slot.top.display()))
                .next("resume the run, which checks the item's branch out again")),
        }
    }

    pub fn new(slot: &'a Slot, mut record: Record, repository: &Git) -> Result<Self> {
        if record.stage == Stage::Filling {
            fill(slot, &mut record, repository)?;
        }
        let git = slot.git_of(&record.common)?;
        Ok(Self { slot, record, _files: Lock::exclusive(&git.lock_file())?, git })
    }

    pub fn save(&self) -> Result<()> {
        self.slot.write_record(&self.record)
    }

    /// From now on, what is in the checkout counts as work only if it changes again.
    pub fn disregard_files(&mut self) -> Result<()> {
        self.record.files = snapshot::take(&self.git, self.slot)?.tree;
        Ok(())
    }

    /// The tree of the work with what has changed since the files were last seen, and those files.
    pub fn look(&self) -> Result<(String, String)> {
        let files = snapshot::take(&self.git, self.slot)?.tree;
        Ok((self.carry(&self.record.files, &files, &self.record.work)?, files))
    }

    /// Commits the work and points the branch at it.
    pub fn commit(&mut self, (tree, files): (String, String), message: &str) -> Result<()> {
        let record = &mut self.record;
        record.work = branch::commit(&self.git, self.slot, &tree, &record.base, message)?;
        (record.files, record.ready_for) = (files, None);
        branch::set(&self.git, self.slot, &record.branch, &record.work)?;
        self.save()
    }

    /// Makes `tree` the work and `base` its base, in the branch and in the checkout.
    pub fn move_to(&mut self, base: &str, tree: &str, message: &str) -> Result<()> {
        let files = self.carry(&self.record.work, tree, &self.record.files)?;
        let work = branch::commit(&self.git, self.slot, tree, base, message)?;
        // Filling removes only the files that the index knows.
        disk::remove_file(&self.git.git_dir.join("index.lock"))?;
        self.git.line(&["read-tree", "--reset", &self.record.files])?;

        let record = &mut self.record;
        (record.base, record.work, record.files) = (base.to_owned(), work, files);
        (record.stage, record.has_changed) = (Stage::Filling, true);
        self.save()?;
        fill(self.slot, &mut self.record, &self.git)
    }

    /// Whether the work is on `onto`, though a crash may have kept that from being recorded.
    pub fn notice_landing(&mut self, onto: &str) -> Result<bool> {
        let Some(tip) = registry::tip(&self.git, onto)? else { return Ok(false) };
        let has_landed = self.git.is_ancestor(&self.record.work, &tip)?;
        if has_landed {
            self.record_landing()?;
        }
        Ok(has_landed)
    }

    pub fn record_landing(&mut self) -> Result<()> {
        if self.record.base != self.record.work {
            (self.record.base, self.record.has_changed) = (self.record.work.clone(), false);
        }
        self.save()
    }

    /// The tree of `target`, with every file that differs between `from` and `to` as in `to`.
    fn carry(&self, from: &str, to: &str, target: &str) -> Result<String> {
        let git = self.git.with_index(self.slot.scratch_index()?);
        git.line(&["read-tree", target])?;
        git.stage_changes(from, to, |_| true)?;
        git.line(&["write-tree"])
    }
}

fn fill(slot: &Slot, record: &mut Record, repository: &Git) -> Result<()> {
    branch::set(repository, slot, &record.branch, &record.work)?;
    opening::fill(slot, repository, &record.base, &record.files)?;
    record.stage = Stage::Working;
    slot.write_record(record)
}
