//! One run on several machines. The run's own process keeps every state machine, the journal and
//! the budget. Workers carry out its effects, with the code that a local run uses.
//!
//! A job waits in a JetStream work queue. The worker that is given it must *claim* it from the run
//! before it begins, and the run grants one claim only, so nothing is begun twice however often it
//! is delivered. The worker then renews its hold every second. A job whose hold lapses is lost,
//! and whatever is heard of it later is dropped, by its number.

mod bus;
mod link;
mod mirror;
mod roster;
mod runner;
mod site;
mod wire;
mod worker;

use std::time::Duration;

pub use link::Cluster;
pub use site::Remote;
pub use worker::{Bounds, Worker};

/// Holds are renewed, and silence is counted, this often. Counting beats instead of reading a clock
/// lets a process that was stopped catch up on its mail before it judges anyone.
const BEAT: Duration = Duration::from_secs(1);

/// How long the other side has not been heard from.
#[derive(Clone, Copy, Default)]
struct Silence(u32);

impl Silence {
    /// Adds a beat, and returns whether that makes too many: ten, or sixty with the server away.
    fn has_lasted(&mut self, is_connected: bool) -> bool {
        self.0 += if is_connected { 6 } else { 1 };
        self.0 >= 60
    }
}

fn beats() -> tokio::time::Interval {
    let mut beats = tokio::time::interval_at(tokio::time::Instant::now() + BEAT, BEAT);
    beats.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    beats
}

/// Unique enough, and fit for a subject or a folder.
fn new_name() -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(12).collect()
}
