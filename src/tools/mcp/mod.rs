//! Tools of MCP servers.
//!
//! Connections live on a thread of their own: the runtime that starts a run may be gone or blocked
//! later, and each arbiter is only one of many that share a server.

mod catalogue;
mod client;
mod connection;
mod content;
mod program;
mod secrets;
mod server;

use std::collections::BTreeMap;
use std::path::Path;
use std::thread::JoinHandle;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tokio::runtime::Builder;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::ReadyTool;
use crate::error::{Error, Result};
use crate::settings::McpServer;
use server::Server;

/// How long servers have to end by themselves once they are hung up on.
const GRACE: Duration = Duration::from_millis(300);

/// A run's connections. Dropping it ends them, and every process that they started.
#[derive(Default)]
pub struct McpServers {
    stop: CancellationToken,
    thread: Option<JoinHandle<()>>,
}

impl McpServers {
    /// Starts these servers in `dir`, and returns their tools, each named `SERVER__TOOL`.
    pub async fn start(
        servers: BTreeMap<String, McpServer>,
        dir: &Path,
        patience: Duration,
    ) -> Result<(Self, Vec<ReadyTool>)> {
        let mut running = Self::default();
        if servers.is_empty() {
            return Ok((running, Vec::new()));
        }
        let (stop, dir) = (running.stop.clone(), dir.to_owned());
        let (announce, tools) = oneshot::channel();
        let host = move || match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                runtime.block_on(host(servers, &dir, patience, announce, &stop));
                // This drops the tasks, which own the processes, but waits for no name lookup.
                runtime.shutdown_background();
            }
            Err(error) => drop(announce.send(Err(Error::system(error)))),
        };
        let thread = std::thread::Builder::new().name("mcp".into()).spawn(host);
        running.thread = Some(thread.map_err(Error::system)?);
        Ok((running, tools.await.map_err(|_| Error::system("the MCP client crashed"))??))
    }
}

impl Drop for McpServers {
    /// It waits, for [`GRACE`] at most, because the program may exit next.
    fn drop(&mut self) {
        self.stop.cancel();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

async fn host(
    servers: BTreeMap<String, McpServer>,
    dir: &Path,
    patience: Duration,
    announce: oneshot::Sender<Result<Vec<ReadyTool>>>,
    stop: &CancellationToken,
) {
    let starting = servers.into_iter().map(|(name, it)| Server::start(name, it, dir, patience));
    let (servers, tools): (Vec<_>, Vec<_>) =
        match stop.run_until_cancelled(try_join_all(starting)).await {
            Some(Ok(started)) => started.into_iter().unzip(),
            Some(Err(error)) => return drop(announce.send(Err(error))),
            None => return,
        };
    let _ = announce.send(Ok(tools.concat()));
    stop.cancelled().await;
    let _ = tokio::time::timeout(GRACE, join_all(servers.iter().map(|it| it.close()))).await;
}
