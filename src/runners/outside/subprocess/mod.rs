//! An adapter of the user's own: one process a turn, which prints a JSON object a line.

mod answers;
mod reading;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use secrecy::{ExposeSecret, SecretString};
use tokio::process::Command;

use self::answers::Answers;
use self::reading::Reading;
use super::Turn;
use super::launch::{Installed, Running, own_key};
use super::shared::{Scratch, turn_of, withhold_other_keys};
use crate::domain::fault::Fault;
use crate::domain::outside::Program;
use crate::domain::plan::Model;
use crate::error::Result;
use crate::runners::{Deltas, TurnRequest, TurnResult, TurnRunner};

const LONGEST_LINE: usize = 1 << 20;
const HOW_TO_INSTALL: &str =
    "set the model's `command` to an executable adapter, such as [\"./adapter.sh\"]";

struct Runner {
    model: Model,
    program: Program,
    adapter: Installed,
    key: Option<SecretString>,
    idle: Duration,
}

pub fn build(model: &Model, idle: Duration) -> Result<Arc<dyn TurnRunner>> {
    let program = model.program.clone().unwrap_or_default();
    let (adapter, key) = (Installed::find(&program, &[], HOW_TO_INSTALL)?, own_key(&program)?);
    Ok(Arc::new(Runner { model: model.clone(), program, adapter, key, idle }))
}

impl TurnRunner for Runner {
    fn name(&self) -> &str {
        &self.model.name
    }

    fn ping(&self) -> BoxFuture<'_, Result<(), Fault>> {
        Box::pin(self.adapter.ping("--help"))
    }

    fn execute<'a>(
        &'a self,
        request: &'a TurnRequest,
        deltas: Deltas<'a>,
    ) -> BoxFuture<'a, TurnResult> {
        Box::pin(async move {
            let (turn, scratch) = (turn_of(request)?, Scratch::new()?);
            let answers = Answers::create(scratch.path("answers"))?;
            let session = turn.briefing.session.as_ref().map_or_else(uuid, |it| it.id.clone());
            let mut command = self.command(turn, &session, &scratch)?;
            command.env("ADAPTER_ANSWERS", answers.path());
            let adapter = Running::start(command, LONGEST_LINE)?;
            Reading::new(turn, session, answers, deltas).read(adapter, self.idle).await
        })
    }
}

impl Runner {
    fn command(&self, turn: &Turn, session: &str, scratch: &Scratch) -> Result<Command, Fault> {
        let mut command = self.adapter.command(&turn.dir);
        command.args(&self.program.args).args(["--session-id", session]);
        for file in scratch.context_files(&turn.briefing)? {
            command.arg("--append-system-prompt-file").arg(file);
        }
        command.args(["--", &turn.briefing.prompt]);

        withhold_other_keys(&mut command, &self.program);
        let settings = [
            ("ADAPTER_MODEL", Some(self.model.id.as_str()).filter(|id| !id.is_empty())),
            ("ADAPTER_BASE_URL", self.program.base_url.as_deref()),
            ("ADAPTER_API_KEY", self.key.as_ref().map(ExposeSecret::expose_secret)),
        ];
        command.envs(settings.into_iter().filter_map(|(name, value)| Some((name, value?))));
        Ok(command)
    }
}

/// Version 4.
fn uuid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    let variant = fastrand::u8(8..12);
    let parts = (&hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..]);
    format!("{}-{}-4{}-{variant:x}{}-{}", parts.0, parts.1, parts.2, parts.3, parts.4)
}
