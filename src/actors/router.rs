//! Answers agents that ask which rung of their ladder is next, and keeps track of which are down.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use actix::{Actor, Context, Handler, Message};

use super::engine::Inbox;
use super::{Backend, Run};
use crate::domain::agent::{Job, Msg};
use crate::domain::routing::{self, Cause, Question, Surroundings, Verdict};

pub(super) struct Router(pub Arc<Run>);

pub(super) struct Route {
    pub job: Arc<Job>,
    pub question: Question,
    pub reply_to: Inbox<Msg>,
}

impl Message for Route {
    type Result = ();
}

impl Actor for Router {
    type Context = Context<Self>;
}

impl Handler<Route> for Router {
    type Result = ();

    fn handle(&mut self, Route { job, question, reply_to }: Route, _: &mut Context<Self>) {
        let backend = &self.0.steps[job.step_index].backends[question.from];
        if matches!(question.cause, Cause::Down(_))
            && job.is_batch()
            && !backend.is_down.swap(true, Relaxed)
        {
            actix::spawn(probe(backend.clone(), job.clone()));
        }
        reply_to.post(verdict(&self.0, &job, &question).map_or(Msg::Classify, Msg::Routed));
    }
}

/// A new row gets its verdict from here directly, which spares it a commit and two thread switches.
pub(super) fn verdict(run: &Run, job: &Job, question: &Question) -> Option<Verdict> {
    routing::route(&job.step.ladder, job.plan.router.as_ref(), question, &Around { run, job })
}

async fn probe(backend: Arc<Backend>, job: Arc<Job>) {
    loop {
        tokio::time::sleep(job.plan.retry.probe_every).await;
        if backend.runner.ping().await.is_ok() {
            return backend.is_down.store(false, Relaxed);
        }
    }
}

struct Around<'a> {
    run: &'a Run,
    job: &'a Job,
}

impl Surroundings for Around<'_> {
    fn path_exists(&self, path: &str) -> bool {
        self.job.plan.dir.join(path).exists()
    }

    fn is_down(&self, rung: usize) -> bool {
        self.run.steps[self.job.step_index].backends[rung].is_down.load(Relaxed)
    }
}
