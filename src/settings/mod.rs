//! Settings, in layers: built-in, the user's file, a named file, the environment.
//!
//! Nothing is read from the working directory, so a cloned repository cannot redirect a key.

mod cluster;
mod mcp;
mod models;
mod server;
mod values;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use config::{Config, ConfigError, Environment, File, FileFormat};
use etcetera::AppStrategy as _;
use serde::Deserialize;

pub(crate) use mcp::McpServer;
pub(crate) use models::{api_key, variable};
pub use server::{Priority, Schedule, ServerSettings};
use values::{Dollars, ModelList, Positive, Span};

use crate::domain::delegation::{AgentType, Delegation};
use crate::domain::ids::Digest;
use crate::domain::memory::MemoryRules;
use crate::domain::money::Usd;
use crate::domain::permissions::Permissions;
use crate::domain::plan::{Retry, SettingsFile, Timeouts};
use crate::domain::routing::RouterRules;
use crate::domain::session::{DispatchRules, Session};
use crate::domain::text::Text;
use crate::domain::tooling::{FetchRules, SandboxRules, ToolLimits};
use crate::error::{Error, Result};
use crate::rows::read_text;

const DEFAULTS: &str = include_str!("../../config/default.toml");
/// These are ours, but they are not settings.
const OTHER_VARIABLES: [&str; 2] = ["CALLSHEET_HOME", "CALLSHEET_LOG"];

/// Where the user's settings and runs are kept.
#[derive(Clone, Debug)]
pub struct Home {
    /// The user's settings file, which need not exist.
    pub config_file: PathBuf,
    /// The folder that holds `runs/` and `index.db`.
    pub data: PathBuf,
}

impl Home {
    /// Everything in one folder.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        let data = folder.into();
        Self { config_file: data.join("config.toml"), data }
    }

    /// `CALLSHEET_HOME` if it is set, else the platform's usual folders.
    pub fn find() -> Result<Self> {
        if let Some(folder) = std::env::var_os("CALLSHEET_HOME").filter(|home| !home.is_empty()) {
            return Ok(Self::at(folder));
        }
        let app = etcetera::AppStrategyArgs { app_name: "callsheet".into(), ..Default::default() };
        let folders = etcetera::choose_app_strategy(app)
            .map_err(|error| Error::input(error).next("set HOME or CALLSHEET_HOME"))?;
        Ok(Self { config_file: folders.in_config_dir("config.toml"), data: folders.data_dir() })
    }
}

/// All the settings, checked. `config/default.toml` describes each one.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(default)]
    model: ModelList,
    budget: Option<Dollars>,
    concurrency: Positive,
    pub(crate) permissions: Permissions,
    agent: AgentSettings,
    retry: RetrySettings,
    timeouts: TimeoutSettings,
    pub(crate) router: RouterRules,
    pub(crate) dispatch: DispatchRules,
    pub(crate) memory: MemoryRules,
    tools: ToolSettings,
    pub(crate) sandbox: SandboxRules,
    pub(crate) fetch: FetchRules,
    #[cfg_attr(not(feature = "cluster"), expect(dead_code, reason = "one file suits every build"))]
    pub(crate) cluster: cluster::ClusterSettings,
    /// How `callsheet serve` listens, and how much it runs.
    pub server: ServerSettings,
    /// What `callsheet serve` starts by the clock, by name.
    #[serde(default)]
    pub schedule: BTreeMap<String, Schedule>,
    #[serde(default)]
    pub(crate) mcp: BTreeMap<String, McpServer>,
    #[serde(default)]
    models: BTreeMap<String, models::NamedModel>,
    providers: BTreeMap<String, models::Provider>,
    /// The extra file that they were loaded with.
    #[serde(skip)]
    pub(crate) file: Option<SettingsFile>,
    /// The names of the program's own runners.
    #[serde(skip)]
    runners: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct AgentSettings {
    attempts: Positive,
    max_turns: Positive,
    timeout: Option<Span>,
    child_timeout: Span,
    max_depth: Positive,
    types: BTreeMap<String, AgentType>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct RetrySettings {
    max_attempts: Positive,
    initial_delay: Span,
    max_delay: Span,
    max_retry_after: Span,
    probe_every: Span,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct TimeoutSettings {
    idle: Span,
    grace: Span,
    check: Span,
    session: Span,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct ToolSettings {
    max_output_bytes: usize,
    allow_secret_files: bool,
    timeout: Span,
}

/// One source of settings, and what to call it in an error.
struct Layer(String, Config);

impl Settings {
    /// The defaults, then the home's file, then `extra_file`, then the environment.
    pub fn load(home: &Home, extra_file: Option<&Path>) -> Result<Self> {
        let own = Some(home.config_file.as_path()).filter(|file| file.exists());
        let (mut layers, mut file) = (Vec::new(), None);
        for path in own.into_iter().chain(extra_file) {
            let text = read_text(path)?;
            layers.push(Layer::toml(&path.display().to_string(), &text)?);
            let path = extra_file
                .and_then(|file| file.canonicalize().ok())
                .filter(|path| path.to_str().is_some());
            file = path.map(|path| SettingsFile { path, digest: Digest::of([&*text]).to_hex() });
        }
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy();
            if name.starts_with("CALLSHEET_") && !OTHER_VARIABLES.contains(&&*name) {
                layers.push(Layer::variable(&name, &value.to_string_lossy())?);
            }
        }
        Ok(Self { file, ..Self::merge(layers)? })
    }

    /// The defaults and `toml`. No file and no `CALLSHEET_` variable is read.
    pub fn from_toml(toml: &str) -> Result<Self> {
        Self::merge(vec![Layer::toml("the settings", toml)?])
    }

    /// A settings file in which every line is a comment, for the user to edit.
    pub fn starter_file() -> String {
        let mut table = "";
        let line = |line: &'static str| {
            table = if line.starts_with('[') { line } else { table };
            // Tables' headers stay, so that a line is in the right one once it is uncommented.
            let stays = line == table && !line.starts_with("[providers");
            let hash = if line.is_empty() || line.starts_with('#') || stays { "" } else { "# " };
            format!("{hash}{line}\n")
        };
        DEFAULTS.lines().map(line).collect()
    }

    fn merge(mut layers: Vec<Layer>) -> Result<Self> {
        layers.insert(0, Layer::toml("the built-in settings", DEFAULTS)?);
        let read = |layers: &[Layer]| -> Result<Self, String> {
            let all =
                layers.iter().fold(Config::builder(), |all, layer| all.add_source(layer.1.clone()));
            all.build().and_then(Config::try_deserialize).map_err(|error| error.to_string())
        };
        read(&layers).map_err(|error| {
            let brings_it = |&last: &usize| read(&layers[..=last]).is_err_and(|same| same == error);
            let culprit = (0..layers.len()).find(brings_it).unwrap_or_default();
            invalid(&layers[culprit].0, &error)
        })
    }

    /// The default ladder. Empty if the built-in model is the default.
    pub fn default_models(&self) -> &[String] {
        &self.model.0
    }

    /// Whether the router's rules send this first prompt to the escalation, for trying out
    /// `[router]`. `None` if they leave it to the classifier.
    pub fn escalates(&self, prompt: &str) -> Option<bool> {
        let situation = Session::default().situation(Text::new(prompt), None, false);
        self.router.judge(&situation, |path| Path::new(path).exists()).map(|(rung, ..)| rung > 0)
    }

    /// The names under `[models]`.
    pub fn named_models(&self) -> impl Iterator<Item = &str> {
        self.models.keys().map(String::as_str)
    }

    /// With this as the default ladder, unless it is empty.
    pub(crate) fn with_default_models(&self, names: Vec<String>) -> Self {
        let model = if names.is_empty() { self.model.clone() } else { ModelList(names) };
        Self { model, ..self.clone() }
    }

    /// With only those named models that the default ladder or an agent type has.
    pub(crate) fn without_other_models(&self) -> Self {
        let of_types = self.agent.types.values().filter_map(|kind| kind.model.as_ref());
        let kept: Vec<&String> = of_types.chain(&self.model.0).collect();
        let mut settings = self.clone();
        settings.models.retain(|name, _| kept.contains(&name));
        settings
    }

    pub(crate) fn add_model(&mut self, name: &str, model: &serde_json::Value) -> Result<()> {
        read_entry(model).map(|model| drop(self.models.insert(name.to_owned(), model)))
    }

    pub(crate) fn add_server(&mut self, name: &str, server: &serde_json::Value) -> Result<()> {
        read_entry(server).map(|server| drop(self.mcp.insert(name.to_owned(), server)))
    }

    pub(crate) fn budget(&self) -> Option<Usd> {
        self.budget.map(|budget| budget.0)
    }

    pub(crate) fn concurrency(&self) -> usize {
        self.concurrency.0 as usize
    }

    pub(crate) fn attempts(&self) -> u32 {
        self.agent.attempts.0
    }

    pub(crate) fn max_turns(&self) -> u32 {
        self.agent.max_turns.0
    }

    pub(crate) fn agent_timeout(&self) -> Option<Duration> {
        self.agent.timeout.map(|timeout| timeout.0)
    }

    pub(crate) fn delegation(&self) -> Delegation {
        let AgentSettings { types, max_depth, child_timeout, .. } = &self.agent;
        Delegation { types: types.clone(), max_depth: max_depth.0, timeout: child_timeout.0 }
    }

    pub(crate) fn retry(&self) -> Retry {
        let RetrySettings { max_attempts, initial_delay, max_delay, max_retry_after, probe_every } =
            self.retry;
        Retry {
            max_attempts: max_attempts.0,
            initial_delay: initial_delay.0,
            max_delay: max_delay.0,
            max_retry_after: max_retry_after.0,
            probe_every: probe_every.0,
        }
    }

    pub(crate) fn tool_limits(&self) -> ToolLimits {
        let ToolSettings { max_output_bytes, allow_secret_files, timeout } = self.tools;
        ToolLimits { max_output_bytes, allow_secret_files, timeout: timeout.0 }
    }

    pub(crate) fn check_timeout(&self) -> Duration {
        self.timeouts.check.0
    }

    pub(crate) fn session_idle(&self) -> Duration {
        self.timeouts.session.0
    }

    pub(crate) fn timeouts(&self) -> Timeouts {
        Timeouts { idle: self.timeouts.idle.0, grace: self.timeouts.grace.0 }
    }
}

impl Layer {
    fn toml(name: &str, toml: &str) -> Result<Self> {
        Self::new(
            name,
            Config::builder().add_source(File::from_str(toml, FileFormat::Toml)).build(),
        )
    }

    fn variable(name: &str, value: &str) -> Result<Self> {
        let only = [(name.to_owned(), value.to_owned())].into_iter().collect();
        let source = Environment::with_prefix("CALLSHEET").prefix_separator("_").separator("__");
        let source = source.ignore_empty(true).source(Some(only));
        Self::new(&format!("the variable {name}"), Config::builder().add_source(source).build())
    }

    fn new(name: &str, config: Result<Config, ConfigError>) -> Result<Self> {
        Ok(Self(name.to_owned(), config.map_err(|error| invalid(name, &error.to_string()))?))
    }
}

/// Reads a pipeline's entry as the same one in a settings file would be.
fn read_entry<T: serde::de::DeserializeOwned>(entry: &serde_json::Value) -> Result<T> {
    let read = Config::try_from(entry).and_then(Config::try_deserialize);
    read.map_err(|error| {
        Error::input(error).next("correct it; `callsheet init --print` lists every setting")
    })
}

fn invalid(place: &str, error: &str) -> Error {
    Error::input(error.trim().replace("unknown field", "unknown setting"))
        .at(place)
        .next("correct it; `callsheet init --print` lists every setting")
}
