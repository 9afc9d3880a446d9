//! One server for the length of a run: every agent's calls to it, and starting it again.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use rmcp::model::CallToolRequestParams;
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::connection::Connection;
use super::secrets::Secrets;
use super::{catalogue, content};
use crate::domain::text::{Json, abridge};
use crate::error::{Error, Result};
use crate::settings::McpServer;
use crate::tools::{Action, Outcome, ReadyTool, Root, arguments};

/// Of a program, with no call answered in between.
const MAX_RESTARTS: u32 = 3;
const ERROR_BYTES: usize = 3000;

pub struct Server {
    name: String,
    /// With its variables filled in.
    settings: McpServer,
    secrets: Secrets,
    dir: PathBuf,
    patience: Duration,
    /// Where connections live.
    runtime: Handle,
    connection: Mutex<Option<Arc<Connection>>>,
    restarts: AtomicU32,
}

impl Server {
    pub async fn start(
        name: String,
        mut settings: McpServer,
        dir: &Path,
        patience: Duration,
    ) -> Result<(Arc<Self>, Vec<ReadyTool>)> {
        let place = format!("[mcp.{name}]");
        catalogue::check_server_name(&name).map_err(|error| error.at(&place))?;
        let server = Arc::new(Self {
            secrets: Secrets::fill_in(&mut settings).map_err(|error| error.at(&place))?,
            name,
            settings,
            dir: dir.to_owned(),
            patience,
            runtime: Handle::current(),
            connection: Mutex::default(),
            restarts: AtomicU32::default(),
        });
        let list = async {
            let connection = server.connect().await?;
            let listed = timeout(patience, connection.tools()).await;
            let listed = listed.map_err(|_| "it did not list its tools in time")??;
            *server.connection.lock().await = Some(connection);
            Ok(listed)
        };
        let listed = list.await.map_err(|why: String| {
            Error::input(server.fit_to_show(&why)).at(&place).next(
                "check its settings, and that it works by itself; if it is only slow, raise tools.timeout",
            )
        })?;
        let tools = catalogue::entries(&server.name, listed).into_iter().map(|entry| {
            let action = McpTool { server: server.clone(), own_name: entry.own_name };
            ReadyTool::new(entry.spec, entry.effect, action)
        });
        Ok((server.clone(), tools.collect()))
    }

    pub async fn close(&self) {
        let connection = self.connection.lock().await.take();
        if let Some(connection) = connection.and_then(Arc::into_inner) {
            connection.close().await;
        }
    }

    async fn connect(&self) -> Result<Arc<Connection>, String> {
        Connection::open(&self.settings, &self.dir, self.patience).await.map(Arc::new)
    }

    /// The lock is held while it connects, so a swarm that finds it down starts it once.
    async fn working_connection(self: Arc<Self>) -> Result<Arc<Connection>, String> {
        let mut current = self.connection.lock().await;
        if let Some(connection) = current.as_ref().filter(|connection| !connection.is_broken()) {
            return Ok(connection.clone());
        }
        *current = None;
        // A remote server is worth asking again however long it has been away.
        if self.settings.url.is_none() && self.restarts.fetch_add(1, Relaxed) >= MAX_RESTARTS {
            return Err(format!("it still fails after {MAX_RESTARTS} restarts. Go on without it."));
        }
        Ok(current.insert(self.connect().await?).clone())
    }

    async fn call(self: &Arc<Self>, call: CallToolRequestParams) -> Outcome {
        let answer = async {
            let connecting = self.runtime.spawn(self.clone().working_connection());
            let connection = connecting.await.map_err(|_| "the run is ending")??;
            let answer = connection.call(call).await;
            if !connection.is_broken() {
                self.restarts.store(0, Relaxed);
            }
            answer
        };
        let answer = answer.await.map_err(|why: String| {
            format!("The MCP server `{}` failed: {}", self.name, self.fit_to_show(&why))
        })?;
        content::outcome(answer).map_err(|text| self.secrets.hide_in(&text))
    }

    fn fit_to_show(&self, error: &str) -> String {
        abridge(&self.secrets.hide_in(error), ERROR_BYTES).into_owned()
    }
}

struct McpTool {
    server: Arc<Server>,
    /// What its server calls it.
    own_name: String,
}

impl Action for McpTool {
    fn run<'a>(&'a self, root: &'a Arc<Root>, json: &'a Json) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let call = CallToolRequestParams::new(self.own_name.clone());
            let outcome = self.server.call(call.with_arguments(arguments(json)?)).await;
            let capped = |text: String| abridge(&text, root.limits.max_output_bytes).into_owned();
            outcome.map(capped).map_err(capped)
        })
    }
}
