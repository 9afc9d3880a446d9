//! Checks a pipeline against the settings and its input, so that no mistake costs money.

use std::path::Path;

use serde_json::Value;

use super::Pipeline;
use crate::domain::agent::ESCALATE_TOOL;
use crate::domain::checks::{Check, Checks};
use crate::domain::delegation::AGENT_TOOL;
use crate::domain::ids::Digest;
use crate::domain::plan::{Api, Command, Endpoint, Model, Plan, SessionPlan, StepPlan, Table};
use crate::domain::session::Directive;
use crate::domain::shape::Shape;
use crate::domain::template::{Prompts, Rendered, column_key};
use crate::domain::text::{Json, abridge};
use crate::error::{Error, Result, unknown};
use crate::settings::Settings;

/// A pipeline whose step is sound, and whose rows are yet to be read.
pub(crate) struct Compiled {
    pipeline: Pipeline,
    prompts: Prompts,
    /// The columns that its checks name.
    checked_columns: Vec<String>,
    pub plan: Plan,
    /// What the user should know, though it is no error.
    pub notices: Vec<String>,
}

impl Compiled {
    /// `default_tools` are what `ask` gets if it names none.
    pub fn new(
        pipeline: Pipeline,
        settings: &Settings,
        dir: &Path,
        default_tools: &[&str],
    ) -> Result<Self> {
        let (step, has_rows, mut notices) = (&pipeline.step, pipeline.rows.is_some(), Vec::new());
        if dir.to_str().is_none() {
            return Err(Error::input("the working directory's name is not UTF-8").next("rename it"));
        }
        if step.prompt.trim().is_empty() {
            return Err(Error::input("the prompt is empty").next("say what the agent should do"));
        }
        // With no rows there is nothing to fill in, and braces in a question are just text.
        let template = |text: &String| if has_rows { text.clone() } else { Prompts::literal(text) };
        let system = step.system.as_ref().map(template);
        let prompt = if has_rows { step.prompt.clone() } else { "{{ item }}".into() };
        let prompts = Prompts::new(&prompt, system.as_deref())?;
        if !prompts.vary_by_row() {
            notices.push("the prompt does not use `item`, so every row is asked the same".into());
        }

        let mut names =
            if step.models.is_empty() { settings.default_models() } else { &step.models };
        let built_in = ["local".to_owned()];
        if names.is_empty() {
            notices.push("using the small built-in model; choose another with --model, as in openai/gpt-5-mini".into());
            names = &built_in;
        }
        let ladder = names.iter().map(|name| settings.resolve(name, &step.params));
        let ladder = ladder.collect::<Result<Vec<_>>>()?;

        let defaults = default_tools.iter().filter(|_| !has_rows).map(ToString::to_string);
        let mut tools = step.tools.clone().unwrap_or_else(|| defaults.collect());
        tools.sort();
        tools.dedup();
        // Every rung below the top has it anyway.
        tools.retain(|name| name != ESCALATE_TOOL);
        let schema = step.returns.as_ref().map(|returns| returns.0.clone());
        schema.clone().map(Shape::new).transpose()?;

        let delegation = tools.iter().any(|name| name == AGENT_TOOL).then(|| settings.delegation());
        let mut other_models =
            delegation.as_ref().map_or(Ok(Vec::new()), |_| settings.models_for_children())?;
        let mut checks = step.checks.clone();
        for check in &mut checks {
            let Check::Judge { model: name, .. } = check else { continue };
            let top = ladder.iter().rfind(|model| model.program.is_none()).cloned();
            let judge = name
                .as_ref()
                .map(|name| settings.resolve(name, &Default::default()))
                .transpose()?
                .or(top);
            let judge = judge.filter(|judge| judge.program.is_none()).ok_or_else(|| {
                Error::input("an outside agent cannot be a judge")
                    .next("name a model with --judge-model")
            })?;
            *name = Some(judge.name.to_string());
            other_models
                .extend(other_models.iter().all(|other| other.name != judge.name).then_some(judge));
        }
        let compiled = Checks::new(&checks)?;
        check_fields(&compiled, schema.as_ref())?;
        let is_routed = !has_rows && ladder.len() > 1;
        let session = pipeline
            .session
            .as_deref()
            .map(|name| session_plan(name, has_rows, settings))
            .transpose()?;
        if is_routed
            && session.is_none()
            && Directive::split(&step.prompt).is_some_and(|(_, rest)| rest.is_empty())
        {
            return Err(Error::input("by itself that pins the later turns of a session")
                .next("add --session NAME, or a prompt after it"));
        }
        other_models.retain(|other| ladder.iter().all(|rung| rung.name != other.name));

        let step = StepPlan {
            name: if has_rows { "map" } else { "ask" }.into(),
            table: None,
            items: 0,
            prompt,
            system,
            self_escalates: ladder.len() > 1,
            top_rates: None,
            checks,
            ladder,
            other_models,
            tools,
            schema,
            attempts: step.attempts.unwrap_or(settings.attempts()).max(1),
            max_turns: step.max_turns.unwrap_or(settings.max_turns()).max(1),
            timeout: step.timeout.or(settings.agent_timeout()),
            reuse_key: None,
        };
        let plan = Plan {
            version: env!("CARGO_PKG_VERSION").into(),
            command: if has_rows { Command::Map } else { Command::Ask },
            dir: dir.to_owned(),
            steps: vec![step],
            retry: settings.retry(),
            timeouts: settings.timeouts(),
            tools: settings.tool_limits(),
            sandbox: settings.sandbox.clone(),
            fetch: settings.fetch.clone(),
            effects: Default::default(),
            delegation,
            seed: fastrand::u64(..),
            dispatch: settings.dispatch,
            router: is_routed.then(|| settings.router.clone()),
            session,
            check_timeout: settings.check_timeout(),
            settings_file: settings.file.clone(),
            options: None,
        };
        Ok(Self { pipeline, prompts, checked_columns: compiled.fields("item"), plan, notices })
    }

    /// Renders the prompt for every row, and passes on those that are to run, with their index.
    pub fn read_rows(
        &mut self,
        mut take: impl FnMut(u64, &Json, &Rendered) -> Result<()>,
    ) -> Result<()> {
        let (mut rows, limit) = (0, self.pipeline.sample.unwrap_or(u64::MAX));
        let mut visit = |item: Json| {
            let rendered = self.prompts.render(&item, rows)?;
            if rows < limit {
                take(rows, &item, &rendered)?;
            }
            rows += 1;
            Ok(())
        };
        let step = &mut self.plan.steps[0];
        match &self.pipeline.rows {
            None => visit(Json::of(&self.pipeline.step.prompt))?,
            Some(source) => {
                let layout = source.read(&self.prompts.columns(), visit)?;
                let is_there = |name: &&String| {
                    layout.columns.iter().any(|column| column_key(column) == column_key(name))
                };
                if let Some(name) = self
                    .checked_columns
                    .iter()
                    .find(|name| !layout.columns.is_empty() && !is_there(name))
                {
                    return Err(unknown("column", name, layout.columns.iter().map(String::as_str))
                        .at("a check"));
                }
                if rows == 0 {
                    self.notices.push(format!("{} has no rows", source.path.display()));
                }
                let skipped = |title: &String| {
                    format!("skipped a line above the header: {}", abridge(title, 80))
                };
                self.notices.extend(layout.titles.iter().map(skipped));
                let path = std::path::absolute(&source.path).map_err(Error::input)?;
                let path = path.to_string_lossy().into_owned().into();
                step.table = Some(Table { path, columns: layout.columns, rows });
            }
        }
        step.items = rows.min(limit);
        Ok(())
    }

    /// The plan, once its rows are read and its models pinned.
    pub fn into_plan(mut self) -> Plan {
        for step in &mut self.plan.steps {
            // What tools find can change, and `ask` means "now".
            let is_unknowable = |model: &Model| {
                model.program.is_some() || (model.api == Api::Custom && model.revision.is_none())
            };
            if step.table.is_some() && step.tools.is_empty() && !step.models().any(is_unknowable) {
                step.reuse_key = Some(reuse_key(step, self.prompts.fixed_system()));
            }
        }
        self.plan
    }
}

/// Leaves out what cannot change an answer: prices, keys and time limits.
fn reuse_key(step: &StepPlan, system: Option<&str>) -> String {
    let rung = |model: &Model| {
        let url = model.endpoint.as_ref().map(|Endpoint { base_url, .. }| base_url);
        let mut params = model.params.clone();
        params.sort_keys();
        Json::of(&(
            &model.name,
            model.api,
            &model.id,
            url,
            &model.revision,
            params,
            model.max_output_tokens,
        ))
    };
    let ladder: Vec<_> = step.ladder.iter().map(rung).collect();
    let judges: Vec<_> = step.other_models.iter().map(rung).collect();
    let checks = (!step.checks.is_empty()).then(|| Json::of(&(&step.checks, judges)));
    let request = Json::of(&(ladder, system, &step.schema, step.attempts));
    Digest::of([request.get()].into_iter().chain(checks.as_ref().map(Json::get))).to_hex()
}

/// A misspelt field would fail every answer, and send each up the whole ladder.
fn check_fields(checks: &Checks, schema: Option<&Value>) -> Result<()> {
    let closed = schema.filter(|schema| schema["additionalProperties"] == false);
    let known = closed.and_then(|schema| schema["properties"].as_object());
    for field in checks.fields("output") {
        match (schema, known) {
            (None, _) => {
                return Err(Error::input(format!(
                    "a check uses `output.{field}`, but the answer is plain text"
                ))
                .next("give it fields with --returns, or use a filter, as in `output | length`"));
            }
            (_, Some(known)) if !known.contains_key(&field) => {
                return Err(unknown("field of `output`", &field, known.keys().map(String::as_str))
                    .at("a check"));
            }
            _ => {}
        }
    }
    Ok(())
}

fn session_plan(name: &str, has_rows: bool, settings: &Settings) -> Result<SessionPlan> {
    if has_rows {
        return Err(
            Error::input("rows have no session").next("use `ask`, or leave the session out")
        );
    }
    if name.trim().is_empty() || name.len() > 100 || name.contains(char::is_control) {
        return Err(Error::input("a session's name must be one line of 1 to 100 bytes")
            .next("choose another"));
    }
    Ok(SessionPlan {
        name: name.to_owned(),
        memory: settings.memory,
        ends_after: settings.session_idle(),
    })
}
