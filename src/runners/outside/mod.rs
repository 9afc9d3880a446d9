//! Outside agents: programs that bring their own tools, and take a whole turn at a time.

pub mod acp;
pub mod aider;
pub mod claude_code;
pub mod codex;
mod launch;
mod rpc;
mod shared;
pub mod subprocess;

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::domain::conversation::{ToolCall, ToolResult};
use crate::domain::money::Usd;
pub use crate::domain::outside::Permit;
use crate::domain::outside::{BackendSession, Briefing};
use crate::domain::permissions::Permissions;
use crate::domain::tooling::Effect;
use crate::tools::Site;

#[derive(Clone)]
pub struct Turn {
    pub briefing: Briefing,
    /// Where the program works.
    pub dir: PathBuf,
    /// For picking the program's own mode. Single calls are for [`Host::permit`] to judge.
    pub permissions: Permissions,
    /// Under a budget: the most that it may be told to spend in this turn.
    pub limit: Option<Usd>,
    pub host: Arc<dyn Host>,
    /// Where its item's effects go, if not to this process.
    #[cfg_attr(not(feature = "cluster"), expect(dead_code, reason = "only a cluster has sites"))]
    pub site: Option<Arc<dyn Site>>,
}

/// The agent whose turn it is. What it is told goes into the journal.
pub trait Host: Send + Sync {
    /// Call it as soon as the id is known, so that a crash can continue the session, and again
    /// whenever `carry` changes.
    fn session_is(&self, session: BackendSession);

    fn tool_started(&self, call: ToolCall);

    fn tool_finished(&self, result: ToolResult);

    /// Applies the run's permissions, asking a person if need be, which can take hours. `what` is
    /// all that they see. It also tells the request apart, so it must be the same when the program
    /// asks for the same thing again in a later turn.
    fn permit(&self, tool: &str, effect: Effect, what: String) -> BoxFuture<'_, Permit>;
}
