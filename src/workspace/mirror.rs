//! Keeps a checkout on another machine in step with one here, by packs of git objects.
//!
//! The [`Original`] is the truth. Each effect begins by making the [`Copy`] equal to it, and ends
//! by bringing back what has changed, so nothing that is committed lives on one worker alone.

use std::fs;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::disk::{self, cannot};
use super::git::Git;
use super::slot::leads_outside;
use super::{Checkout, opening, registry, snapshot};
use crate::error::{Error, Result};

/// A checkout's commit, and the tree of its files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    head: String,
    files: String,
}

pub struct Original {
    git: Git,
    /// The patterns of the user's own ignore file, and of the repository's.
    pub ignored: String,
}

impl Original {
    /// `top` is a worktree of the repository that `project` lies in.
    pub fn open(project: &Path, top: &Path) -> Result<Self> {
        let common = Git::discover(project)?.common;
        let git_dir = registry::find(&common, top)?.ok_or_else(|| leads_outside(top))?;
        let git = Git::new(top, &git_dir, &common)?;
        let variable = |name| std::env::var_os(name).map(PathBuf::from);
        let usual = variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")?.join(".config")));
        let named =
            git.answer(&["config", "--path", "--get", "core.excludesFile"])?.map(PathBuf::from);
        let files =
            [named.or(usual.map(|it| it.join("git/ignore"))), Some(common.join("info/exclude"))];
        let ignored =
            files.into_iter().filter_map(|file| Some(fs::read_to_string(file?).ok()? + "\n"));
        Ok(Self { ignored: ignored.collect(), git })
    }

    /// How it stands, and the objects that a copy which has been at `known` lacks.
    pub fn export(&self, known: Option<&State>) -> Result<(State, Vec<u8>)> {
        let head = self.git.line(&["rev-parse", "HEAD"])?;
        let state = State { head, files: self.with_files_indexed(|_, files| Ok(files))? };
        let pack = pack(&self.git, &state, known)?;
        Ok((state, pack))
    }

    /// Makes the changes that led a copy from `before` to `after`, and keeps any made here since.
    pub fn import(&self, before: &State, after: &State, pack: &[u8]) -> Result<()> {
        unpack(&self.git, after, pack)?;
        let apply =
            |git: &Git, _| git.line(&["read-tree", "-m", "-u", &before.files, &after.files]);
        self.with_files_indexed(apply).map(drop)
    }

    fn with_files_indexed<T>(&self, work: impl FnOnce(&Git, String) -> Result<T>) -> Result<T> {
        let _files = disk::Lock::exclusive(&self.git.lock_file())?;
        let index = disk::fresh_index(self.git.git_dir.join("callsheet-mirror"))?;
        let git = snapshot::with_copy_of_index(&self.git, index)?;
        work(&git, snapshot::store_all(&git, None)?.tree)
    }
}

/// A repository of one commit, with no history.
pub struct Copy {
    git: Git,
    /// The same, with an index that follows the files.
    files: Git,
    state: Option<State>,
}

impl Copy {
    /// In `folder`, which must be empty or missing. `like` tells what kind of hash it uses.
    pub fn create(folder: &Path, like: &State, ignored: &str) -> Result<Self> {
        disk::create_private_folder(&folder.join("files"))?;
        let folder = folder.canonicalize().map_err(cannot("find", folder))?;
        let git_dir = folder.join("git");
        let git = Git::new(&folder.join("files"), &git_dir, &git_dir)?;
        let hash = if like.head.len() > 40 { "sha256" } else { "sha1" };
        git.line(&["init", "--quiet", "--template=", "--object-format", hash])?;
        // In place of this machine's own, so that both sides agree on what is work.
        let patterns = git_dir.join("ignore");
        fs::write(&patterns, ignored).map_err(cannot("write", &patterns))?;
        git.run(&["config".as_ref(), "core.excludesFile".as_ref(), patterns.as_os_str()], b"")?;
        opening::point_at_git_dir(&git)?;
        Ok(Self { files: git.with_index(git_dir.join("callsheet-mirror")), git, state: None })
    }

    /// Drops whatever an effect that was broken off has left, apart from ignored files.
    pub fn move_to(&mut self, state: &State, pack: &[u8], subfolder: &Path) -> Result<Checkout> {
        unpack(&self.git, state, pack)?;
        if self.state.is_some() {
            snapshot::store_all(&self.files, None)?;
        }
        self.files.line(&["read-tree", "--reset", "-u", &state.files])?;
        if self.state.as_ref().is_none_or(|was| was.head != state.head) {
            for name in ["shallow", "HEAD"] {
                let path = self.git.git_dir.join(name);
                fs::write(&path, format!("{}\n", state.head)).map_err(cannot("write", &path))?;
            }
            self.git.line(&["read-tree", "--reset", "HEAD"])?;
            self.git.attempt(&["update-index", "-q", "--refresh"], b"")?;
        }
        self.state = Some(state.clone());
        if subfolder.components().any(|part| !matches!(part, Component::Normal(_))) {
            return Err(leads_outside(subfolder));
        }
        opening::working_directory(&self.git.top, subfolder)
    }

    /// How it stands and the new objects, if its files have changed since the last look.
    pub fn changes(&mut self) -> Result<Option<(State, Vec<u8>)>> {
        let files = snapshot::store_all(&self.files, None)?.tree;
        let Some(before) = self.state.as_mut().filter(|it| it.files != files) else {
            return Ok(None);
        };
        let after = State { files, ..before.clone() };
        let pack = pack(&self.git, &after, Some(before))?;
        *before = after.clone();
        Ok(Some((after, pack)))
    }
}

/// Holds a worker's copies, and is removed with them.
pub struct Folder {
    pub path: PathBuf,
    _lock: Option<disk::Lock>,
}

impl Folder {
    /// Makes `name` in `parent`, and removes any beside it whose process has died.
    pub fn claim(parent: &Path, name: &str) -> Result<Self> {
        disk::create_private_folder(parent)?;
        let _sweeping = disk::Lock::exclusive(&parent.join("lock"))?;
        for other in disk::names_in(parent)?.iter().map(|name| parent.join(name)) {
            if !fs::File::open(other.join("lock")).is_ok_and(|lock| lock.try_lock().is_err()) {
                disk::remove_folder(&other)?;
            }
        }
        let path = parent.join(name);
        disk::create_private_folder(&path)?;
        Ok(Self { _lock: Some(disk::Lock::exclusive(&path.join("lock"))?), path })
    }

    pub fn inner(&self, name: &str) -> Self {
        Self { path: self.path.join(name), _lock: None }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Whatever stays is swept by the next worker to start.
        let _ = disk::remove_folder(&self.path);
    }
}

fn pack(git: &Git, wanted: &State, known: Option<&State>) -> Result<Vec<u8>> {
    if known == Some(wanted) {
        return Ok(Vec::new());
    }
    let trees = |state: &State, sign: &str| {
        [format!("{sign}{}^{{tree}}", state.head), format!("{sign}{}", state.files)]
    };
    let mut list = vec!["rev-list".to_owned(), "--objects".to_owned()];
    list.extend(
        trees(wanted, "").into_iter().chain(known.into_iter().flat_map(|it| trees(it, "^"))),
    );
    let mut objects = git.run(&list, b"")?;
    objects.extend(format!("{}\n", wanted.head).bytes());
    git.run(&["pack-objects", "--stdout", "--quiet", "--window=0"], &objects)
}

fn unpack(git: &Git, state: &State, pack: &[u8]) -> Result<()> {
    // These come from another machine, and go on git's command line.
    let is_a_hash =
        |name: &String| name.len() >= 40 && name.bytes().all(|it| it.is_ascii_hexdigit());
    if ![&state.head, &state.files].into_iter().all(is_a_hash) {
        return Err(Error::system("the other machine named a checkout that cannot be"));
    }
    match pack.len() {
        0 => Ok(()),
        // Many small packs would slow every later git command.
        1..100_000 => git.run(&["unpack-objects", "-q"], pack).map(drop),
        _ => git.run(&["index-pack", "--stdin"], pack).map(drop),
    }
}
