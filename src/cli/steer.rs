//! `attach`, `send` and `cancel`: a run that another process has, or had.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use callsheet::{Callsheet, Command, EventKind, Result, Status, Steer, Watch};

use super::args::Message;
use super::inspect::Log;
use super::terminal::{Out, cannot_print, tell};
use super::{background, describe, follow, start};

/// Prints what `logs` would, and goes on printing until the run stops.
pub async fn attach(
    callsheet: &Callsheet,
    run: &str,
    as_json: bool,
    quiet: bool,
) -> Result<ExitCode> {
    let mut events = callsheet.attach(run, Watch { after: 0, only_stored: !as_json }).await?;
    let (mut out, mut log) = (BufWriter::with_capacity(64 << 10, Out::new()), Log::new(as_json));
    let mut ending = None;
    while let Some(event) = events.next().await? {
        let mut printed = log.write(&mut out, &event);
        if !events.has_backlog() {
            printed = printed.and_then(|()| out.flush().map_err(cannot_print));
        }
        match printed {
            Err(_) if out.get_ref().closed => return Ok(ExitCode::SUCCESS),
            printed => printed?,
        }
        ending = if let EventKind::Result { report } = event.kind { Some(*report) } else { None };
    }
    let _ = out.flush();
    let report = ending.map_or_else(|| callsheet.open(run)?.report(), Ok)?;
    Ok(follow::sum_up(&report, None, quiet))
}

pub async fn send(
    callsheet: &Callsheet,
    message: Message,
    config: Option<&Path>,
) -> Result<ExitCode> {
    let Message { run, text, now, agent } = message;
    let text = if text == "-" { start::piped_input()? } else { text };
    let steer = if now { Steer::SayNow(text) } else { Steer::Say(text) };
    let sent = callsheet.steer(&run, agent.as_deref(), steer).await?;
    let run = &sent.run;
    let stopped = (!sent.is_live).then(|| callsheet.open(run)?.report()).transpose()?;
    // A swarm that was stopped is not set spending again by a remark.
    let stays_stopped =
        |it: &callsheet::Report| it.command != Command::Ask || it.status == Status::Queued;
    match stopped {
        Some(report) if stays_stopped(&report) => {
            tell(format_args!(
                "stored; its agents read it once the run goes on\n next: callsheet resume {run}"
            ));
            return Ok(ExitCode::SUCCESS);
        }
        Some(_) => {
            background::revive(run, config).map_err(|error| error.at("the message is stored"))?
        }
        None => {}
    }
    tell(format_args!("sent\n next: callsheet attach {run}, or callsheet wait {run}"));
    Ok(ExitCode::SUCCESS)
}

pub async fn cancel(callsheet: &Callsheet, run: &str, now: bool) -> Result<ExitCode> {
    let report = callsheet.cancel(run, now).await?;
    tell(describe::summary(&report, None));
    match report.status {
        Status::Cancelled => describe::trouble(&report, true).iter().for_each(tell),
        _ => tell("it had ended by itself"),
    }
    Ok(ExitCode::SUCCESS)
}
