//! The copy of the project that aider works on, with no secrets, links or aider settings in it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use ignore::WalkBuilder;

use super::proposal::Edit;
use crate::domain::secrets::starts_private_key;
use crate::process;
use crate::runners::outside::shared::{Scratch, ordinary_path_in};

/// For a file that the prompt does not name.
const LARGEST_FILE: u64 = 1 << 20;

/// aider edits any path that its model names, unless git says that it is ignored. So this git says
/// so of those that lead out of the copy or into `.git`. aider itself refuses absolute ones.
const GIT: &str = r#"#!/bin/sh
case "$1 /$2/" in
'check-ignore '*/../* | 'check-ignore '*/.[gG][iI][tT]/*) printf '%s\n' "$2" ;;
*) GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 exec git "$@" ;;
esac
"#;

/// The shell writes that script, since a file that a forking process has open cannot be run.
const MAKE_A_REPOSITORY: &str =
    "cat > ../git && chmod +x ../git && ../git init -q && ../git add --all --force";

pub struct ProjectCopy {
    pub scratch: Scratch,
    pub root: PathBuf,
    /// The files that the prompt names.
    pub named: BTreeSet<PathBuf>,
    as_copied: BTreeMap<PathBuf, String>,
}

impl ProjectCopy {
    /// Outside a repository, `dir` could be anything, so only the named files are copied.
    pub fn of(dir: &Path, prompt: &str, scratch: Scratch) -> io::Result<Self> {
        let mut named = named_in(prompt, dir);
        let mut wanted = named.clone();
        if dir.ancestors().any(|folder| folder.join(".git").exists()) {
            wanted.extend(files_in(WalkBuilder::new(dir).max_filesize(Some(LARGEST_FILE)), dir));
        }
        let (root, mut as_copied) = (scratch.path("project"), BTreeMap::new());
        fs::create_dir(&root)?;
        for path in wanted {
            let Some(text) = text_for_aider(dir, &path) else { continue };
            let target = root.join(&path);
            fs::create_dir_all(target.parent().unwrap_or(&root))?;
            fs::write(target, &text)?;
            as_copied.insert(path, text);
        }
        named.retain(|path| as_copied.contains_key(path));

        let copy = Self { scratch, root, named, as_copied };
        let mut shell = Command::new("sh");
        copy.confine(shell.args(["-c", MAKE_A_REPOSITORY]).current_dir(&copy.root));
        let made = process::output(shell, GIT.as_bytes())?;
        match made.status.success() {
            true => Ok(copy),
            false => Err(io::Error::other(String::from_utf8_lossy(&made.stderr).trim())),
        }
    }

    /// Keeps a program's git to the copy.
    pub fn confine(&self, command: &mut Command) {
        command.env("GIT_PYTHON_GIT_EXECUTABLE", self.scratch.path("git"));
        for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"] {
            command.env_remove(name);
        }
    }

    /// What has changed in it. aider deletes nothing.
    pub fn edits(mut self) -> io::Result<Vec<Edit>> {
        let mut edits = Vec::new();
        for path in files_in(WalkBuilder::new(&self.root).standard_filters(false), &self.root) {
            let after = fs::read_to_string(self.root.join(&path))?;
            let before = self.as_copied.remove(&path);
            if before.as_ref() != Some(&after) {
                edits.push(Edit { path, before, after });
            }
        }
        Ok(edits)
    }
}

fn named_in(prompt: &str, dir: &Path) -> BTreeSet<PathBuf> {
    let words = prompt.split(|c: char| c.is_whitespace() || "\"'`,;:!?()<>".contains(c));
    let paths = words.map(|word| Path::new(word.trim_end_matches('.')));
    let files = paths.filter(|path| dir.join(path).is_file());
    files.filter_map(|path| ordinary_path_in(dir, path)).collect()
}

/// Relative to `root`, and sorted.
fn files_in(walk: &mut WalkBuilder, root: &Path) -> BTreeSet<PathBuf> {
    walk.hidden(false)
        .filter_entry(|entry| entry.file_name() != ".git" && !is_aiders(entry.file_name()))
        .build()
        .flatten()
        .filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()))
        .filter_map(|entry| Some(entry.path().strip_prefix(root).ok()?.to_owned()))
        .collect()
}

fn text_for_aider(dir: &Path, path: &Path) -> Option<String> {
    let path = ordinary_path_in(dir, path).filter(|path| !path.iter().any(is_aiders))?;
    let text = fs::read_to_string(dir.join(path)).ok()?;
    (!starts_private_key(text.as_bytes())).then_some(text)
}

/// Its settings and caches, which leaves `.aiderignore`.
fn is_aiders(name: &std::ffi::OsStr) -> bool {
    name.to_string_lossy().to_lowercase().starts_with(".aider.")
}
