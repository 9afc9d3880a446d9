//! The working directory, as far as file tools may see it.

use std::fs::{File, FileType};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};

use crate::domain::plan::Plan;
use crate::domain::tooling::ToolLimits;
use crate::error::{Error, Result};
use crate::settings::Home;

const SECRET_NAMES: [&str; 10] = [
    ".ssh",
    ".aws",
    ".gnupg",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    ".git-credentials",
    ".envrc",
    ".env",
];
const SECRET_STARTS: [&str; 5] = [".env.", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"];
const SECRET_ENDS: [&str; 7] = [".env", ".pem", ".key", ".p12", ".pfx", ".ppk", ".jks"];
const HARMLESS_ENDS: [&str; 4] = [".pub", ".example", ".sample", ".template"];

pub struct Root {
    /// With no link in it.
    pub path: PathBuf,
    /// The top of the worktree that `path` lies in, if the agent has one.
    pub worktree: Option<PathBuf>,
    /// Where callsheet keeps its runs and settings.
    pub home: Home,
    pub plan: Arc<Plan>,
    dir: Dir,
    /// callsheet's own data, if it lies in here. It holds other runs' conversations.
    private: Option<PathBuf>,
    pub limits: ToolLimits,
}

impl Root {
    pub fn open(path: &Path, home: &Home, plan: &Arc<Plan>) -> Result<Self> {
        let open = || {
            Ok((path.canonicalize()?, Dir::open_ambient_dir(path, cap_std::ambient_authority())?))
        };
        let (path, dir) = open().map_err(|error: std::io::Error| {
            Error::input(format!("cannot open the run's directory, {}: {error}", path.display()))
                .next("restore it")
        })?;
        let private = home
            .data
            .canonicalize()
            .ok()
            .and_then(|data| Some(data.strip_prefix(&path).ok()?.to_owned()));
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

    /// Where `asked` really is, relative to the root, once links are followed.
    pub fn resolve(&self, asked: &str) -> Result<PathBuf, String> {
        let outside = || format!("`{asked}` is outside the working directory.");
        let real = self.path.join(asked).canonicalize().map_err(|error| {
            // Whether something exists out there is not the model's business either.
            let wanders = Path::new(asked).components().any(|part| part == Component::ParentDir);
            if wanders || !self.path.join(asked).starts_with(&self.path) {
                outside()
            } else {
                format!("`{asked}`: {error}")
            }
        })?;
        let inside = real.strip_prefix(&self.path).map_err(|_| outside())?;
        if self.is_off_limits(inside) {
            return Err(format!("`{asked}` may hold secrets, so it cannot be read."));
        }
        Ok(inside.to_owned())
    }

    fn is_off_limits(&self, inside: &Path) -> bool {
        let ours = self.private.as_ref().and_then(|data| inside.strip_prefix(data).ok());
        ours.is_some_and(|ours| ours.starts_with("runs") || ours.starts_with("index.db"))
            || (!self.limits.allow_secret_files
                && inside.iter().any(|name| is_secret(&name.to_string_lossy())))
    }

    /// Opens a regular file. The kernel keeps this inside the root even if a link was just swapped.
    pub fn open_file(&self, inside: &Path) -> Result<(File, u64), String> {
        let described = |error| format!("`{}`: {error}", inside.display());
        // Without this flag, opening a named pipe would wait for ever.
        let nonblocking = rustix::fs::OFlags::NONBLOCK.bits() as i32;
        let path = if inside.as_os_str().is_empty() { Path::new(".") } else { inside };
        let file =
            self.dir.open_with(path, OpenOptions::new().read(true).custom_flags(nonblocking));
        let file = file.map_err(described)?.into_std();
        match file.metadata().map_err(described)? {
            about if !about.is_file() => {
                Err(format!("`{}` is not a file. For a folder, use list_files.", path.display()))
            }
            _ if !self.limits.allow_secret_files && is_private_key(&file) => {
                Err(format!("`{}` is a private key, so it cannot be read.", path.display()))
            }
            about => Ok((file, about.len())),
        }
    }

    /// What lies under `inside`, down to `depth`, sorted, without what git ignores.
    /// Yields each path relative to the root, with its type. Links are not followed.
    pub fn walk(
        &self,
        inside: &Path,
        depth: Option<usize>,
    ) -> impl Iterator<Item = (PathBuf, FileType)> {
        let mut walk = ignore::WalkBuilder::new(self.path.join(inside));
        walk.hidden(false)
            .require_git(false)
            .parents(true)
            .max_depth(depth)
            .sort_by_file_name(Ord::cmp);
        walk.filter_entry(|entry| entry.file_name() != ".git").build().flatten().filter_map(
            |entry| {
                let inside = entry.path().strip_prefix(&self.path).ok()?;
                let kind = entry.file_type()?;
                let is_the_start = kind.is_dir() && entry.depth() == 0;
                (!is_the_start && !self.is_off_limits(inside)).then(|| (inside.to_owned(), kind))
            },
        )
    }
}

fn is_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    let ends_with_one = |ends: &[&str]| ends.iter().any(|end| name.ends_with(end));
    !ends_with_one(&HARMLESS_ENDS)
        && (SECRET_NAMES.contains(&name.as_str())
            || SECRET_STARTS.iter().any(|start| name.starts_with(start))
            || ends_with_one(&SECRET_ENDS))
}

/// Key files go by any name, but they all begin alike.
fn is_private_key(file: &File) -> bool {
    let mut start = [0; 48];
    file.read_at(&mut start, 0).is_ok()
        && start.starts_with(b"-----BEGIN ")
        && memchr::memmem::find(&start, b"PRIVATE KEY").is_some()
}
