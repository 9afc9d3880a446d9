//! Doing the work of runs that other processes own, on this machine.

use std::sync::Arc;

use super::Callsheet;
use crate::cluster::{self, Bounds};
use crate::domain::flow::NatsUrl;
use crate::domain::permissions::Permissions;
use crate::domain::wiring::{HERE, check_label};
use crate::error::{Error, Result, unknown};
use crate::pipeline::empty_plan;
use crate::tools::{self, Root, Toolbox};

/// What a worker offers. Whatever is left unset comes from the settings.
#[derive(Clone, Debug, Default)]
pub struct WorkerOptions {
    /// How many effects it carries out at once.
    pub concurrency: Option<u32>,
    /// It takes the steps whose `runs_on` is one of these, besides those that name none.
    pub labels: Vec<String>,
    /// The built-in tools that runs may use.
    pub tools: Option<Vec<String>>,
    /// The most that runs may do without a person's approval.
    pub permissions: Option<Permissions>,
    /// Whether `run` steps and `setup` may run, with this process's own rights.
    pub allow_commands: bool,
}

/// A connected worker. It takes jobs while [`Self::work`] is awaited.
pub struct Worker(Arc<cluster::Worker>);

impl Callsheet {
    /// Connects a worker to the NATS server at `url`.
    pub async fn worker(&self, url: &str, options: WorkerOptions) -> Result<Worker> {
        let own = &self.settings.cluster;
        let labels: Vec<_> =
            own.labels.iter().chain(&options.labels).map(|it| it.trim().to_lowercase()).collect();
        labels.iter().try_for_each(|label| check_label(label))?;
        if labels.iter().any(|label| label == HERE) {
            return Err(Error::input(format!("`{HERE}` means a run's own process"))
                .next("choose another label"));
        }
        let (all, names) = (tools::built_in(), options.tools.as_ref().unwrap_or(&own.tools));
        let find = |name: &String| {
            let found = all.iter().find(|tool| tool.spec.name == *name).cloned();
            found.ok_or_else(|| unknown("tool", name, all.iter().map(|tool| &*tool.spec.name)))
        };
        let dir = self.dir.canonicalize().map_err(Error::input)?;
        let plan = Arc::new(empty_plan(&self.settings, &dir, None));
        let granted = names.iter().map(find).collect::<Result<_>>()?;
        let bounds = Bounds {
            toolbox: Toolbox::new(granted, None, true, || Root::open(&dir, &self.home, &plan))?,
            settings: self.settings.clone(),
            home: self.home.clone(),
            plan,
            permissions: options.permissions.unwrap_or(self.settings.permissions),
            allows_commands: options.allow_commands || own.allow_commands,
        };
        let concurrency = options.concurrency.unwrap_or(self.settings.concurrency() as u32).max(1);
        let (url, notifier) = (NatsUrl(url.into()), self.notifier.clone());
        cluster::Worker::connect(&url, labels, concurrency, bounds, notifier).await.map(Worker)
    }
}

impl Worker {
    /// What the NATS server calls its connection, after `callsheet worker`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Returns once it has drained or been aborted.
    pub async fn work(&self) -> Result<()> {
        self.0.work().await
    }

    /// Takes no more jobs, and finishes those that it has.
    pub fn drain(&self) {
        self.0.draining.cancel();
    }

    /// Stops its jobs now. Their runs find them lost.
    pub fn abort(&self) {
        self.0.aborted.cancel();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.abort();
    }
}
