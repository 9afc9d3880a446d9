//! Starting, resuming and forking runs. All that can be refused is refused here, before any call.

use std::sync::Arc;
use std::time::SystemTime;

use super::{Callsheet, Run, blocking};
use crate::actors::{Backend, Equipment, Sitting, now};
use crate::domain::agent::Job;
use crate::domain::entry::{Entry, Fact};
use crate::domain::flow::Options;
use crate::domain::money::{Usage, Usd};
use crate::domain::plan::{Model, Plan};
use crate::domain::report::Status;
use crate::domain::tally::Tally;
use crate::error::{Error, Result};
use crate::journal::{Draft, Ownership, RunFile};
use crate::limits::{Gates, Pricing};
use crate::pipeline::{Compiled, Estimate, Pipeline, RunOptions};
use crate::tools::{self, McpServers, ReadyTool, Root, Toolbox};
use crate::{rows, runners};

/// By step, then by rung.
type Backends = Vec<Vec<Arc<Backend>>>;

impl Callsheet {
    /// Checks the pipeline and all its rows, stores them, and starts the run.
    pub async fn run(&self, pipeline: Pipeline) -> Result<Run> {
        let wishes = pipeline.options.clone();
        let mut compiled = self.compile(pipeline)?;
        let owner = self.store.own_new()?;
        let mut draft = Draft::new(&owner)?;
        let (mut compiled, mut draft) = blocking(move || {
            compiled.read_rows(|index, item, rendered| {
                draft.add_row(0, index, &rendered.input_hash(), item)
            })?;
            draft.number_equal_rows(0)?;
            Ok((compiled, draft))
        })
        .await?;
        compiled.notices.iter().for_each(|notice| self.note(notice));

        let options = self.options(&compiled.plan, None, wishes)?;
        let backends = self.backends(&compiled.plan, options.budget).await?;
        let models = compiled.plan.steps.iter_mut().flat_map(|step| &mut step.ladder);
        for (model, backend) in models.zip(backends.iter().flatten()) {
            model.revision = backend.runner.revision().map(str::to_owned);
            model.context_window =
                model.context_window.or_else(|| backend.pricing.as_ref()?.context_window());
        }
        let tools = self.tools(&compiled.plan).await?;
        compiled.plan.options = Some(options.clone());
        let fact = Fact::Planned(Arc::new(compiled.into_plan()));
        let mut tally = Tally::default();
        tally.add(&fact);
        draft.add_entry(&Entry { seq: 1, at: now(), agent: None, fact })?;
        self.begin(owner, Some(draft), tally, options, backends, tools).await
    }

    /// Goes on with a run from wherever it stopped, and tries its failed items again. `run` is an
    /// id or the start of one. It keeps the plan and the settings that it began with.
    pub async fn resume(&self, run: &str, wishes: RunOptions) -> Result<Run> {
        let owner = self.store.own(&self.store.find(run)?)?;
        let file = RunFile::open(&owner.path)?;
        let (plan, (tally, _)) = blocking(move || Ok((file.plan.clone(), file.tally()?))).await?;
        let options = self.options(&plan, tally.options.clone(), wishes)?;
        let backends = self.backends(&plan, options.budget).await?;
        self.begin(owner, None, tally, options, backends, self.tools(&plan).await?).await
    }

    /// The id of this directory's latest run that is not `ok`.
    pub async fn latest_unfinished(&self) -> Result<String> {
        let mut runs = self.runs().await?.into_iter();
        runs.find(|run| run.dir == self.dir && run.status != Status::Ok)
            .map(|run| run.run)
            .ok_or_else(|| {
                Error::input("no run in this directory is unfinished")
                    .next("name one; `callsheet ps` lists them")
            })
    }

    /// Starts a new run that has `run`'s history up to the event numbered `at`. It reuses no later
    /// answer, and does not write to the original's output file.
    pub async fn fork(&self, run: &str, at: u64, wishes: RunOptions) -> Result<Run> {
        let source = RunFile::open(&self.store.path(&self.store.find(run)?))?;
        let last = source.last_entry()?.last_seq();
        if !(1..=last).contains(&at) {
            return Err(Error::input(format!(
                "run {} has events 1 to {last}, not {at}",
                source.id
            ))
            .next(format!("`callsheet logs {}` shows their numbers", source.id)));
        }
        let (owner, plan) = (self.store.own_new()?, source.plan.clone());
        let mut draft = Draft::new(&owner)?;
        let (draft, tally) = blocking(move || {
            let mut tally = Tally::default();
            draft.copy_rows(&source)?;
            source.each_entry(0, at, |mut entry| {
                // The fork is a new run, and is listed as one.
                entry.at = if matches!(entry.fact, Fact::Planned(_)) { now() } else { entry.at };
                tally.add(&entry.fact);
                draft.add_entry(&entry)
            })?;
            Ok((draft, tally))
        })
        .await?;

        let earlier = tally.options.clone().map(|options| Options { save: None, ..options });
        let options = self.options(&plan, earlier, RunOptions { fresh: true, ..wishes })?;
        let backends = self.backends(&plan, options.budget).await?;
        self.begin(owner, Some(draft), tally, options, backends, self.tools(&plan).await?).await
    }

    /// Checks the pipeline and all its rows as [`Self::run`] does, but stores and calls nothing.
    pub async fn estimate(&self, pipeline: Pipeline) -> Result<Estimate> {
        let wishes = pipeline.options.clone();
        let mut compiled = self.compile(pipeline)?;
        let job = Job::all(&compiled.plan)?.remove(0);
        let (step, model) = (&job.step, &job.step.ladder[0]);
        let (_servers, tools) = self.tools(&compiled.plan).await?;
        let shared = job.system.as_ref().map_or(0, |system| system.quoted().len())
            + tools.iter().map(|tool| tool.spec.bytes()).sum::<usize>();
        let limit = model.max_output_tokens;
        let (compiled, mut estimate) = blocking(move || {
            let mut estimate = Estimate::default();
            compiled.read_rows(|_, _, rendered| {
                estimate.first_prompt.get_or_insert_with(|| rendered.prompt.clone());
                let own = rendered.prompt.len() + rendered.system.as_ref().map_or(0, String::len);
                estimate.add_item(shared + own, limit);
                Ok(())
            })?;
            Ok((compiled, estimate))
        })
        .await?;
        compiled.notices.iter().for_each(|notice| self.note(notice));
        let budget = self.options(&compiled.plan, None, wishes)?.budget;
        step.ladder.iter().try_for_each(|model| pricing(model, budget).map(drop))?;

        // An average call is priced, not the sum, since long prompts can have dearer rates.
        let mean = |tokens: u64| tokens.div_ceil(estimate.items.max(1));
        let (input_tokens, output_tokens) =
            (mean(estimate.input_tokens), mean(estimate.output_tokens));
        let usage = Usage { input_tokens, output_tokens, ..Usage::default() };
        let each = Pricing::of(model).and_then(|price| price.cost(&usage, SystemTime::now()));
        estimate.cost_usd = each.map(|each| each.scaled(estimate.items, 1).dollars());
        estimate.models = step.ladder.iter().map(|model| model.name.to_string()).collect();
        estimate.hosts =
            step.ladder.iter().filter_map(|model| Some(model.endpoint.clone()?.base_url)).collect();
        estimate.hosts.dedup();
        estimate.tools = step.tools.clone();
        Ok(estimate)
    }

    fn compile(&self, pipeline: Pipeline) -> Result<Compiled> {
        Compiled::new(pipeline, &self.settings, &self.dir, &tools::READ_ONLY)
    }

    async fn tools(&self, plan: &Plan) -> Result<(McpServers, Vec<ReadyTool>)> {
        let names = &plan.steps[0].tools;
        let of_server = |server: &String, name: &String| name.split("__").next() == Some(server);
        let mut wanted = self.settings.mcp.clone();
        wanted.retain(|server, _| names.iter().any(|name| of_server(server, name)));
        let (servers, mut known) = McpServers::start(wanted, &plan.dir, plan.tools.timeout).await?;
        let expand = |name: &String| match self.settings.mcp.contains_key(name) {
            true => known
                .iter()
                .map(|tool| tool.spec.name.clone())
                .filter(|tool| of_server(name, tool))
                .collect(),
            false => vec![name.clone()],
        };
        let names: Vec<String> = names.iter().flat_map(expand).collect();
        known.extend(tools::built_in());
        Ok((servers, Toolbox::pick(&known, &names)?))
    }

    /// What was asked for, else what the last sitting had, else the settings.
    fn options(
        &self,
        plan: &Plan,
        earlier: Option<Options>,
        wishes: RunOptions,
    ) -> Result<Options> {
        let (budget, concurrency) = (self.settings.budget(), self.settings.concurrency());
        let earlier = earlier.unwrap_or(Options { budget, concurrency, fresh: false, save: None });
        let save = wishes.output.or(earlier.save).zip(plan.steps.last());
        Ok(Options {
            budget: wishes.budget.or(earlier.budget),
            concurrency: wishes.concurrency.unwrap_or(earlier.concurrency).max(1),
            fresh: wishes.fresh || earlier.fresh,
            save: save.map(|(path, step)| rows::check_destination(&path, step)).transpose()?,
        })
    }

    async fn backends(&self, plan: &Plan, budget: Option<Usd>) -> Result<Backends> {
        let (gates, mut steps) = (Gates::default(), Vec::new());
        for step in &plan.steps {
            let mut rungs = Vec::new();
            for model in &step.ladder {
                // Providers set their limits for each model apart.
                let url = model.endpoint.as_ref().map_or("", |endpoint| &endpoint.base_url);
                let (gate, pricing) =
                    (gates.of(&format!("{url} {}", model.id)), pricing(model, budget)?);
                let runner = runners::build(model, plan.timeouts.idle, &self.notifier).await?;
                rungs.push(Arc::new(Backend { runner, gate, pricing }));
            }
            steps.push(rungs);
        }
        Ok(steps)
    }

    /// `draft` is the run's file, if that is not in its place yet.
    async fn begin(
        &self,
        owner: Ownership,
        draft: Option<Draft>,
        tally: Tally,
        options: Options,
        backends: Backends,
        (servers, tools): (McpServers, Vec<ReadyTool>),
    ) -> Result<Run> {
        let (store, home) = (self.store.clone(), self.home.clone());
        blocking(move || {
            draft.map(Draft::finish).transpose()?;
            let (file, id, path) =
                (RunFile::open(&owner.path)?, owner.id.clone(), owner.path.clone());
            let plan = file.plan.clone();
            let equip = |(job, backends): (Arc<Job>, _)| {
                let open = || Root::open(&plan.dir, &home, &plan);
                Ok(Equipment { toolbox: Toolbox::new(tools.clone(), open)?, job, backends })
            };
            let steps =
                Job::all(&plan)?.into_iter().zip(backends).map(equip).collect::<Result<_>>()?;
            let live = Sitting { owner, store, file, tally, options, steps, servers }.begin()?;
            Ok(Run::new(id, path, &plan, live))
        })
        .await
    }
}

fn pricing(model: &Model, budget: Option<Usd>) -> Result<Option<Pricing>> {
    let pricing = Pricing::of(model);
    if pricing.is_none() && budget.is_some() {
        return Err(Error::input(format!("a budget cannot be kept, because the price of `{}` is not known", model.name))
            .next("give it one under [models.NAME] in the settings: price = { input = 0.15, output = 0.60 }"));
    }
    Ok(pricing)
}
