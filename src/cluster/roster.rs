//! Which workers a run has heard from lately.

use std::collections::HashMap;

use super::Silence;
use super::wire::{PROTOCOL, Presence};
use crate::domain::wiring::ANY_WORKER;

#[derive(Default)]
pub struct Roster(HashMap<String, (Presence, Silence)>);

impl Roster {
    pub fn add(&mut self, presence: Presence) {
        self.0.insert(presence.worker.clone(), (presence, Silence::default()));
    }

    pub fn on_beat(&mut self) {
        self.0.retain(|_, (_, silence)| !silence.has_lasted(true));
    }

    /// Why no worker can take a job with this label, if none can.
    pub fn lack(&self, label: &str, url: &str) -> Option<String> {
        let mut able =
            self.0.values().map(|(it, _)| it).filter(|it| it.labels.iter().any(|own| own == label));
        let example = able.clone().next();
        if able.any(|it| it.protocol == PROTOCOL) {
            return None;
        }
        let (with, flag) = match label {
            ANY_WORKER => Default::default(),
            label => (format!(" with the label `{label}`"), format!(" --label {label}")),
        };
        Some(match example {
            Some(Presence { protocol, version, .. }) => format!(
                "the only workers{with} at {url} are of another release: callsheet {version} speaks \
                 protocol {protocol}, and this one {PROTOCOL}; install the same release on both sides"
            ),
            None => format!(
                "there is no worker{with} at {url}; start one with `callsheet worker --nats {url}{flag}`"
            ),
        })
    }
}
