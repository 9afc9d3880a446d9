//! Answers agents that ask which rung of their ladder is next.

use std::sync::Arc;

use actix::{Actor, Context, Handler, Message};

use super::engine::Inbox;
use crate::domain::agent::{self, Job};
use crate::domain::routing::{Question, route};

pub(super) struct Router;

pub(super) struct Route {
    pub job: Arc<Job>,
    pub question: Question,
    pub reply_to: Inbox<agent::Msg>,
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
        reply_to.post(agent::Msg::Routed(route(&job.step.ladder, question)));
    }
}
