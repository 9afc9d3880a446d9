//! `[server]` and `[schedule.NAME]`, which only `callsheet serve` acts on.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::domain::permissions::Permissions;

/// The daemon's settings.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ServerSettings {
    /// Its address and port.
    pub listen: SocketAddr,
    /// How many runs it has going at once.
    pub max_runs: NonZeroUsize,
    /// Names by which it may be reached, besides `localhost`.
    pub hosts: Vec<String>,
}

/// A pipeline that is started by the clock.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Schedule {
    /// When: five fields, or six with seconds first.
    pub cron: String,
    /// The IANA zone that `cron` is read in, instead of the machine's.
    pub timezone: Option<String>,
    /// Whether to start it once if its time came while the daemon was not running.
    #[serde(default)]
    pub catch_up: bool,
    /// The pipeline's file, relative to `dir`.
    pub pipeline: PathBuf,
    /// The absolute path of the directory that it works in, instead of the daemon's.
    pub dir: Option<PathBuf>,
    /// The pipeline's inputs.
    #[serde(default)]
    pub inputs: Map<String, Value>,
    /// The most that each run may spend, in US dollars.
    pub budget: Option<f64>,
    /// What its agents may do without asking.
    pub permissions: Option<Permissions>,
    /// Its place in the queue.
    #[serde(default)]
    pub priority: Priority,
    /// Whether to reuse no answers of earlier runs.
    #[serde(default)]
    pub fresh: bool,
}

/// Which queued runs start first. Equals start in the order they came.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Priority {
    /// Before all others.
    High,
    /// The default.
    #[default]
    Normal,
    /// When nothing else waits.
    Low,
}
