//! The machines at work: actix actors that carry out what `domain` decides.
//!
//! A run has its own actor system, with one arbiter per core. The pipeline's engine, the supervisor
//! and the router live on the first; an agent, its runner and its connection share any one.

mod commits;
mod engine;
mod flow;
mod progress;
mod router;
mod runner;
mod session;
mod steering;
mod subagent;
mod supervisor;

use std::sync::Arc;
use std::time::{Instant, SystemTime};

pub use session::{Live, Sitting};
pub use steering::Steering;
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;

use crate::domain::agent::{Job, Metering};
use crate::domain::event::RunEvent;
use crate::domain::flow::Options;
use crate::domain::ids::Seq;
use crate::engine::{Tick, Timestamp};
use crate::journal::{Committed, Journal};
use crate::limits::{Budget, Gate, Pricing};
use crate::runners::TurnRunner;
use crate::tools::Toolbox;
use crate::workspace::Worktrees;

/// What every actor of a run shares.
struct Run {
    id: String,
    began: Instant,
    journal: Journal,
    feed: Feed,
    steps: Vec<Equipment>,
    /// As the sitting began.
    options: Options,
    worktrees: Worktrees,
    metering: Metering,
    budget: Budget,
    /// Once cancelled, no further call is sent.
    closing: CancellationToken,
    span: tracing::Span,
}

/// What one step's agents work with.
pub struct Equipment {
    pub job: Arc<Job>,
    pub toolbox: Toolbox,
    /// One for each of the step's models, in their order.
    pub backends: Vec<Arc<Backend>>,
}

pub struct Backend {
    pub runner: Arc<dyn TurnRunner>,
    pub gate: Arc<Gate>,
    pub pricing: Option<Pricing>,
}

/// How subscribers learn that there is news. Stored events they then read from the run file, at
/// their own pace, so none can slow the run.
#[derive(Clone)]
pub struct Feed {
    pub committed: Committed,
    /// Each with how far the journal had got, so that it can be put in its place among the rest.
    pub deltas: broadcast::Sender<(Seq, Arc<RunEvent>)>,
}

impl Feed {
    fn is_watched(&self) -> bool {
        self.deltas.receiver_count() > 0
    }

    fn show(&self, unstored: RunEvent) {
        let _ = self.deltas.send((*self.committed.borrow(), Arc::new(unstored)));
    }
}

impl Run {
    fn tick(&self) -> Tick {
        Tick { at: now(), uptime: self.began.elapsed() }
    }
}

pub fn now() -> Timestamp {
    let since_epoch = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH);
    Timestamp(since_epoch.unwrap_or_default().as_millis() as u64)
}
