//! Stays with a run to its end: signals, progress, live output, and then its results.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use callsheet::{
    Callsheet, Command, Error, EventKind, Events, Format, Report, Result, Run, Status,
};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::args::RunFlags;
use super::progress::Meter;
use super::terminal::{self, Out, tell};
use super::{describe, inspect};

const CANCELLED: u8 = 130;

pub async fn follow(
    callsheet: &Callsheet,
    start: impl Future<Output = Result<Run>>,
    flags: &RunFlags,
) -> Result<ExitCode> {
    let mut signals = Signals::listen().map_err(Error::system)?;
    let run = tokio::select! {
        run = start => run?,
        () = signals.next() => return Ok(ExitCode::from(CANCELLED)),
    };
    let is_prose = run.command() == Command::Ask && !run.is_typed();
    let streams = is_prose && !flags.json && !flags.events && std::io::stdout().is_terminal();
    // Printing can block on a slow reader, and that must not keep Ctrl+C from being heard.
    let printer = (flags.events || streams).then(|| {
        let (events, quiet, runtime) =
            (run.subscribe(), flags.quiet, tokio::runtime::Handle::current());
        tokio::task::spawn_blocking(move || match streams {
            true => runtime.block_on(print_prose(events, quiet)),
            false => runtime.block_on(print_events(events)),
        })
    });

    let shares_the_screen = printer.is_some() && std::io::stdout().is_terminal();
    let mut meter = Meter::new(&run, flags.quiet, shares_the_screen);
    let mut stops = 0;
    let report = loop {
        tokio::select! {
            report = run.wait() => break report?,
            () = meter.tick(&run) => {}
            () = signals.next() => {
                stops += 1;
                if stops > 1 {
                    run.abort();
                } else {
                    run.cancel();
                    meter.stopping();
                }
            }
        }
    };
    let took = meter.finish();

    let (callsheet, json, shown) = (callsheet.clone(), flags.json, report.clone());
    let printed = printer.unwrap_or_else(|| {
        tokio::task::spawn_blocking(move || print_results(&callsheet, shown, json))
    });
    // The pause lets the results out after a quick second Ctrl+C, unless their reader has stalled.
    let given_up = async {
        signals.next().await;
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    };
    let printed = tokio::select! {
        printed = printed => printed.map_err(Error::system)?,
        () = given_up => return Ok(ExitCode::from(CANCELLED)),
    };
    if !flags.quiet {
        tell(describe::summary(&report, Some(took)));
    }
    describe::trouble(&report, flags.quiet).iter().for_each(tell);
    printed.map(|()| exit_code(report.status))
}

fn exit_code(status: Status) -> ExitCode {
    ExitCode::from(match status {
        Status::Ok => 0,
        Status::Paused => 3,
        Status::Cancelled => CANCELLED,
        _ => 1,
    })
}

fn print_results(callsheet: &Callsheet, report: Report, json: bool) -> Result<()> {
    match (report.command, &report.output) {
        (Command::Map, None) if json => {
            inspect::print_whole_report(&callsheet.open(&report.run)?, report)
        }
        _ if json => terminal::print_json(&report),
        _ if report.output_file.is_some() => Ok(()),
        (Command::Ask, answer) => answer
            .iter()
            .try_for_each(|answer| terminal::print_line(answer.to_plain().trim_end_matches('\n'))),
        _ => terminal::print(|out| {
            callsheet.open(&report.run)?.write_records(Format::JsonLines, out)
        }),
    }
}

async fn print_events(mut events: Events) -> Result<()> {
    let (mut out, mut line) = (Out::new(), Vec::new());
    while let Some(event) = events.next().await? {
        line.clear();
        terminal::json_line(&mut line, &event)?;
        match out.write_all(&line) {
            Err(_) if out.closed => break,
            written => written.map_err(terminal::cannot_print)?,
        }
    }
    Ok(())
}

/// Shows replies as they are written, and tool calls between them.
async fn print_prose(mut events: Events, quiet: bool) -> Result<()> {
    let (mut out, mut shown, mut has_answered) = (Out::new(), String::new(), false);
    while let Some(event) = events.next().await? {
        let (text, aside) = match event.kind {
            EventKind::Text { delta } => {
                shown.push_str(&delta);
                (delta, None)
            }
            // Deltas can be missed, so the stored reply has the last word.
            EventKind::Message { role: "assistant", text } => {
                has_answered = true;
                let rest = text.trim().strip_prefix(std::mem::take(&mut shown).trim());
                (rest.map_or_else(|| format!("\n{text}\n"), |rest| format!("{rest}\n")), None)
            }
            // A run that had already finished replies no more when it is resumed.
            EventKind::Result { report } if !has_answered => (
                report.output.map(|answer| format!("{}\n", answer.to_plain())).unwrap_or_default(),
                None,
            ),
            EventKind::Error { .. } | EventKind::AgentFinished { .. } if !shown.is_empty() => {
                shown.clear();
                ("\n".into(), Some("[that reply broke off]".to_owned()))
            }
            kind @ (EventKind::ToolStarted { .. }
            | EventKind::Error { .. }
            | EventKind::Summarised { .. }) => (String::new(), describe::event(&kind)),
            _ => continue,
        };
        out.write_all(text.as_bytes()).map_err(terminal::cannot_print)?;
        aside.filter(|_| !quiet).iter().for_each(|aside| tell(format_args!("  {aside}")));
    }
    Ok(())
}

/// Ctrl+C, a polite kill, and the loss of the terminal.
struct Signals(Vec<Signal>);

impl Signals {
    fn listen() -> std::io::Result<Self> {
        // With a handler in place, passing a limit on file size is a write error and not death.
        drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
        // `nohup` works by ignoring the hang-up, which a handler would undo. It also takes standard
        // error off the terminal, and then a hang-up's default of stopping dead loses nothing.
        let hangup = std::io::stderr().is_terminal().then(SignalKind::hangup);
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
        kinds.map(signal).collect::<Result<_, _>>().map(Self)
    }

    async fn next(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv())))
            .await;
    }
}
