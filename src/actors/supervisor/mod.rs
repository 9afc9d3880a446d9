//! Owns a run's agents, items and children alike: gives each a slot and an arbiter, relays their
//! progress and their endings, passes on people's answers, and cancels down the tree.
//!
//! An agent's ending is passed up only once all its descendants have gone.

mod answers;
mod ending;
mod start;

use std::rc::Rc;
use std::sync::Arc;

use actix::{Actor, Addr, ArbiterHandle, Context, Handler, Message};

use super::Run;
use super::engine::{Deliver, Hold, Inbox, Wake};
use super::landing::Place;
use super::subagent::{Crew, Subagent};
use crate::domain::agent::{self, Agent, Asking, Ending, Job, Order};
use crate::domain::event::{EventKind, RunEvent};
use crate::domain::flow;
use crate::domain::ids::{AgentId, Item, Seq};
use crate::domain::tree::{Stage, Tree};
use crate::engine::{CancelToken, OnCancel};
use crate::error::Result;
use crate::journal::RunFile;
use crate::tools::Toolbox;
use crate::workspace::Checkout;

pub(super) struct Supervisor {
    run: Arc<Run>,
    file: Rc<RunFile>,
    flow: Inbox<flow::Msg>,
    lanes: Vec<Lane>,
    tree: Tree<Member>,
    cancel: CancelToken,
    /// How many of the sitting's decisions it has passed on.
    decisions: u64,
    /// What the pipeline takes to be the number of held items.
    reported_held: u64,
}

/// An arbiter, and how many agents it has.
pub(super) struct Lane {
    pub arbiter: ArbiterHandle,
    pub crew: Arc<Crew>,
    pub load: usize,
}

struct Member {
    /// For a child, its family's row with its own id.
    item: Item,
    /// For a child: its parent, and what that asked of it.
    order: Option<(AgentId, Order)>,
    job: Arc<Job>,
    toolbox: Toolbox,
    /// The worktree of an item's group.
    place: Option<Arc<Place>>,
    cancel: CancelToken,
    /// Its parent has stopped it, or has failed.
    is_aborted: bool,
    life: Life,
    /// Messages that it gets once it has a slot again.
    mail: Vec<agent::Msg>,
    /// How many it has been sent.
    told: u32,
    /// Its calls that wait for a person.
    asking: Vec<Asking>,
    /// Where the last letter that it has been sent stands in the journal.
    last_letter: Seq,
}

enum Life {
    Unstarted(Seed),
    /// Its worktree is being made ready, or put away.
    Between,
    /// An actor stops when its last address drops, so each one's is held here.
    Live {
        address: Addr<Subagent>,
        lane: usize,
    },
    Ended(Ending),
}

enum Seed {
    Item(Box<(Agent, agent::Msg)>),
    Child { may_have_begun: bool },
}

/// All that the supervisor hears.
pub(super) enum Call {
    SpawnItem { item: Item, start: Box<(Agent, agent::Msg)>, place: Option<Arc<Place>> },
    SetSlots(usize),
    PassOnDecisions,
    CancelAll(OnCancel),

    SpawnChild { parent: AgentId, order: Order, may_have_begun: bool },
    Stop(AgentId),
    StopAwaiting(AgentId),
    AwaitApproval(AgentId, Asking),
    Rest { agent: AgentId, heard: u32 },
    Progress(AgentId, EventKind),
    Ended(AgentId, Ending),

    WorktreeOpened { agent: AgentId, may_have_begun: bool, checkout: Result<Checkout> },
    WorktreeClosed { agent: AgentId, ending: Ending, fate: ending::Fate },
}

impl Message for Call {
    type Result = ();
}

impl Actor for Supervisor {
    type Context = Context<Self>;
}

impl Handler<Call> for Supervisor {
    type Result = ();

    fn handle(&mut self, call: Call, _: &mut Context<Self>) {
        match call {
            Call::SpawnItem { item, start, place } => self.add_item(item, start, place),
            Call::SetSlots(slots) => self.tree.slots = slots,
            Call::PassOnDecisions => self.pass_on_decisions(),
            Call::CancelAll(how) => {
                self.cancel.request(how);
                self.tree.iter().for_each(|(_, member)| member.nudge());
            }
            Call::SpawnChild { parent, order, may_have_begun } => {
                self.add_child(parent, order, may_have_begun);
            }
            Call::Stop(agent) => self.abort(&agent),
            Call::StopAwaiting(agent) => {
                let order = self.tree.get_mut(&agent).and_then(|member| member.order.as_mut());
                order.into_iter().for_each(|(_, order)| order.call = None);
            }
            Call::AwaitApproval(agent, call) => self.await_approval(&agent, call),
            Call::Rest { agent, heard } => self.rest(&agent, heard),
            Call::Progress(agent, kind) => {
                self.run.feed.show(RunEvent::unstored(&self.run.id, Some(agent.to_string()), kind));
            }
            Call::Ended(agent, ending) => self.end(&agent, ending),
            Call::WorktreeOpened { agent, may_have_begun, checkout } => {
                self.start_child(&agent, may_have_begun, Some(checkout));
            }
            Call::WorktreeClosed { agent, ending, fate } => self.pass_up(&agent, ending, fate),
        }
        while let Some(agent) = self.tree.grant() {
            self.put_to_work(&agent);
        }
        self.report_held();
    }
}

impl Supervisor {
    pub fn new(
        run: Arc<Run>,
        file: Rc<RunFile>,
        flow: Inbox<flow::Msg>,
        lanes: Vec<Lane>,
        cancel: CancelToken,
    ) -> Self {
        let tree = Tree::new(run.options.concurrency);
        Self { run, file, flow, lanes, tree, cancel, decisions: 0, reported_held: 0 }
    }

    /// Hearing a message can lead to a model call, so a resting agent first needs a slot.
    fn tell(&mut self, agent: &AgentId, msg: agent::Msg) {
        let is_working = self.tree.stage(agent) == Some(Stage::Working);
        let Some(member) = self.tree.get_mut(agent).filter(|member| member.is_live()) else {
            return;
        };
        member.mail.push(msg);
        if is_working { member.deliver_mail() } else { self.tree.wake(agent) }
    }

    fn rest(&mut self, agent: &AgentId, heard: u32) {
        let is_current = |member: &Member| member.is_live() && member.told == heard;
        if self.tree.stage(agent) == Some(Stage::Working)
            && self.tree.get(agent).is_some_and(is_current)
        {
            self.tree.set(agent, Stage::Resting);
        }
    }

    /// Stops the deadlines of families that wait for a person, and tells the pipeline of them.
    fn report_held(&mut self) {
        for (member, is_held) in self.tree.take_changes() {
            if let (Life::Live { address, .. }, Some(_)) = (&member.life, member.job.step.timeout) {
                address.do_send(Hold(is_held));
            }
        }
        let items = self.tree.held_items();
        if std::mem::replace(&mut self.reported_held, items) != items {
            self.flow.post(flow::Msg::Held { items, decisions: self.decisions });
        }
    }

    fn own_address(&self) -> Addr<Self> {
        self.lanes[0].crew.supervisor.clone()
    }
}

impl Member {
    fn is_live(&self) -> bool {
        matches!(self.life, Life::Live { .. })
    }

    /// Makes it look at its cancel token.
    fn nudge(&self) {
        if let Life::Live { address, .. } = &self.life {
            address.do_send(Wake);
        }
    }

    fn deliver_mail(&mut self) {
        let Life::Live { address, .. } = &self.life else { return };
        for msg in self.mail.drain(..) {
            self.told += 1;
            address.do_send(Deliver(msg));
        }
    }
}
