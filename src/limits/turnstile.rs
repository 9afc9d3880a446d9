//! A fair queue for something that is shared between arbiters.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

/// What a caller makes of the state when its turn comes.
pub enum Turn<T> {
    Pass(T),
    /// Look again when the state changes, or at this time.
    Wait(Option<Instant>),
}

/// Only the caller at the front looks at the state, so a change wakes one task, not thousands.
pub struct Turnstile<S> {
    state: Mutex<S>,
    front: tokio::sync::Mutex<()>,
    changed: Notify,
}

impl<S> Turnstile<S> {
    pub fn new(state: S) -> Self {
        Self {
            state: Mutex::new(state),
            front: tokio::sync::Mutex::new(()),
            changed: Notify::new(),
        }
    }

    pub async fn pass<T>(&self, mut look: impl FnMut(&mut S) -> Turn<T>) -> T {
        let _front = self.front.lock().await;
        loop {
            let turn = look(&mut self.state());
            match turn {
                Turn::Pass(value) => return value,
                Turn::Wait(Some(until)) => drop(timeout_at(until, self.changed.notified()).await),
                Turn::Wait(None) => self.changed.notified().await,
            }
        }
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut S) -> T) -> T {
        let value = change(&mut self.state());
        self.changed.notify_one();
        value
    }

    pub fn state(&self) -> MutexGuard<'_, S> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
