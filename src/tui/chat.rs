//! `chat`'s flags, and the runs that they make.
//!
//! A chat is one `ask` that stays open. If that ends, or the models change, the next prompt starts
//! another in the same session, with the money that is left.

use std::path::Path;

use callsheet::{Callsheet, Permissions, Pipeline, Result, Run, RunOptions, Step, Usd};
use clap::value_parser;

use super::view::{Conversation, speaker};
use crate::cli::args::parse_param;
use crate::cli::start;

/// How many of a session's runs are shown when it is taken up again.
const RECALLED_RUNS: usize = 10;
const USUAL_TOOLS: &str = "read_file,list_files,search,write_file,edit_file,shell,agent";

#[derive(clap::Args)]
pub struct Chat {
    /// The first prompt
    pub prompt: Option<String>,
    /// Continue the conversation of this name, or begin it [default: a new name]
    #[arg(long, short, value_name = "NAME")]
    session: Option<String>,
    /// PROVIDER/MODEL or a name from the settings; several make a ladder from cheap to strong
    #[arg(long, short, value_name = "A[,B…]", value_delimiter = ',')]
    model: Vec<String>,
    /// The system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// Passed to the provider, such as temperature=0; can be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_param)]
    param: Vec<(String, serde_json::Value)>,
    /// Any of the default ones, fetch and MCP servers, or none
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    #[arg(default_value = USUAL_TOOLS)]
    tools: Vec<String>,
    /// Model calls for one prompt [default: 100]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_turns: Option<u32>,
    /// The most that the whole chat may spend, in US dollars
    #[arg(long, value_name = "USD")]
    budget: Option<Usd>,
    /// Agents in flight at once [default: 32]
    #[arg(long, short = 'j', value_name = "N", value_parser = value_parser!(u32).range(1..))]
    concurrency: Option<u32>,
    /// What agents may do without asking: read-only, ask or auto [default: ask]
    #[arg(long, value_name = "MODE")]
    permissions: Option<Permissions>,
    /// A command that gets the --json object as its input when the chat's run ends or pauses
    #[arg(long, value_name = "CMD")]
    notify: Option<String>,
}

/// How to start a chat's next run.
pub struct Recipe {
    pub session: String,
    step: Step,
    /// Its budget is what is left.
    options: RunOptions,
    /// The flags that it was given, but for the session and the models.
    terms: Vec<(&'static str, String)>,
}

impl Chat {
    fn terms(&self, config: Option<&Path>) -> Vec<(&'static str, String)> {
        let given = [
            ("config", config.map(|file| file.display().to_string())),
            ("tools", Some(self.tools.join(",")).filter(|tools| tools != USUAL_TOOLS)),
            (
                "permissions",
                self.permissions
                    .and_then(|it| Some(serde_json::to_value(it).ok()?.as_str()?.into())),
            ),
            ("budget", self.budget.map(|it| it.dollars().to_string())),
            ("max-turns", self.max_turns.map(|it| it.to_string())),
            ("concurrency", self.concurrency.map(|it| it.to_string())),
            ("system", self.system.clone()),
            ("notify", self.notify.clone()),
        ];
        let params = self.param.iter().map(|(name, value)| ("param", format!("{name}={value}")));
        given.into_iter().filter_map(|(flag, value)| Some((flag, value?))).chain(params).collect()
    }
}

impl Recipe {
    pub fn new(flags: Chat, config: Option<&Path>) -> Self {
        Self {
            terms: flags.terms(config),
            session: flags.session.unwrap_or_else(|| format!("chat-{:08x}", fastrand::u32(..))),
            step: Step {
                system: flags.system,
                models: flags.model,
                params: flags.param.into_iter().collect(),
                tools: Some(start::tool_names(flags.tools)),
                max_turns: flags.max_turns,
                ..Step::default()
            },
            options: RunOptions {
                budget: flags.budget,
                concurrency: flags.concurrency.map(|agents| agents as usize),
                permissions: flags.permissions,
                notify: flags.notify,
                attended: true,
                stays_open: true,
                ..RunOptions::default()
            },
        }
    }

    pub fn models(&self) -> Vec<String> {
        self.step.models.clone()
    }

    pub fn budget(&self) -> Option<f64> {
        self.options.budget.map(Usd::dollars)
    }

    fn pipeline(&self, step: Step) -> Pipeline {
        Pipeline::ask(step).session(&self.session).options(self.options.clone())
    }

    /// Checks the flags with these models, and takes them if all is well. Returns the ladder.
    pub async fn choose(
        &mut self,
        callsheet: &Callsheet,
        models: Vec<String>,
    ) -> Result<Vec<String>> {
        let trial = Step { prompt: "Hello".into(), models: models.clone(), ..self.step.clone() };
        let estimate = callsheet.estimate(self.pipeline(trial)).await?;
        self.step.models = models;
        Ok(estimate.models)
    }

    pub async fn start(&mut self, callsheet: &Callsheet, prompt: String) -> Result<Run> {
        let run = callsheet.run(self.pipeline(Step { prompt, ..self.step.clone() })).await?;
        // A budget from the settings is for the whole chat too.
        let budget = callsheet.open(run.id())?.report()?.budget_usd;
        self.options.budget = self.options.budget.or(budget.and_then(Usd::from_dollars));
        Ok(run)
    }

    /// For a run that has ended.
    pub fn pay_for(&mut self, run: &Run) {
        self.options.budget = self.options.budget.map(|left| left - run.progress().committed);
    }

    /// Adds what was said in the session's latest runs.
    pub async fn recall(&self, callsheet: &Callsheet, into: &mut Conversation) -> Result<()> {
        // A forgotten session's runs stay, but its models know nothing of them.
        if !callsheet.sessions().await?.iter().any(|known| known.name == self.session) {
            return Ok(());
        }
        let mut runs = callsheet.runs().await?;
        runs.retain(|run| run.session.as_ref() == Some(&self.session));
        for run in runs.iter().take(RECALLED_RUNS).rev() {
            callsheet.open(&run.run)?.each_event(|event| {
                if speaker(event.agent.as_deref(), &event.kind).is_some_and(|id| !id.contains('.'))
                {
                    into.add(&event.kind, event.at_ms);
                }
                Ok(())
            })?;
            into.stand_still();
        }
        // The ladder may be another now.
        into.turn = None;
        Ok(())
    }

    pub fn how_to_come_back(&self) -> String {
        let is_plain = |letter: char| letter.is_alphanumeric() || "-_./:,@".contains(letter);
        let quoted = |word: &str| match word.chars().all(is_plain) {
            true => word.to_owned(),
            false => format!("'{}'", word.replace('\'', r"'\''")),
        };
        let mut command = format!("callsheet chat --session {}", quoted(&self.session));
        if !self.step.models.is_empty() {
            command += &format!(" --model {}", quoted(&self.step.models.join(",")));
        }
        command
            .extend(self.terms.iter().map(|(flag, value)| format!(" --{flag} {}", quoted(value))));
        command
    }
}
