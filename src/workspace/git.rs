//! Runs git so that nothing an agent wrote can make it start a program.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use crate::error::{Error, Result};
use crate::process;

/// The first with `merge-tree --write-tree`.
const OLDEST_VERSION: [u32; 2] = [2, 38];
const INHERITED: [&str; 5] = ["PATH", "HOME", "XDG_CONFIG_HOME", "TMPDIR", "DEVELOPER_DIR"];
const ENVIRONMENT: [(&str, &str); 6] = [
    ("LC_ALL", "C"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_AUTHOR_NAME", "callsheet"),
    ("GIT_AUTHOR_EMAIL", "callsheet@localhost"),
    ("GIT_COMMITTER_NAME", "callsheet"),
    ("GIT_COMMITTER_EMAIL", "callsheet@localhost"),
];
const SETTINGS: [(&str, &str); 12] = [
    ("core.hooksPath", "/dev/null"),
    ("core.fsmonitor", "false"),
    ("core.ignoreStat", "false"),
    ("core.safecrlf", "false"),
    ("core.sparseCheckout", "false"),
    ("core.splitIndex", "false"),
    ("core.untrackedCache", "false"),
    ("apply.ignoreWhitespace", "no"),
    ("apply.whitespace", "nowarn"),
    ("merge.directoryRenames", "false"),
    ("submodule.recurse", "false"),
    ("worktree.useRelativePaths", "false"),
];

/// One checkout of a repository.
#[derive(Clone)]
pub struct Git {
    pub top: PathBuf,
    pub git_dir: PathBuf,
    /// The git dir that all the repository's checkouts share.
    pub common: PathBuf,
    index: Option<PathBuf>,
    disarmed: Vec<(String, &'static str)>,
    /// Variables that name the author and the committer, if that is not callsheet.
    identity: Vec<(String, String)>,
}

impl Git {
    /// Never reads `top/.git`.
    pub fn new(top: &Path, git_dir: &Path, common: &Path) -> Result<Self> {
        let (top, git_dir, common) = (top.into(), git_dir.into(), common.into());
        let mut git =
            Self { top, git_dir, common, index: None, disarmed: Vec::new(), identity: Vec::new() };
        let keys = git.run(&["config", "--list", "--name-only", "-z"], b"")?;
        git.disarmed = fields(&keys).filter_map(disarm).collect();
        Ok(git)
    }

    /// The user's checkout that `dir` lies in.
    pub fn discover(dir: &Path) -> Result<Self> {
        require_version()?;
        let mut command = command(dir, &[]);
        command.args(["rev-parse", "--path-format=absolute"]);
        command.args(["--show-toplevel", "--git-dir", "--git-common-dir"]);
        let output = execute(command, b"")?;
        let paths: Vec<_> = output.stdout.split(|byte| *byte == b'\n').map(as_path).collect();
        match paths[..] {
            [top, git_dir, common, _] if output.status.success() => Self::new(top, git_dir, common),
            _ => Err(Error::input(format!(
                "a worktree needs a git repository: {}",
                complaint(&output)
            ))
            .at(dir.display())
            .next("run `git init` and commit, or do without a worktree")),
        }
    }

    /// The same checkout, seen through another index file.
    pub fn with_index(&self, index: PathBuf) -> Self {
        Self { index: Some(index), ..self.clone() }
    }

    /// The same checkout, committing under the user's name and address if they have set them.
    pub fn as_user(&self) -> Result<Self> {
        let mut git = self.clone();
        for (key, part) in [("user.name", "NAME"), ("user.email", "EMAIL")] {
            if let Some(value) = self.answer(&["config", "--get", key])? {
                let variable = |role| (format!("GIT_{role}_{part}"), value.clone());
                git.identity.extend(["AUTHOR", "COMMITTER"].map(variable));
            }
        }
        Ok(git)
    }

    /// The file to lock while reading or changing the checkout's files as a whole.
    pub fn lock_file(&self) -> PathBuf {
        self.git_dir.join("callsheet-files")
    }

    /// Leaves the exit status to the caller.
    pub fn attempt(&self, args: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Output> {
        let mut command = command(&self.top, &self.disarmed);
        command.env("GIT_DIR", &self.git_dir).env("GIT_WORK_TREE", &self.top);
        command.envs(self.identity.iter().cloned());
        command.envs(self.index.iter().map(|index| ("GIT_INDEX_FILE", index))).args(args);
        execute(command, input)
    }

    pub fn run(&self, args: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Vec<u8>> {
        let output = self.attempt(args, input)?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        Err(self.failure(&args[0].as_ref().to_string_lossy(), &output))
    }

    pub fn failure(&self, verb: &str, output: &Output) -> Error {
        Error::system(format!("`git {verb}` failed: {}", complaint(output)))
            .at(self.top.display())
            .next("mend what git reports, and try again")
    }

    /// Runs a command that prints one line.
    pub fn line(&self, args: &[&str]) -> Result<String> {
        self.run(args, b"").map(|output| text(&output))
    }

    /// Runs a command that takes `paths` as its input, unless there are none.
    pub fn run_on(&self, args: &[&str], paths: &[impl AsRef<OsStr>]) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let input: Vec<_> =
            paths.iter().flat_map(|path| [path.as_ref().as_bytes(), b"\0"]).collect();
        self.run(args, &input.concat()).map(drop)
    }

    /// The object that `revision` names, if any.
    pub fn resolve(&self, revision: &str) -> Result<Option<String>> {
        self.answer(&["rev-parse", "--quiet", "--verify", revision])
    }

    /// The branch that is checked out, if any.
    pub fn current_branch(&self) -> Result<Option<String>> {
        let head = self.answer(&["symbolic-ref", "--quiet", "HEAD"])?;
        Ok(head.and_then(|head| head.strip_prefix("refs/heads/").map(str::to_owned)))
    }

    /// Runs a command that fails, or prints nothing, when there is no answer.
    pub fn answer(&self, args: &[&str]) -> Result<Option<String>> {
        let output = self.attempt(args, b"")?;
        Ok(Some(text(&output.stdout)).filter(|line| output.status.success() && !line.is_empty()))
    }

    pub fn is_ancestor(&self, older: &str, newer: &str) -> Result<bool> {
        let output = self.attempt(&["merge-base", "--is-ancestor", older, newer], b"")?;
        match output.status.code() {
            Some(0 | 1) => Ok(output.status.success()),
            _ => Err(self.failure("merge-base", &output)),
        }
    }

    /// Makes a commit that no ref points to.
    pub fn commit(&self, tree: &str, parent: &str, message: &str) -> Result<String> {
        self.line(&["commit-tree", "--no-gpg-sign", "-p", parent, "-m", message, tree])
    }

    pub fn changes(&self, from: &str, to: &str) -> Result<Vec<Change>> {
        self.list_changes(&["diff-tree", "-r", "-z", "--name-status", "--no-renames", from, to])
    }

    /// Runs a diff command that has `-z --name-status`.
    pub fn list_changes(&self, args: &[&str]) -> Result<Vec<Change>> {
        let output = self.run(args, b"")?;
        let fields: Vec<_> = fields(&output).collect();
        let change = |[status, path]: &[&[u8]; 2]| {
            let kind = match status[0] {
                b'A' => Kind::Added,
                b'D' => Kind::Deleted,
                _ => Kind::Modified,
            };
            Change { kind, path: as_path(path).into() }
        };
        Ok(fields.as_chunks().0.iter().map(change).collect())
    }

    /// Makes the index as `to` is, at the `wanted` paths among those where it differs from `from`.
    pub fn stage_changes(
        &self,
        from: &str,
        to: &str,
        wanted: impl Fn(&Path) -> bool,
    ) -> Result<()> {
        let output =
            self.run(&["diff-tree", "-r", "-z", "--raw", "--no-renames", from, to], b"")?;
        let fields: Vec<_> = fields(&output).collect();
        let entry = |[summary, path]: &[&[u8]; 2]| {
            // The old and the new mode, then the old and the new object. A mode of 0 deletes.
            let words: Vec<_> = summary.split(|byte| *byte == b' ').collect();
            OsString::from_vec([words[1], b" ", words[3], b"\t", path].concat())
        };
        let changes = fields.as_chunks().0.iter().filter(|[_, path]| wanted(as_path(path)));
        self.run_on(
            &["update-index", "-z", "--index-info"],
            &changes.map(entry).collect::<Vec<_>>(),
        )
    }

    /// Being plumbing, `diff-tree` ignores the user's prefixes, colours and diff programs.
    pub fn patch(&self, from: &str, to: &str) -> Result<Vec<u8>> {
        self.run(&["diff-tree", "-p", "--binary", "--no-renames", from, to], b"")
    }
}

pub struct Change {
    pub kind: Kind,
    /// From the top of the checkout.
    pub path: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Added,
    Deleted,
    Modified,
}

pub fn paths(changes: &[Change], wanted: impl Fn(Kind) -> bool) -> Vec<&Path> {
    changes.iter().filter(|change| wanted(change.kind)).map(|change| &*change.path).collect()
}

/// Splits the output of a command that has `-z`.
pub fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|field| !field.is_empty())
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim().to_owned()
}

pub fn complaint(output: &Output) -> String {
    text(&output.stderr)
}

/// A harmless value for a setting that names a filter or a merge driver. An agent can choose these
/// through `.gitattributes`, and they may run a script in the checkout.
fn disarm(key: &[u8]) -> Option<(String, &'static str)> {
    let key = text(key);
    let value = match (key.split('.').next()?, key.rsplit('.').next()?) {
        ("filter", "clean" | "smudge" | "process") => "",
        ("filter", "required") => "false",
        ("merge", "driver") => "git merge-file %A %O %B",
        _ => return None,
    };
    Some((key, value))
}

fn require_version() -> Result<()> {
    let mut command = command(Path::new("/"), &[]);
    command.arg("version");
    let version = text(&execute(command, b"")?.stdout);
    let numbers = version.split([' ', '.']).filter_map(|word| word.parse::<u32>().ok());
    if numbers.ge(OLDEST_VERSION) {
        return Ok(());
    }
    let [major, minor] = OLDEST_VERSION;
    Err(Error::input(format!("a worktree needs git {major}.{minor} or later, not `{version}`"))
        .next("upgrade git, or do without a worktree"))
}

fn command(dir: &Path, more_settings: &[(String, &str)]) -> Command {
    let mut command = Command::new("git");
    let inherited = INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    // With `current_dir`, a relative entry in PATH would find a `git` in the checkout.
    command.env_clear().envs(inherited).envs(ENVIRONMENT).arg("-C").arg(dir);
    let more = more_settings.iter().map(|(key, value)| (key.as_str(), *value));
    for (number, (key, value)) in SETTINGS.into_iter().chain(more).enumerate() {
        command.env(format!("GIT_CONFIG_KEY_{number}"), key);
        command.env(format!("GIT_CONFIG_VALUE_{number}"), value);
    }
    command.env("GIT_CONFIG_COUNT", (SETTINGS.len() + more_settings.len()).to_string());
    command
}

fn execute(command: Command, input: &[u8]) -> Result<Output> {
    process::output(command, input).map_err(|error| {
        Error::system(format!("cannot run git: {error}")).next("install git, and put it on PATH")
    })
}
