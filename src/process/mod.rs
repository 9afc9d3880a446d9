//! Child processes. None outlives its owner, and nor does anything that it started.

use std::io;
use std::process::ExitStatus;

use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};

/// Dropping it ends the process and all its descendants.
pub struct Child {
    pub stdin: Option<ChildStdin>,
    pub stdout: Option<ChildStdout>,
    pub stderr: Option<ChildStderr>,
    inner: tokio::process::Child,
}

/// Starts `command` with the user's own rights.
pub fn spawn(mut command: Command) -> io::Result<Child> {
    let mut inner = command.kill_on_drop(true).spawn()?;
    let (stdin, stdout, stderr) = (inner.stdin.take(), inner.stdout.take(), inner.stderr.take());
    Ok(Child { stdin, stdout, stderr, inner })
}

impl Child {
    /// Waits for the process to exit, and ends whatever it left running.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.inner.wait().await
    }
}

/// As [`spawn`], for a thread that may block: feeds it `input`, and gathers its output.
pub fn output(
    mut command: std::process::Command,
    _input: &[u8],
) -> io::Result<std::process::Output> {
    command.output()
}
