//! Git worktrees for children. Every call blocks, and may be repeated after a crash.
//!
//! Work moves between checkouts as git trees: a [`snapshot`] of the parent is the child's base, and
//! a snapshot of the child is merged with the parent's files as they are by then.
//! A pipeline's items have [`Branches`] instead, whose work lands as commits.

mod branches;
mod disk;
mod git;
mod landing;
mod merge;
#[cfg(feature = "cluster")]
pub mod mirror;
mod opening;
mod registry;
mod shelf;
mod slot;
mod snapshot;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use dashmap::DashMap;

use crate::error::Result;
pub use branches::{Branches, CaughtUp, Forward};
use slot::{Slot, Stage};

/// The checkouts of one run.
pub struct Worktrees {
    folder: PathBuf,
    run: String,
    /// Calls for one name take turns.
    turns: DashMap<String, Arc<Mutex<Memory>>>,
}

/// What this process knows of a child.
#[derive(Default)]
struct Memory {
    /// Tells a child that is continued from one whose landing a crash kept from being reported.
    has_landed: bool,
}

/// Where a child works.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkout {
    pub top: PathBuf,
    /// The same subfolder as the parent's. It exists.
    pub dir: PathBuf,
}

/// What became of a child's changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Landing {
    Unchanged,
    /// `files` are relative to the parent's working directory.
    Applied {
        files: Vec<String>,
    },
    /// The parent's files are as they were.
    Conflict {
        why: String,
        patch: PathBuf,
        checkout: PathBuf,
        branch: String,
    },
}

impl Worktrees {
    /// `folder` is `<data>/worktrees/RUN`.
    pub fn new(folder: PathBuf, run: &str) -> Self {
        Self { folder, run: run.to_owned(), turns: DashMap::new() }
    }

    /// The checkout that `name` has, or its shelved work restored, or a copy of the one at `dir`.
    pub fn open(&self, name: &str, dir: &Path) -> Result<Checkout> {
        disk::create_private_folder(&self.folder)?;
        self.with_slot(name, |slot, memory| opening::open(slot, dir, memory.has_landed))
    }

    /// Applies the child's changes to the checkout it came from, and removes its own.
    pub fn land(&self, name: &str) -> Result<Landing> {
        self.with_slot(name, |slot, memory| {
            let landing = landing::land(slot)?;
            memory.has_landed = true;
            Ok(landing)
        })
    }

    /// Removes the checkout, and names the branch that keeps its changes, if it had any.
    pub fn shelve(&self, name: &str) -> Result<Option<String>> {
        self.with_slot(name, |slot, _| shelf::shelve(slot))
    }

    /// Shelves every checkout, nested ones first. Those in conflict stay, unless `conflicts_too`.
    pub fn shelve_all(&self, conflicts_too: bool) -> Vec<Result<String>> {
        let mut names = match disk::names_in(&self.folder) {
            Ok(names) => names,
            Err(error) => return vec![Err(error)],
        };
        names.sort_by_cached_key(|name| {
            // A record that cannot be read is reported below.
            let record = self.with_slot(name, |slot, _| slot.load()).ok().flatten();
            (Reverse(record.map(|record| record.depth)), name.clone())
        });
        let shelve = |slot: &Slot, _: &mut Memory| match slot.load()? {
            Some(record) if record.stage == Stage::Conflicted && !conflicts_too => Ok(None),
            _ => shelf::shelve(slot),
        };
        let branches = names.iter().filter_map(|name| self.with_slot(name, shelve).transpose());
        let branches = branches.collect();
        // Fails, as it should, while a checkout is left.
        let _ = fs::remove_dir(&self.folder);
        branches
    }

    /// Whether this process has had anything to do with a checkout.
    pub fn were_used(&self) -> bool {
        !self.turns.is_empty()
    }

    /// The run's branches in the repository that `dir` lies in, if it lies in one.
    pub fn branches(&self, dir: &Path) -> Vec<String> {
        let ours = format!("refs/heads/callsheet/{}/", self.run);
        let list =
            |git: git::Git| git.run(&["for-each-ref", "--format=%(refname:lstrip=2)", &ours], b"");
        let names = git::Git::discover(dir).and_then(list).unwrap_or_default();
        String::from_utf8_lossy(&names).lines().map(str::to_owned).collect()
    }

    fn with_slot<T>(
        &self,
        name: &str,
        action: impl FnOnce(&Slot, &mut Memory) -> Result<T>,
    ) -> Result<T> {
        let turn = Arc::clone(&self.turns.entry(name.to_owned()).or_default());
        let mut memory = turn.lock().unwrap_or_else(PoisonError::into_inner);
        action(&Slot::new(&self.folder, &self.run, name)?, &mut memory)
    }
}
