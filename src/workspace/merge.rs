//! Merges a child's work with its parent's files as they are now, touching neither.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::git::{Change, Git, Kind, as_path, fields, paths, text};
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
    merge_with(parent, slot, &snapshot::take(parent, slot)?.tree, base, work)
}

/// Makes the changes from `base` to `work` in the tree `newer`, whatever its history.
pub fn merge_with(parent: &Git, slot: &Slot, newer: &str, base: &str, work: &str) -> Result<Merge> {
    let checkpoint = shelf::commit_base(parent, slot, newer, base)?;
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

/// What is left of an earlier conflict.
pub fn unsettled(git: &Git, base: &str, work: &str, changes: &[Change]) -> Result<Option<String>> {
    let added = paths(changes, |kind| kind == Kind::Added);
    if let Some(note) = added.iter().find(|path| path.ends_with(NOTE)) {
        return Ok(Some(format!(
            "settle the conflicts that {} lists, and delete it",
            note.display()
        )));
    }
    let marked = marked_files(git, base, work)?;
    Ok((!marked.is_empty()).then(|| format!("conflict markers are left in {}", listed(&marked))))
}

/// The merged tree with a [`NOTE`] in `subfolder`. `own_work` is a branch or a commit.
pub fn with_note(
    git: &Git,
    slot: &Slot,
    merge: &Merge,
    subfolder: &Path,
    own_work: &str,
) -> Result<String> {
    let note = format!(
        "Your changes clashed with newer ones in: {}\n\
         Text files have both sides between conflict markers. Binary files have the newer side, \
         and a file that one side deleted is still there. Your own versions are in git, at {own_work}.\n\
         Settle each file, then delete this one.\n",
        listed(&merge.clashes),
    );
    let blob = text(&git.run(&["hash-object", "-w", "--stdin"], note.as_bytes())?);
    let mut entry = OsString::from(format!("100644 {blob}\t"));
    entry.push(subfolder.join(NOTE));
    let git = git.with_index(slot.scratch_index()?);
    git.line(&["read-tree", &merge.tree])?;
    git.run_on(&["update-index", "-z", "--index-info"], &[entry])?;
    git.line(&["write-tree"])
}

pub fn listed(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(", ")
}
