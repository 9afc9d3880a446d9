//! Owns a run's agents: places each on an arbiter, cancels them, and relays their endings.

use std::collections::HashMap;
use std::sync::Arc;

use actix::{Actor, Addr, ArbiterHandle, Context, Handler, Message};

use super::engine::{Inbox, Start, Wake, mailbox};
use super::subagent::{AgentEffects, Crew, Subagent};
use crate::domain::agent::{self, Agent, Ending};
use crate::domain::flow;
use crate::domain::ids::{AgentId, Item};
use crate::engine::{CancelToken, DrivePolicy, OnCancel};

pub(super) struct Supervisor {
    parent: Inbox<flow::Msg>,
    lanes: Vec<Lane>,
    /// An actor stops when its last address drops, so each live child's is held here.
    children: HashMap<AgentId, Child>,
    cancel: CancelToken,
}

/// An arbiter, and how many agents it has.
pub(super) struct Lane {
    pub arbiter: ArbiterHandle,
    pub crew: Arc<Crew>,
    pub load: usize,
}

struct Child {
    address: Addr<Subagent>,
    lane: usize,
}

pub(super) struct Spawn {
    pub item: Item,
    pub agent: Box<Agent>,
    pub first: agent::Msg,
}

pub(super) struct Finished {
    pub item: Item,
    pub ending: Ending,
}

pub(super) struct Cancel(pub OnCancel);

impl Message for Spawn {
    type Result = ();
}

impl Message for Finished {
    type Result = ();
}

impl Message for Cancel {
    type Result = ();
}

impl Supervisor {
    pub fn new(parent: Inbox<flow::Msg>, lanes: Vec<Lane>, cancel: CancelToken) -> Self {
        Self { parent, lanes, children: HashMap::new(), cancel }
    }
}

impl Actor for Supervisor {
    type Context = Context<Self>;
}

impl Handler<Spawn> for Supervisor {
    type Result = ();

    fn handle(&mut self, Spawn { item, agent, first }: Spawn, _: &mut Context<Self>) {
        if self.children.contains_key(&item.agent) {
            return;
        }
        let least_loaded = self.lanes.iter_mut().enumerate().min_by_key(|(_, lane)| lane.load);
        let (at, lane) = least_loaded.expect("a run has at least one arbiter");
        let (address, mailbox) = mailbox();
        self.children.insert(item.agent.clone(), Child { address, lane: at });
        lane.load += 1;

        let (crew, run) = (lane.crew.clone(), lane.crew.run.clone());
        let deadline = run.steps[item.step].job.step.timeout;
        let policy = DrivePolicy { stop_when_settled: true, cancel: self.cancel.clone(), deadline };
        lane.arbiter.spawn_fn(move || {
            let (id, effects) = (item.agent.clone(), AgentEffects::new(crew, item));
            mailbox.start(run, Start { agent: Some(id), state: *agent, first, effects, policy });
        });
    }
}

impl Handler<Finished> for Supervisor {
    type Result = ();

    fn handle(&mut self, Finished { item, ending }: Finished, _: &mut Context<Self>) {
        if let Some(child) = self.children.remove(&item.agent) {
            self.lanes[child.lane].load -= 1;
            self.parent.post(flow::Msg::ended(item, ending));
        }
    }
}

impl Handler<Cancel> for Supervisor {
    type Result = ();

    fn handle(&mut self, Cancel(how): Cancel, _: &mut Context<Self>) {
        self.cancel.request(how);
        self.children.values().for_each(|child| child.address.do_send(Wake));
    }
}
