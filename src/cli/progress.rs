//! Progress on standard error: a live bar on a terminal, and a plain line now and then elsewhere.

use std::io::IsTerminal;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use callsheet::{Command, Notice, Progress, Run};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time::{Interval, MissedTickBehavior, interval_at};

use super::describe::{count, dollars, duration};
use super::terminal::{one_line, tell};

const BAR_EVERY: Duration = Duration::from_millis(100);
const LINE_EVERY: Duration = Duration::from_secs(5);
/// Smaller downloads are over before anyone could read about them.
const NOTABLE_BYTES: u64 = 10 << 20;

pub struct Meter {
    /// `None` if nothing is to be shown.
    timer: Option<Interval>,
    bar: Option<ProgressBar>,
    has_rows: bool,
    began: Instant,
    /// Answers that earlier sittings paid for, which say nothing of this one's pace.
    earlier: u64,
}

impl Meter {
    pub fn new(run: &Run, quiet: bool, shares_the_screen: bool) -> Self {
        let Progress { items, .. } = run.progress();
        let has_rows = run.command() != Command::Ask;
        if !quiet && (has_rows || !std::io::stderr().is_terminal()) {
            tell(format_args!("run {} started", run.id()));
        }
        let shown = !quiet && !shares_the_screen;
        let bar = (shown && std::io::stderr().is_terminal()).then(|| {
            bar(
                Some(items.total),
                if has_rows { "{bar:20} {wide_msg}" } else { "{spinner} {wide_msg}" },
            )
        });
        let timer = shown.then(|| {
            let every = if bar.is_some() { BAR_EVERY } else { LINE_EVERY };
            let mut timer = interval_at(tokio::time::Instant::now() + every, every);
            timer.set_missed_tick_behavior(MissedTickBehavior::Skip);
            timer
        });
        Self { timer, bar, has_rows, began: Instant::now(), earlier: items.ok - items.reused }
    }

    /// Waits until it is time, and shows how far the run has got.
    pub async fn tick(&mut self, run: &Run) {
        let Some(timer) = &mut self.timer else { return std::future::pending().await };
        timer.tick().await;
        let progress = run.progress();
        let line = match run.command() {
            Command::Ask => describe_one(&progress, self.began.elapsed()),
            _ => describe_rows(&progress, self.earlier, self.began.elapsed()),
        };
        let trouble = progress.trouble.map(|why| format!(" · retrying: {}", one_line(&why, 120)));
        let line = line + &trouble.unwrap_or_default();
        match &self.bar {
            None => tell(line),
            Some(bar) => {
                bar.set_position(progress.items.ok + progress.items.failed);
                bar.set_message(line);
            }
        }
    }

    /// Says why the run has not stopped yet.
    pub fn stopping(&self) {
        let say = || tell("stopping once the calls in flight are answered; Ctrl+C again stops now");
        match &self.bar {
            _ if self.timer.is_none() || !self.has_rows => {}
            Some(bar) => bar.suspend(say),
            None => say(),
        }
    }

    /// Clears the bar. Returns how long the sitting took.
    pub fn finish(self) -> Duration {
        self.began.elapsed()
    }
}

fn describe_one(progress: &Progress, elapsed: Duration) -> String {
    format!(
        "working for {} · cost {}",
        duration(Duration::from_secs(elapsed.as_secs())),
        dollars(progress.cost_usd)
    )
}

fn describe_rows(
    Progress { items, cost_usd, .. }: &Progress,
    earlier: u64,
    elapsed: Duration,
) -> String {
    let done = items.ok + items.failed;
    let mut parts = vec![format!("{}/{}", count(done), count(items.total))];
    parts.extend((items.failed > 0).then(|| format!("{} failed", count(items.failed))));
    let rate = done.saturating_sub(items.reused + earlier) as f64 / elapsed.as_secs_f64();
    if let Ok(left) = Duration::try_from_secs_f64((items.pending() as f64 / rate).ceil()) {
        parts.push(if rate < 1.0 {
            format!("{:.1}/min", rate * 60.0)
        } else {
            format!("{rate:.1}/s")
        });
        parts.push(format!("{} left", duration(left)));
    }
    parts.push(format!("cost {}", dollars(*cost_usd)));
    parts.join(" · ")
}

fn bar(length: Option<u64>, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    length
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
}

/// Shows what the library has to say before a run begins.
pub fn notices() -> impl Fn(Notice<'_>) + Send + Sync {
    let download = Mutex::new(None::<ProgressBar>);
    move |notice| match (notice, download.lock()) {
        (Notice::Note(text), _) => tell(format_args!("note: {text}")),
        (Notice::Download { done, total, .. }, Ok(mut download)) if total == Some(done) => {
            *download = None
        }
        (Notice::Download { file, done, total }, Ok(mut download))
            if total > Some(NOTABLE_BYTES) =>
        {
            let begin = || {
                tell(format_args!(
                    "downloading {file} ({})",
                    indicatif::DecimalBytes(total.unwrap_or(0))
                ));
                bar(total, "{bar:20} {decimal_bytes} · {decimal_bytes_per_sec} · {eta} left")
                    .with_position(done)
            };
            download.get_or_insert_with(begin).set_position(done);
        }
        _ => {}
    }
}
