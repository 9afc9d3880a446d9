//! `[cluster]`: runs on several machines, and what a worker offers them.
#![cfg_attr(not(feature = "cluster"), expect(dead_code, reason = "one file suits every build"))]

use std::time::Duration;

use serde::Deserialize;

use super::values::Span;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ClusterSettings {
    wait_for_workers: Span,
    pub labels: Vec<String>,
    pub tools: Vec<String>,
    pub allow_commands: bool,
}

impl ClusterSettings {
    pub fn patience(&self) -> Duration {
        self.wait_for_workers.0
    }
}
