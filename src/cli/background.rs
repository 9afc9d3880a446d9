//! Going on with a run in a process of its own, apart from the terminal.

use std::fs::File;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use callsheet::{Callsheet, Error, Result, RunOptions};
use rustix::stdio::{dup2_stderr, dup2_stdout};

use super::signals::Signals;
use super::terminal;

/// Returns once the run is going, or with the reason why it could not start.
pub fn resume(run: &str, config: Option<&Path>) -> Result<()> {
    let mut command = Command::new(std::env::current_exe().map_err(Error::system)?);
    command.args(["resume", run, "--quiet", "--detached"]);
    command.args(config.iter().flat_map(|file| ["--config".as_ref(), file.as_os_str()]));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(Error::system)?;
    let [id, complaint] = [
        child.stdout.take().map(std::io::read_to_string),
        child.stderr.take().map(std::io::read_to_string),
    ]
    .map(|said| said.and_then(Result::ok).unwrap_or_default());
    if id.trim() == run {
        return Ok(());
    }
    let complaint = complaint.trim().trim_start_matches("error: ");
    Err(Error::system(format!(
        "the answer is stored, but the run could not go on: {complaint}\n then: callsheet resume {run}"
    )))
}

/// The other side: prints the run's id, lets go of its starter, and stays to the end.
pub async fn stay(callsheet: &Callsheet, id: &str) -> Result<ExitCode> {
    rustix::process::setsid().map_err(Error::system)?;
    let mut signals = Signals::listen().map_err(Error::system)?;
    let run = callsheet.revive(id, RunOptions::default()).await?;
    terminal::print_line(id)?;
    // Another answer may have set it going first.
    let Some(run) = run else { return Ok(ExitCode::SUCCESS) };
    let nowhere = File::create("/dev/null").map_err(Error::system)?;
    dup2_stdout(&nowhere).and_then(|()| dup2_stderr(&nowhere)).map_err(Error::system)?;
    loop {
        tokio::select! {
            report = run.wait() => return report.map(|_| ExitCode::SUCCESS),
            () = signals.stop(&run) => {}
        }
    }
}
