//! What subscribers hear of a reply while it is written: an item's text, but of a child only what
//! it is doing, since a hundred may write at once.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::domain::event::EventKind;

const COUNT_EVERY: Duration = Duration::from_millis(500);
const BYTES_PER_TOKEN: u64 = 4;

/// Turns one reply's deltas into a few notes of progress.
#[derive(Default)]
pub(super) struct Gist(Mutex<Written>);

#[derive(Default)]
struct Written {
    bytes: u64,
    last: Option<(&'static str, Instant)>,
}

impl Gist {
    pub fn note(&self, delta: &EventKind, now: Instant) -> Option<EventKind> {
        let (activity, text) = match delta {
            EventKind::Reasoning { delta } => ("thinking", delta),
            EventKind::Text { delta } => ("replying", delta),
            _ => return None,
        };
        let mut written = self.0.lock().ok()?;
        written.bytes += text.len() as u64;
        if written.last.is_some_and(|(was, at)| was == activity && now - at < COUNT_EVERY) {
            return None;
        }
        written.last = Some((activity, now));
        let tokens = written.bytes.div_ceil(BYTES_PER_TOKEN);
        Some(EventKind::AgentProgress { activity, tool: None, tokens })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_is_told_on_a_change_and_otherwise_twice_a_second() {
        let (gist, began) = (Gist::default(), Instant::now());
        let deltas = [(0, true), (100, true), (200, false), (699, false), (700, false)];
        let told = deltas.map(|(ms, thinks)| {
            let delta = "four".to_owned();
            let delta =
                if thinks { EventKind::Reasoning { delta } } else { EventKind::Text { delta } };
            match gist.note(&delta, began + Duration::from_millis(ms))? {
                EventKind::AgentProgress { activity, tokens, .. } => Some((activity, tokens)),
                other => panic!("{other:?}"),
            }
        });
        assert_eq!(
            told,
            [Some(("thinking", 1)), None, Some(("replying", 3)), None, Some(("replying", 5))]
        );
    }
}
