//! Running pipelines for someone who has fewer rights than the user.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Callsheet, Run};
use crate::domain::permissions::Permissions;
use crate::domain::tooling::Fence;
use crate::error::{Error, Result};
use crate::pipeline::{Guard, Pipeline, RunOptions, Written};
use crate::tools::READ_ONLY;

/// All that a [`Guest`] may use.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    /// Default: the read-only three.
    pub tools: Option<Vec<String>>,
    /// Its default ladder, and the only models that it may name. Default: the settings' ladder.
    pub models: Vec<String>,
    /// Default: the settings'.
    pub permissions: Option<Permissions>,
    /// Pipeline files that may have commands, models and tools of their own, while they stay as
    /// they are now.
    pub trusted: Vec<PathBuf>,
}

/// Starts runs for a caller, such as a model, that must not get past its [`Terms`]. The files that
/// it names must be ones that an agent's file tools could reach.
#[derive(Clone)]
pub struct Guest {
    guard: Arc<Guard>,
    /// For trusted pipelines.
    whole: Callsheet,
    /// Knows no other named models, so that no child can choose one.
    narrowed: Callsheet,
}

impl Callsheet {
    /// Itself, as far as `terms` allow.
    pub fn guest(&self, terms: Terms) -> Result<Guest> {
        let read = |path: &PathBuf| {
            let real =
                path.canonicalize().map_err(|error| Error::input(error).at(path.display()))?;
            Written::read(&real).map(|written| (real, written))
        };
        let whole = self.settings.with_default_models(terms.models);
        let dir = self.dir.canonicalize().map_err(Error::input)?;
        let guard = Guard {
            fence: Fence::new(dir, &self.home, whole.file.as_ref(), whole.tool_limits()),
            tools: terms.tools.unwrap_or_else(|| READ_ONLY.map(Into::into).into()),
            models: match whole.default_models() {
                [] => vec!["local".into()],
                names => names.to_vec(),
            },
            permissions: terms.permissions.unwrap_or(whole.permissions),
            trusted: terms.trusted.iter().map(read).collect::<Result<_>>()?,
        };
        let with = |settings| Self { settings: Arc::new(settings), ..self.clone() };
        let narrowed = with(whole.without_other_models());
        Ok(Guest { guard: guard.into(), narrowed, whole: with(whole) })
    }
}

impl Guest {
    /// The tools that it may grant.
    pub fn tools(&self) -> &[String] {
        &self.guard.tools
    }

    /// The models that it may name.
    pub fn models(&self) -> &[String] {
        &self.guard.models
    }

    /// Its permissions, with the budget and the concurrency of the settings.
    pub fn defaults(&self) -> RunOptions {
        RunOptions {
            budget: self.whole.settings.budget(),
            concurrency: Some(self.whole.settings.concurrency()),
            permissions: Some(self.guard.permissions),
            ..RunOptions::default()
        }
    }

    /// As [`Pipeline::from_file`], for a path that the guest has named.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Pipeline> {
        self.guard.read(path.as_ref())
    }

    /// As [`Callsheet::run`], unless the pipeline asks for more than the terms allow. A pipeline's
    /// own `budget` can only lower the one in its options.
    pub async fn run(&self, pipeline: Pipeline) -> Result<Run> {
        let callsheet = if self.guard.trusts(&pipeline) { &self.whole } else { &self.narrowed };
        callsheet.run(self.guard.admit(pipeline)?).await
    }
}
