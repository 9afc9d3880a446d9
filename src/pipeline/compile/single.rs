//! The one step of `ask` or `map`.

use super::{Compiled, agent};
use crate::domain::checks::Checks;
use crate::domain::plan::{Command, SessionPlan, StepPlan};
use crate::domain::session::Directive;
use crate::domain::template::{Prompts, fields, refuse_unknown_names};
use crate::domain::wiring::check_label;
use crate::error::{Error, Result};
use crate::settings::Settings;

impl Compiled {
    pub(super) fn add_single_step(&mut self, default_tools: &[&str]) -> Result<()> {
        let (written, has_rows) = (&self.pipeline.step, self.pipeline.rows.is_some());
        if !self.pipeline.inputs.is_empty() {
            return Err(Error::input("only a pipeline of steps has inputs").next("leave them out"));
        }
        let default_tools = if has_rows { &[] } else { default_tools };
        let step = agent::plan(written, &self.settings, default_tools, &mut self.notices)?;
        let mut step = match has_rows {
            true => StepPlan { name: "map".into(), ..step },
            // With no rows there is nothing to fill in, and braces in a question are just text.
            false => {
                let system = step.system.as_deref().map(Prompts::literal);
                StepPlan { name: "ask".into(), prompt: "{{ item }}".into(), system, ..step }
            }
        };
        let paths = Prompts::new(&step)?.paths;
        refuse_unknown_names("the prompt", &paths[0], &["item", "index"])?;
        refuse_unknown_names("the system prompt", &paths[1], &["item", "index"])?;
        for (name, paths) in Checks::new(&step.checks)?.paths() {
            refuse_unknown_names(name, paths, &["output", "item", "index"])?;
        }
        if paths.iter().all(Vec::is_empty) {
            self.notices
                .push("the prompt does not use `item`, so every row is asked the same".into());
        }
        step.wiring.columns = fields(paths.iter().flatten(), "item");

        step.wiring.runs_on = written.runs_on.as_ref().map(|label| label.to_lowercase());
        step.wiring.runs_on.iter().try_for_each(|label| check_label(label))?;

        let is_routed = !has_rows && step.ladder.len() > 1;
        let session = self
            .pipeline
            .session
            .as_deref()
            .map(|name| session_plan(name, has_rows, &self.settings));
        if is_routed
            && session.is_none()
            && !self.pipeline.options.stays_open
            && Directive::split(&written.prompt).is_some_and(|(_, rest)| rest.is_empty())
        {
            return Err(Error::input("by itself that pins the later turns of a session")
                .next("add --session NAME, or a prompt after it"));
        }
        self.plan.command = if has_rows { Command::Map } else { Command::Ask };
        self.plan.router = is_routed.then(|| self.settings.router.clone());
        self.plan.session = session.transpose()?;
        self.plan.steps = vec![step];
        Ok(())
    }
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
