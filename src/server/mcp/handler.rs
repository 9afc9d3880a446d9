//! Answers the client's requests. Whatever goes wrong in a tool is a result that the model can read.

use std::sync::Arc;
use std::time::Duration;

use callsheet::{Error, Result, StoredRun};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};

use super::arguments::{Ask, Cancel, Job, Map, Results, Run, Status};
use super::runs::Runs;
use super::tools::{self, read};
use super::{progress, replies};
use crate::blocking::blocking;

/// `status` lists this many, newest first.
const LISTED_RUNS: usize = 50;

pub type Request = RequestContext<RoleServer>;

pub struct Handler {
    pub runs: Arc<Runs>,
    pub instructions: String,
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("callsheet", env!("CARGO_PKG_VERSION")))
            .with_instructions(&self.instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Request,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::all()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        request: Request,
    ) -> Result<CallToolResponse, ErrorData> {
        let (given, guest) = (call.arguments.unwrap_or_default(), &self.runs.guest);
        let answer = async {
            Ok::<_, Error>(Some(match &*call.name {
                "ask" => self.start(read::<Ask>(given)?.job(guest)?, &request).await?,
                "map" => self.start(read::<Map>(given)?.job()?, &request).await?,
                "run" => self.start(read::<Run>(given)?.job(guest)?, &request).await?,
                "status" => CallToolResult::structured(self.status(read(given)?, &request).await?),
                "results" => CallToolResult::structured(self.results(read(given)?).await?),
                "cancel" => CallToolResult::structured(self.cancel(read(given)?).await?),
                _ => return Ok(None),
            }))
        };
        match answer.await {
            Ok(Some(result)) => Ok(result.into()),
            Ok(None) => {
                Err(ErrorData::invalid_params(format!("unknown tool `{}`", call.name), None))
            }
            Err(error) => {
                Ok(CallToolResult::error(vec![ContentBlock::text(replies::error(&error))]).into())
            }
        }
    }
}

impl Handler {
    async fn start(&self, job: Job, request: &Request) -> Result<CallToolResult> {
        let is_background = job.is_background;
        let run = self.runs.start(job, &request.ct).await?;
        if !is_background {
            request.ct.run_until_cancelled(progress::until_it_stops(&run, request)).await;
        }
        if request.ct.is_cancelled() {
            run.cancel();
        }
        if is_background {
            return self.summary(run.id()).await.map(CallToolResult::structured);
        }
        let report = run.wait().await?;
        let mut reply =
            self.results(Results { run: report.run.clone(), ..Results::default() }).await?;
        replies::merge(&mut reply, replies::summary(&report));
        self.add_free_money(&mut reply);
        let has_failed =
            matches!(report.status, callsheet::Status::Failed | callsheet::Status::Paused);
        Ok(match has_failed && report.items.ok == 0 {
            true => CallToolResult::structured_error(reply),
            false => CallToolResult::structured(reply),
        })
    }

    async fn status(
        &self,
        Status { run, wait_seconds }: Status,
        request: &Request,
    ) -> Result<Value> {
        let Some(id) = run else { return self.list().await };
        let live = self.runs.find(&id)?;
        let stops = async {
            match &live {
                Some(run) => progress::until_it_stops(run, request).await,
                None => self.until_it_stops_elsewhere(&id).await,
            }
        };
        if let Some(seconds) = wait_seconds {
            let waited = tokio::time::timeout(Duration::from_secs(seconds.into()), stops);
            request.ct.run_until_cancelled(waited).await;
        }
        self.summary(&id).await
    }

    /// An approval sets a run going in the user's own process. Waiting on its lock would take a
    /// thread that no timeout gives back.
    async fn until_it_stops_elsewhere(&self, id: &str) {
        let is_running = |run: &StoredRun| Ok(run.report()?.status == callsheet::Status::Running);
        while self.look_at(id, is_running).await.unwrap_or(false) {
            tokio::time::sleep(progress::LOOK_EVERY).await;
        }
    }

    async fn list(&self) -> Result<Value> {
        let mut listed = Vec::new();
        for id in self.runs.ids().iter().rev().take(LISTED_RUNS) {
            // The user may have removed it.
            let report = self.look_at(id, StoredRun::report).await;
            listed.extend(report.ok().as_ref().map(replies::in_brief));
        }
        let mut reply = json!({"runs": listed});
        self.add_free_money(&mut reply);
        Ok(reply)
    }

    async fn results(&self, wanted: Results) -> Result<Value> {
        self.runs.find(&wanted.run)?;
        self.look_at(&wanted.run.clone(), move |run| replies::page(run, &wanted)).await
    }

    async fn cancel(&self, Cancel { run: id }: Cancel) -> Result<Value> {
        if let Some(run) = self.runs.find(&id)? {
            run.cancel();
            run.wait().await?;
        }
        self.runs.callsheet.cancel(&id, false).await?;
        self.summary(&id).await
    }

    async fn summary(&self, id: &str) -> Result<Value> {
        let mut reply = replies::summary(&self.look_at(id, StoredRun::report).await?);
        self.add_free_money(&mut reply);
        Ok(reply)
    }

    fn add_free_money(&self, reply: &mut Value) {
        if let Some(money) = self.runs.free().0.money {
            reply["budget_free_usd"] = money.dollars().into();
        }
    }

    /// A large run takes a while to read, and other calls must not wait for that.
    async fn look_at<T: Send + 'static>(
        &self,
        id: &str,
        look: impl FnOnce(&StoredRun) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let run = self.runs.callsheet.open(id)?;
        blocking(move || look(&run)).await
    }
}
