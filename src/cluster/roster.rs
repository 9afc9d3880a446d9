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

    pub fn has_one_besides(&self, these: &[String], label: &str) -> bool {
        let mut others = self.with(label).filter(|it| !these.contains(&it.worker));
        others.any(|it| it.protocol == PROTOCOL)
    }

    fn with(&self, label: &str) -> impl Iterator<Item = &Presence> {
        self.0.values().map(|(it, _)| it).filter(move |it| it.labels.iter().any(|own| own == label))
    }

    /// Why no worker can take a job with this label, if none can.
    pub fn lack(&self, label: &str, not_for: &[String], url: &str) -> Option<String> {
        if self.has_one_besides(not_for, label) {
            return None;
        }
        let (with, flag) = match label {
            ANY_WORKER => Default::default(),
            label => (format!(" with the label `{label}`"), format!(" --label {label}")),
        };
        Some(match self.with(label).find(|it| it.protocol != PROTOCOL) {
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
