//! aider's reply with the edits that go with it, which reach the project only if permitted.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::domain::conversation::{Reply, Stop, ToolResult};
use crate::domain::fault::{Fault, FaultKind, Spent};
use crate::domain::money::{Usage, Usd};
use crate::domain::outside::BackendSession;
use crate::domain::text::Json;
use crate::domain::tooling::Effect;
use crate::runners::TurnResult;
use crate::runners::outside::shared::{ordinary_path_in, tool_call, unified_diff};
use crate::runners::outside::{Permit, Turn};

const TOOL: &str = "edit";

/// What a proposal costs when it is taken up again.
pub const NOTHING_MORE: Spent = Spent {
    usage: Some(Usage {
        input_tokens: 0,
        output_tokens: 0,
        cache_read_tokens: 0,
        cache_write_tokens: 0,
    }),
    cost: Some(Usd::ZERO),
};

#[derive(Serialize, Deserialize)]
pub struct Proposal {
    prompt: String,
    reply: Reply,
    edits: Vec<Edit>,
}

#[derive(Serialize, Deserialize)]
pub struct Edit {
    pub path: PathBuf,
    /// `None` for a new file.
    pub before: Option<String>,
    pub after: String,
}

impl Proposal {
    pub fn new(turn: &Turn, reply: Reply, mut edits: Vec<Edit>) -> Self {
        // Those of a reply that was cut off are only a part of what was meant.
        edits.retain(|_| reply.stop == Stop::Finished);
        Self { prompt: turn.briefing.prompt.clone(), reply, edits }
    }

    /// The one that this turn made before it had to wait for an answer.
    pub fn left_waiting(turn: &Turn) -> Option<Self> {
        let kept: Self = turn.briefing.session.as_ref()?.carry.as_ref()?.read().ok()?;
        // The answer is told in front of the same prompt.
        let news = turn.briefing.prompt.strip_suffix(&kept.prompt)?;
        (news.is_empty() || news.ends_with("\n\n")).then_some(kept)
    }

    pub async fn settle(self, turn: &Turn) -> TurnResult {
        if self.edits.is_empty() {
            return Ok(self.reply);
        }
        let paths: Vec<_> = self.edits.iter().map(|edit| edit.path.to_string_lossy()).collect();
        let call = tool_call(TOOL.into(), TOOL, &json!({"paths": paths}));
        let keep = |carry| turn.host.session_is(BackendSession { id: "aider".into(), carry });
        let permit = match self.check(&turn.dir) {
            Ok(()) => turn.host.permit(TOOL, Effect::Edits, self.diff()).await,
            Err(why) => Permit::Deny(why),
        };
        let outcome = match permit {
            Permit::Allow => self.apply(&turn.dir).map(|()| self.diff()),
            Permit::Deny(why) => Err(why),
            Permit::Later => {
                keep(Some(Json::of(&self)));
                return Err(Fault::new(FaultKind::Deferred, "aider's edits wait for approval"));
            }
        };
        if turn.briefing.session.is_some() {
            keep(None);
        }
        turn.host.tool_started(call.clone());
        turn.host.tool_finished(ToolResult::of(&call, outcome.clone()));
        // The reply speaks of the edits as made, so without them it is no answer.
        outcome.map(|_| self.reply).map_err(|why| {
            Fault::new(FaultKind::Rejected, format!("aider's edits were not applied: {why}"))
        })
    }

    fn diff(&self) -> String {
        let diff = |edit: &Edit| unified_diff(&edit.path, edit.before.as_deref(), &edit.after);
        self.edits.iter().map(diff).collect()
    }

    fn check(&self, dir: &Path) -> Result<(), String> {
        for Edit { path, before, .. } in &self.edits {
            let name = path.display();
            if ordinary_path_in(dir, path).as_ref() != Some(path) {
                return Err(format!("`{name}` is a secret, or lies behind a link"));
            }
            let now = match fs::read_to_string(dir.join(path)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                read => Some(read.map_err(|error| format!("`{name}`: {error}"))?),
            };
            if now != *before {
                return Err(format!("`{name}` is not as aider saw it; ask again, and name it"));
            }
        }
        Ok(())
    }

    fn apply(&self, dir: &Path) -> Result<(), String> {
        // An answer can take hours.
        self.check(dir)?;
        self.edits.iter().try_for_each(|edit| {
            let target = dir.join(&edit.path);
            fs::create_dir_all(target.parent().unwrap_or(dir))
                .and_then(|()| fs::write(&target, &edit.after))
                .map_err(|error| format!("cannot write `{}`: {error}", edit.path.display()))
        })
    }
}
