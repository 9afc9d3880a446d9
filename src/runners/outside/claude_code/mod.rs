//! Claude Code: one process for each turn, spoken to in JSON lines.

mod command;
mod ending;
mod exchange;
mod permission;
mod schema;
mod spending;
mod transcript;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use self::command::Launcher;
pub use self::spending::overshoot;
use self::transcript::Transcript;
use super::launch::Running;
use super::shared::turn_of;
use crate::domain::fault::Fault;
use crate::domain::money::Usd;
use crate::domain::plan::Model;
use crate::error::Result;
use crate::runners::{Deltas, TurnRequest, TurnResult, TurnRunner};

/// A line can hold a whole image or PDF that it has read.
const LONGEST_LINE: usize = 128 << 20;

struct Runner {
    model: Model,
    launcher: Launcher,
    idle: Duration,
}

pub fn build(model: &Model, idle: Duration) -> Result<Arc<dyn TurnRunner>> {
    Ok(Arc::new(Runner { launcher: Launcher::new(model)?, model: model.clone(), idle }))
}

impl TurnRunner for Runner {
    fn name(&self) -> &str {
        &self.model.name
    }

    fn ping(&self) -> BoxFuture<'_, Result<(), Fault>> {
        Box::pin(self.launcher.installed.ping("--version"))
    }

    fn execute<'a>(
        &'a self,
        request: &'a TurnRequest,
        deltas: Deltas<'a>,
    ) -> BoxFuture<'a, TurnResult> {
        Box::pin(self.take_turn(request, deltas))
    }

    fn overshoot(&self, request: &TurnRequest) -> Option<Usd> {
        overshoot(&self.model, request)
    }
}

impl Runner {
    async fn take_turn(&self, request: &TurnRequest, deltas: Deltas<'_>) -> TurnResult {
        let turn = turn_of(request)?;
        let shape = request.shape.as_deref();
        let system_prompt = command::system_prompt_file(turn)?;
        let command = self.launcher.command(&self.model, turn, shape, system_prompt.path());
        let mut program = Running::start(command, LONGEST_LINE)?;

        let mut transcript = Transcript::new(turn, deltas);
        let ended = exchange::run(&mut program, turn, &mut transcript, self.idle).await;
        transcript.abandon_running_tools();
        let ended = ended?;
        // It saves its session as it exits.
        let exit = program.finish().await;
        let Some(summary) = &ended.summary else {
            return Err(ending::crash(&exit, transcript.has_begun()));
        };
        let spent = transcript.settle(summary, &self.model);
        let wants_object = shape.and_then(schema::object_schema).is_some();
        ending::judge(summary, ended.halt, &transcript, wants_object, spent)
    }
}
