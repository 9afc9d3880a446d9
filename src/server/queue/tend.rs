//! Seeing one run through: starting it, waiting for it, and reviving it if its process dies.
//!
//! Each step is worked out afresh from the run's entry and its journal, and may be done twice. So a
//! new daemon goes on from wherever the last was killed.

use std::sync::Arc;
use std::time::Duration;

use callsheet::{Error, ErrorKind, Result, Status};

use super::{Entry, Phase, Queue};
use crate::cli::background;
use crate::cli::terminal::tell;
use crate::server::threads;

const MOST_REVIVALS: u32 = 3;
/// For a run whose file cannot be read or written.
const MOST_TRIES: u32 = 5;
const PAUSE: Duration = Duration::from_secs(1);

/// The thread ends when the run's entry is gone, and its place is passed on.
pub fn spawn(queue: Arc<Queue>, run: String) -> Result<()> {
    threads::spawn("tend", async move || {
        let mut failures = 0;
        while let Some(entry) = queue.entry(&run) {
            let is_over = match step(&queue, &entry).await {
                Ok(is_over) => is_over,
                Err(error) => {
                    tell(format_args!("run {run}: {error}"));
                    failures += 1;
                    tokio::time::sleep(PAUSE).await;
                    // An error of input says that the run was removed.
                    failures >= MOST_TRIES || error.kind() == ErrorKind::Input
                }
            };
            if is_over && insist(|| queue.swap(&entry, None)) {
                break;
            }
        }
        insist(|| queue.fill_places(&mut queue.ledger()));
    })
}

/// Returns whether the run has ended.
async fn step(queue: &Queue, entry: &Entry) -> Result<bool> {
    let open = || queue.callsheet.open(&entry.run);
    let has_ended = || Ok::<_, Error>(open()?.last_result_seq()? > entry.after);
    if has_ended()? {
        return Ok(true);
    }
    let next = if entry.phase == Phase::Started {
        open()?.wait_until_free();
        if has_ended()? {
            return Ok(true);
        }
        if entry.crashes == MOST_REVIVALS {
            let times = MOST_REVIVALS + 1;
            let why = format!("its process died {times} times, so it is not revived again");
            give_up(queue, entry, why).await?;
            open()?.wait_until_free();
            return Ok(true);
        }
        tell(format_args!("run {}: its process died, so it is revived", entry.run));
        tokio::time::sleep(PAUSE * entry.crashes).await;
        Entry { phase: Phase::Starting, crashes: entry.crashes + 1, ..entry.clone() }
    } else {
        if let Err(error) = start(queue, entry) {
            give_up(queue, entry, error.to_string()).await?;
        }
        Entry { phase: Phase::Started, resume: None, ..entry.clone() }
    };
    insist(|| queue.swap(entry, Some(next.clone())));
    Ok(false)
}

/// The run's own lock sees to it that no more than one process has it.
fn start(queue: &Queue, Entry { run, resume, .. }: &Entry) -> Result<()> {
    let config = queue.config.as_deref();
    let Some(resume) = resume else { return background::revive(run, config) };
    let stored = queue.callsheet.open(run)?;
    if stored.report()?.status == Status::Running {
        return Ok(());
    }
    // Its last process may still be on its way out.
    stored.wait_until_free();
    let budget = resume.budget.map(|dollars| format!("--budget={dollars}"));
    let arguments: Vec<_> =
        ["resume", run, "--quiet"].into_iter().chain(budget.as_deref()).collect();
    background::go_on(&arguments, config)
}

async fn give_up(queue: &Queue, entry: &Entry, why: String) -> Result<()> {
    tell(format_args!("run {}: {why}", entry.run));
    queue.callsheet.give_up(&entry.run, why).await
}

/// While the ledger cannot be written, the queue stands still and loses nothing.
fn insist<T>(change: impl Fn() -> Result<T>) -> T {
    loop {
        match change() {
            Ok(done) => return done,
            Err(error) => tell(format_args!("error: {error}")),
        }
        std::thread::sleep(10 * PAUSE);
    }
}
