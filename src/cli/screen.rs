//! The terminal, which a run's live lines, its streamed reply and its questions all write to.

use std::sync::Arc;

use indicatif::ProgressBar;
use tokio::sync::{Mutex, MutexGuard};

use super::terminal::tell;

#[derive(Clone, Default)]
pub struct Screen(Arc<Mutex<Cursor>>);

#[derive(Default)]
pub struct Cursor {
    /// Dropping it clears it away.
    live_lines: Option<ProgressBar>,
    /// A streamed reply has left its line unfinished.
    pub is_mid_line: bool,
    pub is_at_question: bool,
}

impl Screen {
    /// Clears the live lines, and keeps everyone else off until the guard is dropped.
    pub async fn take(&self) -> MutexGuard<'_, Cursor> {
        let mut cursor = self.0.lock().await;
        cursor.live_lines = None;
        cursor
    }

    /// As [`Self::take`], at the start of a line.
    pub async fn take_line(&self) -> MutexGuard<'_, Cursor> {
        let mut cursor = self.take().await;
        std::mem::take(&mut cursor.is_mid_line).then(|| tell(""));
        cursor
    }

    /// Ends the line of a question that was never answered.
    pub fn leave_question(&self) {
        self.0.try_lock().is_ok_and(|cursor| cursor.is_at_question).then(|| tell(""));
    }

    /// Lets `draw` change the live lines, unless that would be in someone's way.
    pub fn draw(&self, draw: impl FnOnce(&mut Option<ProgressBar>)) {
        if let Some(mut cursor) = self.0.try_lock().ok().filter(|cursor| !cursor.is_mid_line) {
            draw(&mut cursor.live_lines);
        }
    }
}
