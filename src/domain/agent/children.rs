//! An agent's children: the `agent` tool's calls become orders for the supervisor, and the
//! children's endings become results or prompts.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::round::{Round, Slot};
use super::{Agent, Beginning, CallRef, Cmd, Job, Metering, Msg, News, Order, State};
use crate::domain::conversation::ToolResult;
use crate::domain::delegation::{Brief, Request};
use crate::domain::ids::ChildName;
use crate::domain::text::Text;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Children {
    /// `a1` first.
    all: Vec<Child>,
    in_background: usize,
}

#[derive(Clone, Debug, PartialEq)]
struct Child {
    brief: Arc<Brief>,
    /// How many prompts it has been given.
    tasks: u32,
    work: Option<Work>,
}

#[derive(Clone, Debug, PartialEq)]
struct Work {
    order: Order,
    /// The call that waits for it to stop.
    stopper: Option<usize>,
}

impl Children {
    pub fn any_in_background(&self) -> bool {
        self.in_background > 0
    }

    pub fn is_busy(&self, name: ChildName) -> bool {
        self.all.get(name.place()).is_some_and(|child| child.work.is_some())
    }

    pub fn on_call(
        &mut self,
        call: &CallRef,
        round: &mut Round,
        job: &Job,
        rung: usize,
        cmds: &mut Vec<Cmd>,
    ) {
        match self.act_on(call, job, rung, cmds).transpose() {
            None => round.set(call.at, Slot::Delegated),
            Some(outcome) => round.record(call.at, ToolResult::of(call, outcome), cmds),
        }
    }

    /// Returns the call's result, unless that has to wait for a child.
    fn act_on(
        &mut self,
        call: &CallRef,
        job: &Job,
        rung: usize,
        cmds: &mut Vec<Cmd>,
    ) -> Result<Option<String>, String> {
        let request = Request::read(&call.arguments)?;
        let known = request.agent_id.as_deref().map(|id| self.find(id)).transpose()?;
        if request.stop == Some(true) {
            let name = known.ok_or("Say which child to stop, in `agent_id`.")?;
            let work = self.all[name.place()].work.as_mut().filter(|work| work.stopper.is_none());
            let Some(work) = work else { return Ok(Some(format!("{name} is not running."))) };
            work.stopper = Some(call.at);
            cmds.push(Cmd::StopChild(name));
            return Ok(None);
        }
        let prompt = request.prompt.as_deref().ok_or("Give the child its task, in `prompt`.")?;
        let name = match known {
            Some(name) if self.is_busy(name) => {
                return Err(format!("{name} is still working. Wait for its report, or stop it."));
            }
            Some(name) => name,
            None => {
                let brief = Arc::new(request.brief(job, rung)?);
                self.all.push(Child { brief, tasks: 0, work: None });
                ChildName(self.all.len() as u32)
            }
        };
        let (child, background) = (&mut self.all[name.place()], request.background == Some(true));
        child.tasks += 1;
        let order = Order {
            name,
            task: child.tasks,
            prompt: Text::new(prompt),
            brief: child.brief.clone(),
            call: (!background).then(|| call.clone()),
        };
        child.work = Some(Work { order: order.clone(), stopper: None });
        self.in_background += usize::from(background);
        cmds.push(Cmd::Spawn { order, may_have_begun: child.tasks > 1 });
        Ok(background.then(|| is_in_background(name)))
    }

    /// Answers the calls that wait for the child `only`, or for any.
    pub fn send_to_background(&mut self, only: Option<ChildName>, round: &mut Round) -> Vec<Cmd> {
        let mut cmds = Vec::new();
        for Work { order, stopper } in self.all.iter_mut().filter_map(|child| child.work.as_mut()) {
            let is_meant = stopper.is_none() && only.is_none_or(|name| name == order.name);
            let Some(call) = order.call.take_if(|_| is_meant) else { continue };
            self.in_background += 1;
            cmds.push(Cmd::StopAwaiting(order.name));
            round.record(
                call.at,
                ToolResult::of(&call, Ok(is_in_background(order.name))),
                &mut cmds,
            );
        }
        cmds
    }

    pub fn stop(&self, which: impl Fn(&Order) -> bool) -> Vec<Cmd> {
        let orders = self.all.iter().filter_map(|child| Some(&child.work.as_ref()?.order));
        orders.filter(|order| which(order)).map(|order| Cmd::StopChild(order.name)).collect()
    }

    fn find(&self, id: &str) -> Result<ChildName, String> {
        ChildName::parse(id).filter(|name| name.place() < self.all.len()).ok_or_else(|| {
            format!("You have no child `{id}`. To start a new one, leave `agent_id` out.")
        })
    }

    /// Gives a new sitting the orders that are not carried out yet.
    pub fn pick_up(&self, cmds: &mut Vec<Cmd>) {
        for Work { order, stopper } in self.all.iter().filter_map(|child| child.work.as_ref()) {
            cmds.push(Cmd::Spawn { order: order.clone(), may_have_begun: true });
            cmds.extend(stopper.map(|_| Cmd::StopChild(order.name)));
        }
    }

    /// The calls that waited for children are being closed without them. Says which had which.
    pub fn let_go_of_calls(&mut self) -> BTreeMap<usize, ChildName> {
        let awaited = |work: &mut Work| work.order.call.is_some() || work.stopper.is_some();
        let dropped = self.all.iter_mut().filter_map(|child| child.work.take_if(awaited));
        let mut of_calls = BTreeMap::new();
        for Work { order, .. } in dropped {
            self.in_background -= usize::from(order.call.is_none());
            of_calls.extend(order.call.map(|call| (call.at, order.name)));
        }
        of_calls
    }
}

fn is_in_background(name: ChildName) -> String {
    format!(
        "{name} is working in the background, and its report will come as a message. To wait for \
         it, reply without calling a tool.\n\nagent_id: {name}"
    )
}

impl Agent {
    /// The message that sets this child to work on `order`, however far it has got with it.
    pub fn take_up(&self, order: &Order, index: u64, metering: Metering, is_fork: bool) -> Msg {
        let (prompt, task) = (order.prompt.clone(), order.task);
        match self.task {
            0 => {
                let brief = Some(order.brief.clone());
                Msg::Started(Box::new(Beginning {
                    brief,
                    task,
                    ..Beginning::new(index, prompt, metering)
                }))
            }
            had if had < task => {
                Msg::Continued { index, prompt, metering, task, letters: Vec::new() }
            }
            _ => Msg::Resumed { index, metering, is_fork, letters: Vec::new() },
        }
    }

    /// Takes up its parent's next prompt. Its own children ended when it did.
    pub(super) fn go_on(&mut self, prompt: Text, metering: Metering, task: u32) -> Vec<Cmd> {
        self.close_open_calls();
        for Work { order, .. } in self.children.all.iter_mut().filter_map(|child| child.work.take())
        {
            self.queued.push(Text::new(&format!("Your child {} was stopped.", order.name)));
        }
        self.queued.push(prompt);
        (self.task, self.replies, self.rejections, self.summary_room) = (task, 0, 0, None);
        self.children.in_background = 0;
        self.begin_sitting(metering);
        self.call(None)
    }

    /// A fork rewinds conversations, and inherits no worktree.
    pub(super) fn warn_of_a_new_worktree(&mut self) {
        if self.job.is_in_worktree() {
            let warning =
                "Your worktree has been made anew, so any changes that you made to files are gone.";
            self.queued.push(Text::new(warning));
        }
    }

    pub(super) fn on_child_ended(&mut self, news: &News) -> Vec<Cmd> {
        let child = &mut self.children.all[news.name.place()];
        let Some(Work { order, stopper }) = child.work.take() else { return Vec::new() };
        let mut cmds = Vec::new();
        if let State::Tools(round) = &mut self.state {
            if let Some(call) = &order.call {
                round.set(call.at, Slot::Done(Arc::new(news.result_for(&call.id))));
            }
            if let Some(at) = stopper {
                let result = ToolResult {
                    is_error: false,
                    interrupted: false,
                    ..news.result_for(&round.call(at).id)
                };
                round.record(at, result, &mut cmds);
            }
        }
        if order.call.is_none() {
            self.children.in_background -= 1;
            self.queued.extend(stopper.is_none().then(|| news.text.clone()));
        }
        match self.state {
            State::Lingering => self.call(None),
            _ => self.advance_round(cmds),
        }
    }
}
