//! What `write_file` and `edit_file` share: reading a file's text, and replacing it in one step.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use cap_std::fs::{OpenOptions, OpenOptionsExt, PermissionsExt};
use similar::TextDiff;

use super::{Abandoned, Root};

const MAX_FILE_BYTES: u64 = 32 << 20;
/// After this the diff is still whole and right, but may not be the shortest.
const DIFF_TIME: Duration = Duration::from_secs(1);

/// Each file has one of these, so that of two agents who edit it, the second sees the first's edit.
static LOCKS: [Mutex<()>; 64] = [const { Mutex::new(()) }; 64];

/// A file that may be written. It need not exist.
pub struct Target<'a> {
    root: &'a Root,
    inside: PathBuf,
}

impl<'a> Target<'a> {
    pub fn new(root: &'a Root, asked: &str) -> Result<Self, String> {
        Ok(Self { root, inside: root.resolve_to_write(asked)? })
    }

    /// `None` if there is no such file.
    pub fn text(&self) -> Result<Option<String>, String> {
        let refused = |why: &str| format!("`{}` {why}, so it was left as it is.", self.name());
        match self.root.path.join(&self.inside).symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Ok(about) if about.permissions().readonly() => return Err(refused("is read-only")),
            _ => {}
        }
        let (mut file, size) = self.root.open_file(&self.inside)?;
        if size > MAX_FILE_BYTES {
            return Err(refused(&format!("is larger than {} MiB", MAX_FILE_BYTES >> 20)));
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map_err(|error| format!("`{}`: {error}", self.name()))?;
        let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        text.map(Some).ok_or_else(|| refused("is not UTF-8 text"))
    }

    /// Gives the file the text that `change` makes of its present one.
    pub fn update(
        &self,
        abandoned: &Abandoned,
        change: impl FnOnce(Option<String>) -> Result<String, String>,
    ) -> Result<(), String> {
        let _alone = self.lock().lock().unwrap_or_else(PoisonError::into_inner);
        let text = change(self.text()?)?;
        if abandoned.is_set() {
            return Err("It was cancelled.".into());
        }
        self.save(&text).map_err(|error| format!("Cannot write `{}`: {error}", self.name()))
    }

    /// A unified diff. `before` is `None` for a new file.
    pub fn diff(&self, before: Option<&str>, after: &str) -> String {
        let name = self.name();
        let old_name = before.map_or("/dev/null".into(), |_| format!("a/{name}"));
        let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(before.unwrap_or(""), after);
        format!("--- {old_name}\n+++ b/{name}\n{}", diff.unified_diff())
    }

    pub fn name(&self) -> std::path::Display<'_> {
        self.inside.display()
    }

    fn lock(&self) -> &'static Mutex<()> {
        let mut hasher = DefaultHasher::new();
        // On macOS, names that differ only in case are one file.
        self.root.path.join(&self.inside).as_os_str().to_ascii_lowercase().hash(&mut hasher);
        &LOCKS[hasher.finish() as usize % LOCKS.len()]
    }

    /// A reader sees the old text or the new, never a part of either, even after a crash.
    fn save(&self, text: &str) -> io::Result<()> {
        let folder = self.root.make_folder(self.inside.parent().unwrap_or(Path::new("")))?;
        let name = self.inside.file_name().unwrap_or_default();
        let rights = folder.metadata(name).ok().map(|about| about.permissions());
        let mode = rights.as_ref().map_or(0o666, |rights| rights.mode() & 0o777);
        let draft = format!(".callsheet-{:016x}.tmp", fastrand::u64(..));
        let mut file =
            folder.open_with(&draft, OpenOptions::new().write(true).create_new(true).mode(mode))?;
        let finish = || {
            file.write_all(text.as_bytes())?;
            // The umask may have taken some of them away.
            rights.map(|rights| file.set_permissions(rights)).transpose()?;
            file.sync_data()?;
            folder.rename(&draft, &folder, name)
        };
        finish().inspect_err(|_| drop(folder.remove_file(&draft)))
    }
}
