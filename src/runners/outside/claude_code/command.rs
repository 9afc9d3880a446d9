//! The command line and environment that Claude Code is started with.

use std::io::Write;
use std::path::Path;

use secrecy::{ExposeSecret, SecretString};
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::schema::object_schema;
use super::spending;
use crate::domain::fault::{Fault, FaultKind};
use crate::domain::outside::Program;
use crate::domain::permissions::Permissions;
use crate::domain::plan::Model;
use crate::domain::shape::Shape;
use crate::error::Result;
use crate::runners::outside::Turn;
use crate::runners::outside::launch::{Installed, own_key};

const HOW_TO_INSTALL: &str = "install it with `npm install -g @anthropic-ai/claude-code`";

const ALWAYS: [&str; 11] = [
    "--print",
    "--verbose",
    "--input-format=stream-json",
    "--output-format=stream-json",
    "--include-partial-messages",
    // Otherwise a resumed session keeps its first system prompt.
    "--system-prompt-snapshot=off",
    // A cloned repository's settings could run hooks, start servers and allow tools.
    "--setting-sources=",
    "--strict-mcp-config",
    "--permission-mode=manual",
    "--permission-prompt-tool=stdio",
    // Otherwise it runs, unasked, the commands whose text looks harmless to it.
    r#"--settings={"permissions":{"ask":["*"]}}"#,
];

/// Those of a Claude Code that callsheet itself runs inside.
const SESSION_VARIABLES: [&str; 2] = ["CLAUDE_CODE_SESSION_ID", "CLAUDE_CODE_ENTRYPOINT"];

/// What it would send, or where it would go, in place of a model's own key and URL.
const OTHER_ACCESS: [&str; 6] = [
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_CUSTOM_HEADERS",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_VERTEX",
];

pub struct Launcher {
    pub installed: Installed,
    program: Program,
    key: Option<SecretString>,
}

impl Launcher {
    pub fn new(model: &Model) -> Result<Self> {
        let program = model.program.clone().unwrap_or_default();
        let installed = Installed::find(&program, &["claude"], HOW_TO_INSTALL)?;
        // With no key at all, it would send the user's stored login to that URL.
        let placeholder = program.base_url.as_ref().map(|_| "none".into());
        Ok(Self { installed, key: own_key(&program)?.or(placeholder), program })
    }

    pub fn command(
        &self,
        model: &Model,
        turn: &Turn,
        shape: Option<&Shape>,
        system_prompt: &Path,
    ) -> Command {
        let mut command = self.installed.command(&turn.dir);
        command.stdin(std::process::Stdio::piped()).args(ALWAYS);
        command.arg("--append-system-prompt-file").arg(system_prompt);
        // In one word, or it would take the user's `args` for more tools.
        command.arg(format!("--tools={}", tools(turn, shape)));
        let options = [
            ("model", Some(model.id.clone()).filter(|id| !id.is_empty())),
            ("resume", turn.briefing.session.as_ref().map(|session| session.id.clone())),
            ("json-schema", shape.and_then(object_schema).map(|schema| schema.to_string())),
            ("max-budget-usd", turn.limit.map(|limit| spending::stop_at(limit).to_string())),
        ];
        for (name, value) in options {
            command.args(value.into_iter().flat_map(|value| [format!("--{name}"), value]));
        }
        command.args(&self.program.args);
        self.set_environment(&mut command, model, turn);
        command
    }

    fn set_environment(&self, command: &mut Command, model: &Model, turn: &Turn) {
        for name in SESSION_VARIABLES {
            command.env_remove(name);
        }
        // Its process ends with the turn, and what it remembers is for callsheet to say.
        command.env("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1");
        command.env("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "1");
        if let Some(key) = &self.key {
            for name in OTHER_ACCESS {
                command.env_remove(name);
            }
            command.env("ANTHROPIC_API_KEY", key.expose_secret());
        }
        if let Some(url) = &self.program.base_url {
            command.env("ANTHROPIC_BASE_URL", url);
        }
        if turn.limit.is_some() || model.max_output_tokens.is_some() {
            command.env("CLAUDE_CODE_MAX_OUTPUT_TOKENS", spending::output_cap(model).to_string());
        }
    }
}

/// Its other tools schedule work for later, leave the folder or start agents of their own.
fn tools(turn: &Turn, shape: Option<&Shape>) -> String {
    let mut tools = vec!["Read", "Glob", "Grep"];
    if turn.permissions != Permissions::ReadOnly {
        tools.extend(["Bash", "Edit", "Write", "NotebookEdit"]);
        // These make model calls of their own, which no overshoot allows for.
        if turn.limit.is_none() {
            tools.extend(["WebFetch", "WebSearch"]);
        }
    }
    if shape.is_none() {
        tools.push("AskUserQuestion");
    }
    tools.join(",")
}

/// Only its owner can read the file, and dropping it deletes it.
pub fn system_prompt_file(turn: &Turn) -> Result<NamedTempFile, Fault> {
    let write = || {
        let mut file = NamedTempFile::with_prefix("callsheet-context-")?;
        file.write_all(turn.briefing.static_context.as_bytes())?;
        Ok(file)
    };
    write().map_err(|error: std::io::Error| {
        let why = format!("cannot write Claude Code's system prompt: {error}; check TMPDIR");
        Fault::new(FaultKind::Fatal, why)
    })
}
