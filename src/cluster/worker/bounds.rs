//! What a run may ask of this worker. Every order is held against these before it begins.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::domain::permissions::{Permissions, Ruling};
use crate::domain::plan::{Api, Endpoint, Model, Plan};
use crate::domain::tooling::Effect;
use crate::error::{Error, Result};
use crate::settings::{Home, Settings};
use crate::tools::Toolbox;

pub struct Bounds {
    pub settings: Arc<Settings>,
    pub home: Home,
    /// It has no steps: only the worker's directory, sandbox and limits.
    pub plan: Arc<Plan>,
    /// The tools that runs may use, at work in that directory.
    pub toolbox: Toolbox,
    pub permissions: Permissions,
    pub allows_commands: bool,
}

fn refusal(what: impl std::fmt::Display, remedy: impl std::fmt::Display) -> Error {
    Error::input(format!("it refuses {what}; {remedy}"))
}

impl Bounds {
    /// The folder at that path, if it lies within the worker's own.
    pub(super) fn find(&self, dir: &Path) -> Option<PathBuf> {
        dir.canonicalize().ok().filter(|dir| dir.starts_with(&self.plan.dir))
    }

    pub(super) fn allow_command(&self, what: &str) -> Result<()> {
        match self.allows_commands {
            true => Ok(()),
            false => Err(refusal(
                what,
                "start it with --allow-commands, or give the step, or the group that has its worktree, `runs_on: here`",
            )),
        }
    }

    pub(super) fn effect_of(&self, tool: &str) -> Result<Effect> {
        match self.toolbox.effect_of(tool) {
            // With no sandbox, nothing keeps a command inside its directory.
            Some(_) if tool == "shell" && !self.plan.sandbox.enabled => Ok(Effect::Acts),
            Some(effect) => Ok(effect),
            None => Err(refusal(format!("`{tool}`"), "add it to the worker's --tools")),
        }
    }

    /// A run whose permissions are `asked` has had its user approve what those leave to a person.
    pub(super) fn allow(
        &self,
        tool: &str,
        effect: Effect,
        asked: Permissions,
        in_worktree: bool,
    ) -> Result<()> {
        match self.permissions.rule(effect, in_worktree) {
            Ruling::Allow => Ok(()),
            Ruling::Ask if asked.rule(effect, in_worktree) == Ruling::Ask => Ok(()),
            Ruling::Ask => Err(refusal(
                format!("`{tool}` unless a person approves it"),
                "start it with --permissions auto",
            )),
            Ruling::Refuse => Err(refusal(format!("`{tool}`"), "it has read-only permissions")),
        }
    }

    /// A check is the pipeline's own command, confined as `shell` is, and nobody is asked about it.
    pub(super) fn allow_check(&self) -> Result<()> {
        match self.effect_of("shell")? {
            Effect::Acts => self.allow_command("a check with no sandbox"),
            effect => self.allow("shell", effect, self.permissions, true),
        }
    }

    /// The model as this worker will call it. A run chooses where its data goes, but the worker
    /// alone chooses where its keys go, and which programs and weights it loads.
    pub(super) fn admit(&self, asked: &Model) -> Result<Model> {
        let (name, own) = (&asked.name, self.settings.known_models());
        let remedy = "add it to the worker's settings, under [models]";
        let mut own = own.into_iter();
        let is_http =
            matches!(asked.api, Api::Openai | Api::Ollama | Api::Responses | Api::Anthropic);
        if let Some(endpoint) = asked.endpoint.as_ref().filter(|_| is_http) {
            let mut there: Vec<_> =
                own.filter_map(|it| Some((it.name != *name, it.endpoint?))).collect();
            there.retain(|(_, own)| own.base_url == endpoint.base_url);
            there.sort_by_key(|(is_another, own)| {
                (*is_another, own.api_key_env != endpoint.api_key_env)
            });
            let api_key_env = match there.into_iter().next() {
                Some((_, own)) => own.api_key_env,
                None if endpoint.api_key_env.is_none() => None,
                None => {
                    return Err(refusal(format!("to send a key to {}", endpoint.base_url), remedy));
                }
            };
            let endpoint = Endpoint { api_key_env, pairing: None, ..endpoint.clone() };
            return Ok(Model { endpoint: Some(endpoint), ..asked.clone() });
        }
        if asked.program.is_some() {
            self.effect_of("shell")
                .map_err(|error| error.at("an outside agent brings its own tools"))?;
        }
        match own.any(|own| {
            (own.api, &own.program) == (asked.api, &asked.program)
                && (asked.api != Api::Local || own.id == asked.id)
        }) {
            true => Ok(asked.clone()),
            false => Err(refusal(
                format!("the model `{name}`, which is not set up there as it is here"),
                remedy,
            )),
        }
    }
}
