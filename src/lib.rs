//! Runs swarms of LLM agents over rows of input, with every step journaled.
//!
//! ```no_run
#![doc = include_str!("../examples/swarm.rs")]
//! ```
//!
//! A run does its work on threads of its own, so any tokio runtime with its time and I/O drivers
//! will do.
#![warn(missing_docs)]

mod actors;
mod api;
mod blocking;
#[cfg(feature = "cluster")]
mod cluster;
mod control;
mod domain;
mod engine;
mod error;
mod fence;
mod journal;
mod limits;
mod notice;
mod pipeline;
mod process;
mod rows;
mod runners;
mod settings;
mod tools;
mod web;
mod workspace;

pub use actors::CONTENT_TARGET;
pub use api::{
    Browser, Builder, Callsheet, Conversation, Decided, Events, Guest, Health, Overview, Progress,
    Removed, Replayed, Run, Scope, Steered, StoredRun, Sweep, Terms, Watch, Which,
};
#[cfg(feature = "cluster")]
pub use api::{Worker, WorkerOptions};
pub use domain::activity::{Activity, Slice, Span};
pub use domain::agent::Lack;
pub use domain::checks::Check;
pub use domain::conversation::{Message, Reply, Stop, ToolCall, ToolResult};
pub use domain::event::{EventKind, RunEvent};
pub use domain::fault::{Fault, FaultKind};
pub use domain::graph::GraphStep;
pub use domain::mail::Steer;
pub use domain::memory::{Percept, Producer};
pub use domain::money::{Usage, Usd};
pub use domain::permissions::{Approval, Decision, Permissions};
pub use domain::plan::Command;
pub use domain::report::{
    Cost, ItemStatus, Items, Record, Report, Rung, Status, StepReport, StepStatus,
};
pub use domain::text::{Json, Text};
pub use domain::tooling::ToolSpec;
pub use error::{Error, ErrorKind, Result};
pub use futures_util::future::BoxFuture;
pub use journal::SessionInfo;
pub use notice::Notice;
pub use pipeline::{
    Estimate, ForEach, Input, InputType, OnError, Pipeline, PlannedStep, Repeat, Returns, Reuse,
    RunOptions, Spec, Step, StepSpec, Worktree,
};
pub use rows::{Format, Rows, read_text};
pub use runners::{Deltas, TurnRequest, TurnResult, TurnRunner};
pub use settings::{Home, Priority, Schedule, ServerSettings, Settings};
pub use tools::{Tool, ToolOutput};
