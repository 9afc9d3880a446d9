//! Checkouts for a pipeline's items, whose work lands as one commit each.
//!
//! Every call blocks, and may be repeated after a crash. An item's branch always holds a single
//! commit on top of its base; catching up moves the base to the tip of the branch to land on.

mod advance;
mod branch;
mod item;
mod landing;
mod lifecycle;
#[cfg(test)]
mod tests;
mod user_files;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use dashmap::DashMap;

use super::git::Git;
use super::slot::{Parent, Slot};
use super::{Checkout, disk, opening};
use crate::error::{Error, Result};
use item::Item;

/// The checkouts of one run's items.
pub struct Branches {
    folder: PathBuf,
    run: String,
    dir: PathBuf,
    project: OnceLock<Parent>,
    /// Calls for one name take turns.
    turns: DashMap<String, Arc<Mutex<()>>>,
}

/// How an item's work stands with the branch that it is to land on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CaughtUp {
    /// It has no changes, or they are on that branch already.
    NothingToLand,
    Ready {
        /// Other work came in, so the checks must be made again.
        has_changed: bool,
    },
    /// What the agent is told: the files that now hold conflict markers, or what else it must mend.
    Conflict(String),
}

/// What came of trying to land.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Forward {
    Landed,
    /// The branch moved since the item caught up, so it must catch up again.
    Moved,
    /// What of the user's is in the way. Nothing was touched.
    Blocked(String),
}

impl Branches {
    /// `folder` is `<data>/worktrees/RUN.items`, and `dir` is anywhere in a git checkout.
    pub fn new(folder: PathBuf, run: &str, dir: &Path) -> Self {
        let (run, dir) = (run.to_owned(), dir.to_owned());
        Self { folder, run, dir, project: OnceLock::new(), turns: DashMap::new() }
    }

    /// Whether a run in `dir` can have checkouts. Names the branch that is checked out there.
    pub fn check(dir: &Path, merges: bool) -> Result<Option<String>> {
        let project = discover(dir)?;
        opening::starting_point(&project)?;
        let branch = project.git.current_branch()?;
        if merges && branch.is_none() {
            return Err(Error::input("`merge` needs a branch to land on, but HEAD is detached")
                .at(project.git.top.display())
                .next("switch to a branch, or do without `merge`"));
        }
        Ok(branch)
    }

    /// The checkout that `name` has, or its branch checked out again, or a checkout of HEAD.
    /// The flag says whether it still needs its `setup`.
    pub fn open(&self, name: &str, branch: Option<&str>) -> Result<(Checkout, bool)> {
        let project = self.project()?;
        disk::create_private_folder(&self.folder)?;
        self.with_slot(name, |slot| lifecycle::open(slot, project, branch))
    }

    /// What `setup` left in the checkout is not the item's work, unless it is changed again.
    pub fn set_up(&self, name: &str) -> Result<()> {
        self.with_item(name, lifecycle::set_up)
    }

    /// Commits the item's work, and moves it and the checkout to the tip of the branch `onto`.
    pub fn catch_up(&self, name: &str, onto: &str, message: &str) -> Result<CaughtUp> {
        self.with_item(name, |item| landing::catch_up(item, self.project()?, onto, message))
    }

    /// Moves `onto` to what [`Self::catch_up`] made, and the user's files with it.
    /// What was written since then is taken for the checks' doing, and not for work.
    pub fn fast_forward(&self, name: &str, onto: &str) -> Result<Forward> {
        self.with_item(name, |item| landing::fast_forward(item, &self.project()?.git, onto))
    }

    /// Removes the checkout, and names the branch if it holds work that has not landed.
    pub fn close(&self, name: &str, message: &str) -> Result<Option<String>> {
        self.with_slot(name, |slot| lifecycle::close(slot, Some(message)))
    }

    /// Closes every checkout, also those of a killed process, and names the branches they leave.
    pub fn close_all(&self) -> Vec<Result<String>> {
        let mut names = match disk::names_in(&self.folder) {
            Ok(names) => names,
            Err(error) => return vec![Err(error)],
        };
        names.sort();
        let close = |name: &String| self.with_slot(name, lifecycle::close_and_forget).transpose();
        let branches = names.iter().filter_map(close).collect();
        // Fails, as it should, while a checkout is left.
        let _ = fs::remove_dir(&self.folder);
        branches
    }

    fn project(&self) -> Result<&Parent> {
        match self.project.get() {
            Some(project) => Ok(project),
            None => discover(&self.dir).map(|project| self.project.get_or_init(|| project)),
        }
    }

    fn with_slot<T>(&self, name: &str, action: impl FnOnce(&Slot) -> Result<T>) -> Result<T> {
        let turn = Arc::clone(&self.turns.entry(name.to_owned()).or_default());
        let _turn = turn.lock().unwrap_or_else(PoisonError::into_inner);
        action(&Slot::new(&self.folder, &self.run, name)?)
    }

    fn with_item<T>(&self, name: &str, action: impl FnOnce(&mut Item) -> Result<T>) -> Result<T> {
        self.with_slot(name, |slot| action(&mut Item::load(slot, &self.project()?.git)?))
    }
}

fn discover(dir: &Path) -> Result<Parent> {
    Parent::new(Git::discover(dir)?, dir, 0)
}
