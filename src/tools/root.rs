//! The working directory, as far as file tools may see it.

use std::ffi::OsStr;
use std::fs::{File, FileType};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use ignore::WalkBuilder;
use rustix::fs::{Mode, OFlags};

use crate::domain::plan::Plan;
use crate::domain::secrets;
use crate::domain::tooling::ToolLimits;
use crate::error::{Error, Result};
use crate::settings::Home;

/// What callsheet keeps in its data folder.
const STATE: [&str; 8] = [
    "runs",
    "worktrees",
    "index.db",
    "index.db-wal",
    "index.db-shm",
    "index.db-journal",
    "memory.db",
    "memory.db-journal",
];

pub struct Root {
    /// With no link in it.
    pub path: PathBuf,
    /// The top of the worktree that `path` lies in, if the agent has one.
    pub worktree: Option<PathBuf>,
    /// Where callsheet keeps its runs and settings.
    pub home: Home,
    pub plan: Arc<Plan>,
    dir: Dir,
    /// callsheet's own state and settings, where they lie in here. They hold other runs'
    /// conversations, other agents' work, and keys.
    private: Arc<[PathBuf]>,
    pub limits: ToolLimits,
}

impl Root {
    pub fn open(path: &Path, home: &Home, plan: &Arc<Plan>) -> Result<Self> {
        let open = || {
            Ok((path.canonicalize()?, Dir::open_ambient_dir(path, cap_std::ambient_authority())?))
        };
        let (path, dir) = open().map_err(|error: io::Error| {
            Error::input(format!("cannot open the run's directory, {}: {error}", path.display()))
                .next("restore it")
        })?;
        let private = STATE.iter().map(|name| home.data.join(name));
        let private = private
            .chain([home.config_file.clone()])
            .chain(plan.settings_file.iter().map(|file| file.path.clone()))
            .filter_map(|ours| follow_links(&std::path::absolute(ours).ok()?).ok())
            .filter(|ours| ours.starts_with(&path))
            .collect();
        Ok(Self {
            path,
            worktree: None,
            home: home.clone(),
            plan: plan.clone(),
            dir,
            private,
            limits: plan.tools,
        })
    }

    /// Where `asked` really is, relative to the root, once links are followed. It must exist.
    pub fn resolve(&self, asked: &str) -> Result<PathBuf, String> {
        self.admit(asked, self.path.join(asked).canonicalize())
    }

    /// Where a write to `asked` would land, relative to the root. It need not exist.
    pub fn resolve_to_write(&self, asked: &str) -> Result<PathBuf, String> {
        let inside = self.admit(asked, follow_links(&self.path.join(asked)))?;
        let in_git = |path: &Path| path.iter().any(|name| name.eq_ignore_ascii_case(".git"));
        if in_git(&inside) || in_git(Path::new(asked)) {
            return Err(format!("`{asked}` belongs to git, so it cannot be written."));
        }
        if inside.file_name().is_none() || asked.ends_with('/') {
            return Err(format!("`{asked}` names a folder. Give the path of a file."));
        }
        Ok(inside)
    }

    fn admit(&self, asked: &str, real: io::Result<PathBuf>) -> Result<PathBuf, String> {
        let outside = || format!("`{asked}` is outside the working directory.");
        let real = real.map_err(|error| {
            // Whether something exists out there is not the model's business either.
            let wanders = Path::new(asked).components().any(|part| part == Component::ParentDir);
            if wanders || !self.path.join(asked).starts_with(&self.path) {
                outside()
            } else {
                format!("`{asked}`: {error}")
            }
        })?;
        let inside = real.strip_prefix(&self.path).map_err(|_| outside())?;
        if real.ancestors().any(|path| is_one_of(&self.private, path)) {
            return Err(format!("`{asked}` is callsheet's own, so it is off limits."));
        }
        if !self.limits.allow_secret_files && inside.iter().any(is_secret) {
            return Err(format!("`{asked}` may hold secrets, so it is off limits."));
        }
        Ok(inside.to_owned())
    }

    /// Opens a regular file that may be read, and gives its size.
    pub fn open_file(&self, inside: &Path) -> Result<(File, u64), String> {
        let path = if inside.as_os_str().is_empty() { Path::new(".") } else { inside };
        let described = |error| format!("`{}`: {error}", path.display());
        let file = self.open_unexamined(path).map_err(described)?;
        match file.metadata().map_err(described)? {
            about if !about.is_file() => {
                Err(format!("`{}` is not a file. For a folder, use list_files.", path.display()))
            }
            _ if self.withholds(&file) => {
                Err(format!("`{}` is a private key, so it is off limits.", path.display()))
            }
            about => Ok((file, about.len())),
        }
    }

    /// One system call, for searching: ask [`Self::withholds`] before showing any of the file.
    /// The kernel keeps this inside the root even if a link was just swapped.
    pub fn open_unexamined(&self, inside: &Path) -> io::Result<File> {
        // Without this flag, opening a named pipe would wait for ever.
        let nonblocking = OFlags::NONBLOCK.bits() as i32;
        let file =
            self.dir.open_with(inside, OpenOptions::new().read(true).custom_flags(nonblocking));
        Ok(file?.into_std())
    }

    /// Whether the file's content, as against its name, puts it off limits.
    pub fn withholds(&self, file: &File) -> bool {
        !self.limits.allow_secret_files && is_private_key(file)
    }

    /// Opens a resolved folder, creating what is missing. It follows no link, since a command may
    /// have swapped in one to `.git` after the path was checked.
    pub fn make_folder(&self, inside: &Path) -> io::Result<Dir> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        inside.iter().try_fold(self.dir.try_clone()?, |parent, name| {
            match parent.create_dir(name) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
                _ => Ok(Dir::from(rustix::fs::openat(&parent, name, flags, Mode::empty())?)),
            }
        })
    }

    /// A walk of `inside` that follows no link, and leaves out what git ignores and what is off limits.
    pub fn walker(&self, inside: &Path) -> WalkBuilder {
        let (private, secrets_too) = (self.private.clone(), self.limits.allow_secret_files);
        // In a repository, rules from above its top must not count. A worktree may lie under some.
        let in_repository = self.path.ancestors().any(|folder| folder.join(".git").exists());
        let mut walk = WalkBuilder::new(self.path.join(inside));
        walk.hidden(false).require_git(in_repository).filter_entry(move |entry| {
            let name = entry.file_name();
            name != ".git"
                && (secrets_too || !is_secret(name))
                && !is_one_of(&private, entry.path())
        });
        walk
    }

    /// What lies under `inside`, down to `depth`, sorted: each path relative to the root, with its type.
    pub fn walk(
        &self,
        inside: &Path,
        depth: Option<usize>,
    ) -> impl Iterator<Item = (PathBuf, FileType)> {
        let walk = self.walker(inside).max_depth(depth).sort_by_file_name(Ord::cmp).build();
        walk.flatten().filter_map(|entry| {
            let inside = entry.path().strip_prefix(&self.path).ok()?;
            let kind = entry.file_type()?;
            let is_the_start = kind.is_dir() && entry.depth() == 0;
            (!is_the_start).then(|| (inside.to_owned(), kind))
        })
    }
}

/// As `canonicalize`, but the end of the path need not exist, and dangling links are followed too.
pub fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let missing = match path.canonicalize() {
        Err(error) if error.kind() == ErrorKind::NotFound => error,
        found => return found,
    };
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(missing)?;
    let parent = follow_links(parent)?;
    match parent.join(name).read_link() {
        Ok(target) => follow_links(&parent.join(target)),
        Err(_) => Ok(parent.join(name)),
    }
}

/// In any letter case, because that is how macOS finds files.
fn is_one_of(paths: &[PathBuf], path: &Path) -> bool {
    paths.iter().any(|other| other.as_os_str().eq_ignore_ascii_case(path))
}

fn is_secret(name: &OsStr) -> bool {
    secrets::is_secret(&name.to_string_lossy())
}

fn is_private_key(file: &File) -> bool {
    let mut start = [0; 48];
    file.read_at(&mut start, 0).is_ok() && secrets::starts_private_key(&start)
}
