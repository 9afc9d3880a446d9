//! The repository's list of worktrees, and our branches.
//!
//! Git reads the whole list in these commands and trips on an entry that is half made, so they take
//! turns. The slow part, writing and deleting the checkout's files, is not done under the lock.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use super::disk::{self, Lock};
use super::git::{Git, as_path};
use crate::error::Result;

fn lock(common: &Path) -> Result<Lock> {
    Lock::exclusive(&common.join("callsheet-worktrees"))
}

/// The git dir of the checkout at `top`, by the repository's account and not the checkout's.
pub fn find(common: &Path, top: &Path) -> Result<Option<PathBuf>> {
    let (list, dot_git) = (common.join("worktrees"), top.join(".git"));
    Ok(disk::names_in(&list)?.iter().map(|name| list.join(name)).find(|git_dir| {
        fs::read(git_dir.join("gitdir")).is_ok_and(|path| as_path(path.trim_ascii_end()) == dot_git)
    }))
}

/// Makes an empty checkout at `top`, detached at `commit`.
pub fn add(git: &Git, top: &Path, commit: &str) -> Result<()> {
    let args = ["worktree", "add", "--detach", "--no-checkout"].map(OsStr::new);
    let _turn = lock(&git.common)?;
    git.run(&[&args[..], &[top.as_os_str(), commit.as_ref()]].concat(), b"").map(drop)
}

/// `git worktree remove` would trust the checkout's `.git`, and `prune` would take the user's too.
pub fn remove(common: &Path, top: &Path) -> Result<()> {
    disk::remove_folder(top)?;
    let Some(git_dir) = find(common, top)? else { return Ok(()) };
    let _turn = lock(common)?;
    disk::remove_folder(&git_dir)
}

pub fn tip(git: &Git, branch: &str) -> Result<Option<String>> {
    git.resolve(&format!("refs/heads/{branch}"))
}

/// The checkout that has `branch` checked out, if there is one and it still exists.
pub fn checkout_of(git: &Git, branch: &str) -> Result<Option<PathBuf>> {
    let _turn = lock(&git.common)?;
    let args = ["for-each-ref", "--format=%(worktreepath)", &format!("refs/heads/{branch}")];
    let output = git.run(&args, b"")?;
    Ok(Some(as_path(output.trim_ascii_end()).to_owned()).filter(|top| top.exists()))
}

/// The file that git holds while it moves `branch`.
pub fn ref_lock(git: &Git, branch: &str) -> PathBuf {
    git.common.join(format!("refs/heads/{branch}.lock"))
}

/// Our branches are written only in turn, so git's own lock on one was left by a crash.
fn lock_own_branch(git: &Git, branch: &str) -> Result<Lock> {
    let turn = lock(&git.common)?;
    // If it cannot be removed, git says so next.
    let _ = fs::remove_file(ref_lock(git, branch));
    Ok(turn)
}

/// Fails if the branch exists.
pub fn create_branch(git: &Git, branch: &str, commit: &str) -> Result<()> {
    let _turn = lock_own_branch(git, branch)?;
    git.run(&["branch", "--no-track", branch, commit], b"").map(drop)
}

/// Unlike `update-ref`, `git branch` refuses one that the user has checked out.
pub fn set_branch(git: &Git, branch: &str, commit: &str) -> Result<()> {
    let _turn = lock_own_branch(git, branch)?;
    git.run(&["branch", "--force", "--no-track", branch, commit], b"").map(drop)
}

/// A branch that the user has checked out stays.
pub fn delete_branch(git: &Git, branch: &str) -> Result<()> {
    if tip(git, branch)?.is_some() {
        let _turn = lock_own_branch(git, branch)?;
        git.attempt(&["branch", "-D", branch], b"")?;
    }
    Ok(())
}
