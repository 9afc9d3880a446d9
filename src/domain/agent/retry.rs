//! What an agent does about a call that gave no reply.

use std::time::Duration;

use super::{Agent, Cmd, Ending, Lack, Pause};
use crate::domain::fault::{Fault, FaultKind};

/// A summary that overflows is asked for again with half the transcript, down to this many bytes.
const SMALLEST_TRANSCRIPT: usize = 512;

impl Agent {
    pub(super) fn on_fault(&mut self, fault: Fault, others_succeeded: bool) -> Vec<Cmd> {
        match fault.kind {
            FaultKind::Withdrawn => self.end(Ending::Stopped(None)),
            FaultKind::OverBudget => self.pause(Lack::Money, fault.message),
            FaultKind::Fatal => self.give_up_on_model(fault.message),
            FaultKind::Rejected
            | FaultKind::SessionLost
            | FaultKind::SliceSpent
            | FaultKind::Deferred => self.fail(fault.message),
            FaultKind::Denied => self.blame(fault.message, others_succeeded),
            FaultKind::Overflow => self.on_overflow(fault.message),
            FaultKind::Throttled | FaultKind::Passing | FaultKind::Unreachable => {
                self.retry(fault, others_succeeded)
            }
        }
    }

    fn on_overflow(&mut self, message: String) -> Vec<Cmd> {
        self.summary_room = match self.summary_room {
            Some(room) if room / 2 >= SMALLEST_TRANSCRIPT => Some(room / 2),
            None if self.history.can_be_summarised() => {
                let room = self.history.transcript_room(None);
                Some(
                    self.window().map_or(room, |w| room.min(self.history.transcript_room(Some(w)))),
                )
            }
            _ => return self.fail(message),
        };
        self.call(None)
    }

    fn retry(&mut self, fault: Fault, others_succeeded: bool) -> Vec<Cmd> {
        let retry = self.job.plan.retry;
        if let Some(wait) = fault.retry_after.filter(|&wait| wait > retry.max_retry_after) {
            let wait = humantime::format_duration(Duration::from_secs(wait.as_secs()));
            return self.give_up_on_model(format!("{} (it asks to wait {wait})", fault.message));
        }
        // Losing a race for a rate-limited endpoint says nothing about this call's chances.
        if !(fault.kind == FaultKind::Throttled && others_succeeded) {
            self.failed_calls += 1;
        }
        if self.failed_calls < retry.max_attempts {
            return self.call(Some(fault.retry_after.unwrap_or_else(|| self.backoff())));
        }
        let message = match self.failed_calls {
            1 => fault.message,
            tries => format!("{} (tried {tries} times)", fault.message),
        };
        if fault.kind == FaultKind::Unreachable {
            self.give_up_on_model(message)
        } else {
            self.blame(message, others_succeeded)
        }
    }

    /// Gives up on the call. Unless others got through, the pipeline decides whose fault it is.
    fn blame(&mut self, message: String, others_succeeded: bool) -> Vec<Cmd> {
        if others_succeeded || !self.job.is_batch() || self.job.brief.is_some() {
            return self.fail(message);
        }
        let again = std::mem::replace(&mut self.has_stalled, true);
        self.end(Ending::Stalled { outcome: self.failure(message), again })
    }

    /// Doubles with each failure. The jitter comes from the agent's own history, so that agents
    /// spread out and a replay still agrees.
    fn backoff(&self) -> Duration {
        let retry = self.job.plan.retry;
        let doubled = retry.initial_delay.saturating_mul(1 << self.failed_calls.clamp(1, 20) >> 1);
        let seed = format!("{} {}", self.index, self.turn.0);
        let thousandths = 500 + (self.history.digest().then([seed.as_str()]).to_u64() % 500) as u32;
        doubled.min(retry.max_delay) / 1000 * thousandths
    }

    fn give_up_on_model(&mut self, message: String) -> Vec<Cmd> {
        if self.job.is_batch() { self.pause(Lack::Model, message) } else { self.fail(message) }
    }

    fn pause(&mut self, lacks: Lack, message: String) -> Vec<Cmd> {
        self.end(Ending::Stopped(Some(Pause { lacks, message })))
    }
}
