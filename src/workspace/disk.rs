//! File operations whose errors name the path, and locks that hold across processes.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::error::{Error, Result};

/// For `map_err`.
pub fn cannot(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| {
        Error::system(format!("cannot {verb} {}: {error}", path.display()))
            .next("check the path, its permissions and the free space on its disk")
    }
}

pub fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn create_private_folder(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(cannot("create", path))
}

/// The folders in `folder`, which need not exist.
pub fn names_in(folder: &Path) -> Result<Vec<String>> {
    let entries = unless_missing(fs::read_dir(folder)).map_err(cannot("list", folder))?;
    let folders = entries.into_iter().flatten().flatten().filter(|entry| entry.path().is_dir());
    Ok(folders.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect())
}

/// A crash leaves the old file or the new one, never a part.
pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let draft = path.with_extension("new");
    let write = || {
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec(value)?)?;
        file.sync_data()?;
        fs::rename(&draft, path)
    };
    write().map_err(cannot("write", path))
}

pub fn remove_file(path: &Path) -> Result<()> {
    unless_missing(fs::remove_file(path)).map(drop).map_err(cannot("remove", path))
}

/// Clears `path` for an index file of our own.
pub fn fresh_index(path: PathBuf) -> Result<PathBuf> {
    remove_file(&path)?;
    remove_file(&path.with_extension("lock"))?;
    Ok(path)
}

pub fn remove_folder(path: &Path) -> Result<()> {
    let remove = || unless_missing(fs::remove_dir_all(path)).map(drop);
    // Some build tools leave read-only folders.
    remove()
        .or_else(|_| make_writable(path).and_then(|()| remove()))
        .map_err(cannot("remove", path))
}

fn make_writable(path: &Path) -> io::Result<()> {
    if !path.symlink_metadata()?.is_dir() {
        return Ok(());
    }
    fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
    fs::read_dir(path)?.try_for_each(|entry| make_writable(&entry?.path()))
}

/// Held until it is dropped or the process dies.
pub struct Lock(File);

impl Lock {
    pub fn exclusive(path: &Path) -> Result<Self> {
        Self::take(path, File::lock)
    }

    pub fn shared(path: &Path) -> Result<Self> {
        Self::take(path, File::lock_shared)
    }

    fn take(path: &Path, lock: fn(&File) -> io::Result<()>) -> Result<Self> {
        let file = File::options().read(true).append(true).create(true).open(path);
        file.and_then(|file| lock(&file).map(|()| Self(file))).map_err(cannot("lock", path))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a process forked by another thread shares the descriptor.
        let _ = self.0.unlock();
    }
}
