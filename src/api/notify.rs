//! The user's own command, which hears whenever a run ends, pauses or waits.

use std::io::{Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use super::Callsheet;
use crate::domain::report::Report;
use crate::error::{Error, Result};
use crate::journal::{END, RunFile};

const TIME_LIMIT: Duration = Duration::from_mins(1);

impl Callsheet {
    /// Blocks until `command` is done. The run must be free by now, so that it can be answered.
    pub(super) fn notify(&self, command: Option<String>, file: &Path, report: &Report) {
        if let Some(Err(error)) = command.map(|command| tell(&command, file, report)) {
            self.note(&format!("--notify failed: {}", error.message()));
        }
    }
}

/// It has no keeper, which would end any run that it sets going again.
fn tell(command: &str, file: &Path, report: &Report) -> Result<()> {
    let report = Report { output: RunFile::open(file)?.output(usize::MAX, END)?, ..report.clone() };
    let run = || {
        // Unlike a pipe, a file cannot fill up when the command does not read it.
        let mut input = tempfile::tempfile()?;
        writeln!(input, "{}", serde_json::to_string(&report)?)?;
        input.rewind()?;
        let mut shell = Command::new("sh");
        shell.args(["-c", command]).current_dir(&report.dir).stdin(input).stdout(std::io::stderr());
        let (mut child, began) = (shell.process_group(0).spawn()?, Instant::now());
        while child.try_wait()?.is_none() && began.elapsed() < TIME_LIMIT {
            std::thread::sleep(Duration::from_millis(5));
        }
        if child.try_wait()?.is_none() {
            kill_process_group(Pid::from_child(&child), Signal::KILL)?;
        }
        child.wait()
    };
    match run().map_err(Error::system)? {
        status if status.success() => Ok(()),
        status => Err(Error::system(format!("the command ended with {status}"))),
    }
}
