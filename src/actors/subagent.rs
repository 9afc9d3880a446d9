//! An agent in flight: an engine whose commands go to the router, a runner and the tools, and whose
//! ending goes to the supervisor.

use std::sync::{Arc, OnceLock};

use actix::Addr;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::Run;
use super::engine::{Effects, EngineActor, Inbox};
use super::router::{Route, Router};
use super::runner::{Attempt, Execute, RunnerActor};
use super::supervisor::{Finished, Supervisor};
use crate::domain::agent::{Agent, Call, CallRecord, Cmd, Ending, Metering, Msg};
use crate::domain::conversation::Reply;
use crate::domain::entry::Fact;
use crate::domain::ids::{AgentId, Item, TurnId};
use crate::domain::money::Usd;
use crate::engine::DriveExit;
use crate::error::Result;
use crate::runners::TurnRequest;

pub(super) type Subagent = EngineActor<AgentEffects>;

/// The actors that the agents on one arbiter talk to.
pub(super) struct Crew {
    pub run: Arc<Run>,
    pub supervisor: Addr<Supervisor>,
    pub router: Addr<Router>,
    /// By step, then by rung.
    pub runners: Vec<Vec<Addr<RunnerActor>>>,
}

pub(super) struct AgentEffects {
    crew: Arc<Crew>,
    item: Item,
    span: tracing::Span,
    turn: Turn,
    first_sent: Arc<OnceLock<Instant>>,
}

/// What the current turn has in flight. Dropping it stops all of that.
#[derive(Default)]
struct Turn {
    call: Option<oneshot::Sender<()>>,
    proceed: Option<oneshot::Sender<()>>,
    tools: Vec<AbortHandle>,
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.tools.iter().for_each(AbortHandle::abort);
    }
}

impl Effects for AgentEffects {
    type Machine = Agent;

    fn fact(msg: &Msg) -> (Option<AgentId>, Fact) {
        (None, Fact::Agent(msg.clone()))
    }

    fn carry_out(&mut self, cmd: Cmd, inbox: &Inbox<Msg>) -> Result<()> {
        match cmd {
            Cmd::Route(question) => {
                self.crew.router.do_send(Route {
                    step: self.item.step,
                    question,
                    reply_to: inbox.clone(),
                });
            }
            Cmd::Call(call) => self.call(call, inbox),
            Cmd::Proceed => drop(self.turn.proceed.take().map(|proceed| proceed.send(()))),
            Cmd::RunTools { turn, reply, skip } => self.run_tools(turn, &reply, &skip, inbox),
            Cmd::Record(msg) => inbox.post(msg),
            // Tools get the grace period to finish.
            Cmd::CancelTurn => self.turn.call = None,
        }
        Ok(())
    }

    fn exited(&mut self, agent: &Agent, exit: Result<DriveExit>) {
        self.turn = Turn::default();
        let ending = agent.ending().cloned().unwrap_or_else(|| match exit {
            Ok(DriveExit::Cancelled) => Ending::Stopped(None),
            _ => Ending::Finished(
                agent.failure("the agent crashed; this is a bug in callsheet".into()),
            ),
        });
        self.crew.supervisor.do_send(Finished { item: self.item.clone(), ending });
    }
}

impl AgentEffects {
    pub fn new(crew: Arc<Crew>, item: Item) -> Self {
        let span = tracing::info_span!(parent: &crew.run.span, "agent", id = %item.agent);
        Self { crew, item, span, turn: Turn::default(), first_sent: Arc::default() }
    }

    fn call(&mut self, call: Call, inbox: &Inbox<Msg>) {
        let Call { turn, rung, system, messages, max_output_tokens, summary, backoff } = call;
        let (run, step) = (&self.crew.run, self.item.step);
        let (job, toolbox) = (&run.steps[step].job, &run.steps[step].toolbox);
        let (tools, shape) =
            if summary { Default::default() } else { (toolbox.specs.clone(), job.shape.clone()) };
        if backoff.is_none() {
            self.first_sent = Arc::default();
        }
        let (call, cancelled) = oneshot::channel();
        let (proceed, may_proceed) = (run.metering != Metering::Off).then(oneshot::channel).unzip();
        self.turn = Turn { call: Some(call), proceed, tools: Vec::new() };
        let model = job.step.ladder[rung].name.clone();
        let span = tracing::info_span!(parent: &self.span, "call", model = run.steps[step].backends[rung].runner.name(), turn = turn.0);
        let attempt = Attempt {
            agent: self.item.agent.clone(),
            record: CallRecord {
                turn,
                step,
                model,
                held: Usd::ZERO,
                overshoot: Usd::ZERO,
                summary,
            },
            request: TurnRequest { turn, system, messages, tools, shape, max_output_tokens },
            backoff,
            first_sent: self.first_sent.clone(),
            proceed: may_proceed,
            reply_to: inbox.clone(),
        };
        self.crew.runners[step][rung].do_send(Execute { attempt, cancelled, span });
    }

    fn run_tools(&mut self, turn: TurnId, reply: &Reply, skip: &[usize], inbox: &Inbox<Msg>) {
        let toolbox = &self.crew.run.steps[self.item.step].toolbox;
        for (_, call) in reply.calls.iter().enumerate().filter(|(slot, _)| !skip.contains(slot)) {
            let inbox = inbox.clone();
            let report =
                move |result| inbox.post(Msg::ToolFinished { turn, result: Arc::new(result) });
            if let Some(result) = toolbox.try_now(call) {
                report(result);
            } else {
                let running = toolbox.clone().run(call.clone());
                self.turn
                    .tools
                    .push(actix::spawn(async move { report(running.await) }).abort_handle());
            }
        }
    }
}
