//! What runs and workers say to each other. Raise [`PROTOCOL`] with any change but to [`Presence`],
//! which every release must be able to read.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::control::Delta;
use crate::domain::conversation::{Message, ToolCall, ToolResult};
use crate::domain::ids::TurnId;
use crate::domain::money::Usd;
use crate::domain::outside::{BackendSession, Briefing, Permit};
use crate::domain::permissions::Permissions;
use crate::domain::plan::Model;
use crate::domain::text::{Json, Text};
use crate::domain::tooling::{Effect, ToolSpec};
use crate::tools::Chore;
use crate::workspace::mirror::State;

pub const PROTOCOL: u32 = 1;
pub const PROOF_PREFIX: &str = ".callsheet-proof-";

/// Workers say here that they are there: every beat, and whenever a run calls the roll.
pub const PRESENT: &str = "callsheet.present";
pub const ROLL_CALL: &str = "callsheet.roll-call";

pub fn subject(rest: std::fmt::Arguments<'_>) -> String {
    format!("callsheet.{PROTOCOL}.{rest}")
}

/// Where a sitting hears [`Report`]s.
pub fn reports_to(sitting: &str) -> String {
    subject(format_args!("run.{sitting}"))
}

pub fn dismissals() -> String {
    subject(format_args!("dismissed"))
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Presence {
    pub worker: String,
    pub protocol: u32,
    pub version: String,
    /// None once it drains.
    pub labels: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Queue {
    /// For any worker with this label.
    Effects(String),
    /// Jobs that do nothing but keep an item on the worker that holds them.
    Seats(String),
    /// For this worker alone.
    Own(String),
}

impl Queue {
    pub fn name(&self) -> String {
        match self {
            Self::Effects(label) => format!("effects.{label}"),
            Self::Seats(label) => format!("seats.{label}"),
            Self::Own(worker) => format!("own.{worker}"),
        }
    }
}

/// Heads a message in a queue. Its parcel is an [`Order`], unless it is a seat.
#[derive(Serialize, Deserialize)]
pub struct Ticket {
    pub id: JobId,
    /// Workers that have refused it, and now leave it to others.
    pub not_for: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JobId {
    pub sitting: String,
    pub number: u64,
}

/// With no `number`, all of the sitting's jobs.
#[derive(Serialize, Deserialize)]
pub struct Dismissal {
    pub sitting: String,
    pub number: Option<u64>,
}

/// From a worker to a run. Each may be repeated, until it is answered.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    /// `delivery` tells a repeat from a second delivery to the same worker.
    Claim {
        job: u64,
        worker: String,
        delivery: u64,
    },
    Holding {
        jobs: Vec<u64>,
        worker: String,
    },
    /// The job's `count`th [`Note`] follows.
    Note {
        job: u64,
        count: u64,
    },
    /// Asks what became of the request for permission in that note.
    Awaits {
        job: u64,
        count: u64,
    },
    /// It gets no answer.
    Delta {
        job: u64,
        delta: Delta,
    },
    /// A seat is given up, by a worker that drains.
    Left {
        job: u64,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub struct Answer {
    /// Those of the report's jobs that the worker is to let go of.
    pub unwanted: Vec<u64>,
    pub permit: Option<Permit>,
}

/// A pack for the worktree follows it.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub task: Task,
    pub place: Place,
    /// What the run asks of its user. A worker's own may be stricter.
    pub permissions: Permissions,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    Ping(Arc<Model>),
    Call(Arc<Call>),
    Chore(Chore),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    Anywhere,
    OwnDirectory,
    /// The run's directory. The same path may be another folder on the worker, so it shows once that
    /// it is not, by removing the file `proof` that the run has put there.
    Shared {
        dir: PathBuf,
        proof: Option<String>,
    },
    Worktree {
        seat: u64,
        copy: u64,
        state: State,
        subfolder: PathBuf,
        setup: Option<String>,
        /// Patterns that git ignores beside the run, and that no tracked file lists.
        ignored: String,
    },
}

/// A `TurnRequest`, and the model that it is for.
#[derive(Serialize, Deserialize)]
pub struct Call {
    pub model: Arc<Model>,
    pub idle: Duration,
    pub turn: TurnId,
    pub system: Option<Text>,
    pub messages: Arc<Vec<Message>>,
    pub tools: Arc<[Arc<ToolSpec>]>,
    pub needs_tools: bool,
    pub schema: Option<Value>,
    pub max_output_tokens: Option<u32>,
    pub is_exact: bool,
    pub is_watched: bool,
    pub outside: Option<(Briefing, Permissions, Option<Usd>)>,
}

/// A pack follows it, if there are `changes`.
#[derive(Serialize, Deserialize)]
pub struct Note {
    pub news: News,
    /// How the worktree stands now.
    pub changes: Option<State>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum News {
    SessionIs(BackendSession),
    ToolStarted(ToolCall),
    ToolFinished(ToolResult),
    Asks {
        tool: String,
        effect: Effect,
        what: String,
    },
    Done(Json),
    /// The worker's settings forbid it, or lack something, so it has not begun.
    Refused(String),
    Failed(String),
    WantsProof,
    CannotSeeTheDirectory,
}

/// A JSON object, a zero, and then any bytes.
pub fn frame(head: &impl Serialize, rest: &[u8]) -> Bytes {
    let mut bytes = serde_json::to_vec(head).expect("what travels has string keys");
    // Stored JSON can hold line breaks, but no JSON holds this.
    bytes.push(0);
    bytes.extend_from_slice(rest);
    bytes.into()
}

pub fn unframe<T: DeserializeOwned>(bytes: &Bytes) -> Option<(T, Bytes)> {
    let end = memchr::memchr(0, bytes)?;
    Some((serde_json::from_slice(&bytes[..end]).ok()?, bytes.slice(end + 1..)))
}
