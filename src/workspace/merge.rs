//! Merges a child's work with its parent's files as they are now, touching neither.

use std::path::PathBuf;

use super::git::{Git, as_path, fields, text};
use super::slot::Slot;
use super::{shelf, snapshot};
use crate::error::Result;

/// Put in the child's working directory after a clash. Nothing lands until the child deletes it,
/// since a clash over a binary or deleted file leaves no markers.
pub const NOTE: &str = "CALLSHEET-CONFLICTS.txt";

pub struct Merge {
    /// A commit of the parent's files.
    pub checkpoint: String,
    /// Has conflict markers, and the parent's side of binary files, where the two clash.
    pub tree: String,
    pub is_clean: bool,
    pub clashes: Vec<PathBuf>,
}

/// `work` is a commit on top of `base`.
pub fn merge(parent: &Git, slot: &Slot, base: &str, work: &str) -> Result<Merge> {
    let checkpoint = shelf::commit_base(parent, slot, &snapshot::take(parent, slot)?.tree, base)?;
    let args = ["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z"];
    let output = parent.attempt(&[&args[..], &[&checkpoint, work]].concat(), b"")?;
    let mut fields = fields(&output.stdout);
    let (Some(tree), Some(0 | 1)) = (fields.next(), output.status.code()) else {
        return Err(parent.failure("merge-tree", &output));
    };
    let clashes = fields.map(|path| as_path(path).into()).collect();
    Ok(Merge { checkpoint, tree: text(tree), is_clean: output.status.success(), clashes })
}

/// The files in which `work` has markers that [`merge`] made, which are labelled with a commit id.
pub fn marked_files(git: &Git, base: &str, work: &str) -> Result<Vec<PathBuf>> {
    let marker = "-G^(<{7}|>{7}) [0-9a-f]{40}";
    let args = ["diff-tree", "-r", "-z", "--name-only", marker, base, work];
    let changed = git.run(&args, b"")?;
    Ok(fields(&changed).map(|path| as_path(path).into()).collect())
}

pub fn listed(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(", ")
}
