//! Answers agents that ask which rung of their ladder is next.

use std::sync::Arc;

use actix::{Actor, Context, Handler, Message};

use super::Run;
use super::engine::Inbox;
use crate::domain::agent;
use crate::domain::routing::{Question, route};

pub(super) struct Router(pub Arc<Run>);

pub(super) struct Route {
    pub step: usize,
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

    fn handle(&mut self, Route { step, question, reply_to }: Route, _: &mut Context<Self>) {
        reply_to.post(agent::Msg::Routed(route(&self.0.steps[step].job.step.ladder, question)));
    }
}
