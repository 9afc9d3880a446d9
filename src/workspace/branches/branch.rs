//! An item's branch. A trailer in its last commit proves whose it is, and outlives the checkout.

use crate::error::{Error, Result};
use crate::workspace::git::Git;
use crate::workspace::registry;
use crate::workspace::slot::Slot;

/// The message of a commit that the pipeline gave none.
pub const UNFINISHED: &str = "Unfinished work";

pub fn check_name(git: &Git, branch: &str) -> Result<()> {
    // Git would accept a shorthand such as `@{-1}`, and print what it stands for.
    if git.answer(&["check-ref-format", "--branch", branch])?.as_deref() == Some(branch) {
        return Ok(());
    }
    Err(Error::input(format!("`{branch}` cannot name a git branch"))
        .next("change `worktree.branch`; `git help check-ref-format` has the rules"))
}

pub fn commit(git: &Git, slot: &Slot, tree: &str, base: &str, message: &str) -> Result<String> {
    git.as_user()?.commit(tree, base, &format!("{}\n\n{}", message.trim(), trailer(slot)))
}

/// The tip of the branch, if it exists. One that is not this item's is an error.
pub fn own_tip(git: &Git, slot: &Slot, branch: &str) -> Result<Option<String>> {
    match registry::tip(git, branch)? {
        Some(tip) if !is_own(git, slot, &tip)? => Err(Error::input(format!(
            "the branch `{branch}` exists, and its last commit is not this item's"
        ))
        .at(git.top.display())
        .next("rename or delete the branch, or give each item a `worktree.branch` of its own")),
        tip => Ok(tip),
    }
}

pub fn set(git: &Git, slot: &Slot, branch: &str, commit: &str) -> Result<()> {
    match own_tip(git, slot, branch)? {
        None => registry::create_branch(git, branch, commit),
        Some(tip) if tip == commit => Ok(()),
        Some(_) => registry::set_branch(git, branch, commit),
    }
}

/// A branch that someone else has committed to stays.
pub fn delete(git: &Git, slot: &Slot, branch: &str) -> Result<()> {
    match registry::tip(git, branch)? {
        Some(tip) if is_own(git, slot, &tip)? => registry::delete_branch(git, branch),
        _ => Ok(()),
    }
}

fn is_own(git: &Git, slot: &Slot, commit: &str) -> Result<bool> {
    Ok(git.line(&["cat-file", "commit", commit])?.ends_with(&trailer(slot)))
}

fn trailer(slot: &Slot) -> String {
    format!("Callsheet-Item: {}", slot.branch.trim_start_matches("callsheet/"))
}
