//! Which of a run's steps have their effects carried out by workers.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::Callsheet;
use crate::domain::flow::Options;
use crate::domain::plan::{Model, Plan};
use crate::error::Result;
use crate::limits::Gate;
use crate::runners::TurnRunner;
use crate::tools::Site;

type MakeRunner = dyn Fn(&Model, Arc<Gate>) -> Arc<dyn TurnRunner> + Send + Sync;

/// How one step reaches its workers.
pub(super) struct Placement {
    pub site: Arc<dyn Site>,
    pub runner: Box<MakeRunner>,
}

impl Callsheet {
    /// One for each step. Returns once there are workers for all that need some.
    #[cfg(feature = "cluster")]
    pub(super) async fn place(
        &self,
        plan: &Plan,
        options: &Options,
        closing: &CancellationToken,
    ) -> Result<Vec<Option<Placement>>> {
        use crate::cluster::{Cluster, Remote};
        use crate::domain::plan::StepPlan;
        use crate::domain::wiring::{ANY_WORKER, HERE, Work};

        let Some(url) = &options.nats else { return Ok(Vec::new()) };
        let label = |step: &StepPlan| step.wiring.runs_on.clone().unwrap_or(ANY_WORKER.into());
        let has_effects =
            |step: &&StepPlan| matches!(step.wiring.work, Work::Agent | Work::Command { .. });
        let labels = plan.steps.iter().filter(has_effects).map(label).filter(|it| it != HERE);
        // A resume may be past the steps that need them, so it waits only if it comes to one.
        let labels = labels.filter(|_| plan.options.is_none());
        let patience = self.settings.cluster.patience();
        let cluster =
            Arc::new(Cluster::join(url, labels.collect(), patience, &self.notifier).await?);
        let idle = plan.timeouts.idle;
        let placement = |site: Remote| {
            let closing = closing.clone();
            Placement {
                site: Arc::new(site.clone()),
                runner: Box::new(move |model, gate| {
                    site.runner(model, idle, gate, closing.clone())
                }),
            }
        };
        let site = |step: &StepPlan| {
            let label = step.wiring.runs_on.as_deref();
            (label != Some(HERE))
                .then(|| cluster.site(label, plan.dir.clone(), options.permissions))
        };
        Ok(plan.steps.iter().map(|step| site(step).map(placement)).collect())
    }

    #[cfg(not(feature = "cluster"))]
    pub(super) async fn place(
        &self,
        _: &Plan,
        options: &Options,
        _: &CancellationToken,
    ) -> Result<Vec<Option<Placement>>> {
        let error = crate::Error::input("this build cannot use workers");
        match options.nats {
            Some(_) => Err(error.next("build with the `cluster` feature, or pass --nats none")),
            None => Ok(Vec::new()),
        }
    }
}
