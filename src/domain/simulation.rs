//! Drives the pure machines through seeded schedules of replies, faults, cancels and crashes.
//!
//! It stands in for the actors, the disk and the provider, and obeys the same rule as they do:
//! nothing is carried out before its cause is committed. The provider keeps its own books, so a
//! fault in ours cannot hide itself.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use fastrand::Rng;
use serde_json::json;

use super::agent::{self, Agent, Call, CallRecord, Job};
use super::conversation::{Message, Reply, Stop, ToolCall, ToolResult};
use super::entry::{Ending, Entry, Fact};
use super::fault::{Fault, FaultKind};
use super::flow::{self, Flow, Options};
use super::ids::{AgentId, Item};
use super::ledger::{Ledger, Reservation};
use super::money::{Rates, Usage, Usd};
use super::plan::Plan;
use super::replay::{Replay, fold_agent};
use super::report::Status;
use super::routing::{Surroundings, route};
use super::tally::Tally;
use super::text::{Json, Text};
use crate::engine::{Machine, Phase, Timestamp};

const SCHEDULES: u64 = 10_000;
const ITEMS: u64 = 4;

fn plan() -> Arc<Plan> {
    let model = |name| json!({"name": name, "api": "openai", "id": name, "params": {}});
    let second = json!({"secs": 1, "nanos": 0});
    let plan = json!({
        "version": "0", "command": "map", "dir": "/", "effects": {"write": "edits"},
        "steps": [{
            "name": "map", "items": ITEMS, "prompt": "", "tools": ["read", "write"], "attempts": 2, "max_turns": 9,
            "ladder": [model("cheap"), model("strong")], "schema": {"type": "integer"},
        }],
        "retry": {"max_attempts": 2, "initial_delay": second, "max_delay": second, "max_retry_after": second},
        "timeouts": {"idle": second, "grace": second},
        "tools": {"max_output_bytes": 0, "allow_secret_files": false},
    });
    serde_json::from_value(plan).unwrap()
}

fn price(input_tokens: usize, output_tokens: u32) -> (Usage, Usd) {
    let rate = Usd::from_dollars(1.0).unwrap();
    let usage = Usage {
        input_tokens: input_tokens as u64,
        output_tokens: output_tokens.into(),
        ..Usage::default()
    };
    (usage, Rates { input: rate, output: rate, ..Rates::default() }.cost(&usage))
}

fn bytes(call: &Call) -> usize {
    call.messages.iter().map(Message::bytes).sum()
}

/// The model. Item 0 calls four tools, item 1 gets the shape wrong once, item 2 needs the strong
/// model, and item 3 needs a higher output limit. An answer depends on all that came before it.
fn reply_to(index: u64, call: &Call) -> Reply {
    let say = |text: &str| Reply::saying(Text::new(text));
    let tool = |(id, name): (&str, &str)| {
        let (id, name) = (id.to_owned(), name.to_owned());
        ToolCall { id, name, arguments: Json::of(&json!({})), malformed: None, echo: None }
    };
    match (index, call.messages.len()) {
        (0, 1) => {
            let calls = [("a", "read"), ("b", "write"), ("c", "write"), ("d", "read")];
            Reply { calls: calls.map(tool).into(), ..say("") }
        }
        // A write that a crash cut short has another result, but it has one.
        (0, messages) => say(&messages.to_string()),
        (1, 1) => say("one"),
        (2, _) if &*call.model == "cheap" => say("two"),
        (3, _) if call.max_output_tokens == Some(4096) => Reply { stop: Stop::Length, ..say("3") },
        _ => say(&bytes(call).to_string()),
    }
}

struct AllUp;

impl Surroundings for AllUp {
    fn path_exists(&self, _: &str) -> bool {
        false
    }

    fn is_down(&self, _: usize) -> bool {
        false
    }
}

enum Cmd {
    Flow(flow::Cmd),
    Agent(u64, agent::Cmd),
}

/// What is under way outside the machines. Any of it may come next.
enum Effect {
    ToFlow(flow::Msg),
    ToAgent(u64, agent::Msg),
    Cancel(u64),
    Call(u64, Call, Stage, Usd),
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Unfunded,
    Held,
    Cleared,
}

/// What outlives a process.
struct World {
    rng: Rng,
    job: Arc<Job>,
    plan: Arc<Plan>,
    journal: Vec<Entry>,
    cap: Usd,
    billed: Usd,
    /// What each call asked, by item and turn.
    asked: BTreeMap<(u64, u32), String>,
    /// The calls of `write` that have begun.
    written: BTreeSet<String>,
    /// Of every hundred steps.
    trouble: u32,
    crash_at: Option<usize>,
}

/// What a crash loses.
struct Process {
    flow: Flow,
    agents: BTreeMap<u64, Agent>,
    pending: VecDeque<u64>,
    ledger: Ledger,
    committed: usize,
    held: VecDeque<(usize, Cmd)>,
    effects: Vec<Effect>,
    closing: bool,
}

fn item(index: u64) -> Item {
    Item { step: 0, scope: 0, index, agent: AgentId::new(0, "x", index) }
}

impl World {
    fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        self.journal.iter().for_each(|entry| tally.add(entry));
        tally
    }

    fn outputs(&self) -> BTreeMap<u64, Json> {
        let mut outputs = BTreeMap::new();
        for entry in &self.journal {
            if let Fact::Flow(flow::Msg::Finished { item, outcome, .. }) = &entry.fact
                && let Some(output) = outcome.output()
            {
                assert!(outputs.insert(item.index, output.clone()).is_none(), "finished twice");
            }
        }
        outputs
    }

    fn append(&mut self, agent: Option<AgentId>, fact: Fact) {
        let seq = self.journal.last().map_or(0, Entry::last_seq) + 1;
        self.journal.push(Entry { seq, at: Timestamp(seq), agent, fact });
    }

    fn unlucky(&mut self, times: u32) -> bool {
        self.rng.u32(..100) < self.trouble * times
    }

    /// One sitting. Returns how it ended, or `None` if it crashed.
    fn sit(&mut self) -> Option<Status> {
        let done = self.outputs();
        let mut process = Process {
            flow: Flow::new(self.plan.clone()),
            agents: BTreeMap::new(),
            pending: (0..ITEMS).filter(|index| !done.contains_key(index)).collect(),
            ledger: Ledger::new(self.cap, self.tally().committed(), Usd::ZERO),
            committed: self.journal.len(),
            held: VecDeque::new(),
            effects: Vec::new(),
            closing: false,
        };
        let (concurrency, already) = (self.rng.usize(1..=4), self.tally().unconfirmed);
        let options =
            Options { budget: Some(self.cap), concurrency, fresh: true, ..Options::default() };
        let (began, mut cancelled) = (self.journal.len(), false);
        self.tell_flow(&mut process, flow::Msg::Began(options));
        for _ in 0..10_000 {
            // The disk may be ahead of what the process has heard, and holds a prefix either way.
            if let Some(at) = self.crash_at.take_if(|at| *at <= self.journal.len()) {
                self.journal.truncate(at.max(process.committed));
                return None;
            }
            if process.flow.phase() == Phase::Exited {
                self.check_reservations(&process, began, already);
                let (verdict, tally) = (process.flow.verdict(), self.tally());
                let (status, fingerprint) = (verdict.status, tally.fingerprint());
                self.append(None, Fact::Ended(Arc::new(Ending { verdict, tally, fingerprint })));
                return Some(status);
            }
            if self.unlucky(1) && self.rng.u8(..8) == 0 {
                if self.rng.bool() {
                    self.crash_at
                        .get_or_insert(self.rng.usize(process.committed..=self.journal.len()));
                } else if !std::mem::replace(&mut cancelled, true) {
                    self.tell_flow(&mut process, flow::Msg::Cancelled);
                }
            } else if process.effects.is_empty() || self.rng.u8(..3) == 0 {
                self.commit(&mut process);
            } else {
                let effect = process.effects.swap_remove(self.rng.usize(..process.effects.len()));
                self.happen(&mut process, effect);
            }
        }
        panic!("the run hangs");
    }

    /// Whatever is still counted must be a call that may have been billed.
    fn check_reservations(&self, process: &Process, began: usize, already: Usd) {
        assert_eq!(process.ledger.open(), Usd::ZERO, "a reservation leaked");
        let doubtful = self.journal[began..].iter().filter_map(|entry| match &entry.fact {
            Fact::Agent(agent::Msg::CallFailed { call, fault, .. }) if fault.maybe_billed => {
                Some(call.held)
            }
            _ => None,
        });
        assert_eq!(self.tally().unconfirmed, doubtful.fold(already, |sum, held| sum + held));
        assert!(self.billed <= self.tally().committed(), "the books miss a bill");
    }

    fn tell_flow(&mut self, process: &mut Process, msg: flow::Msg) {
        self.append(msg.item().map(|item| item.agent.clone()), Fact::Flow(msg.clone()));
        let cmds = process.flow.update(Timestamp(0), msg).into_iter();
        process.held.extend(cmds.map(|cmd| (self.journal.len(), Cmd::Flow(cmd))));
    }

    fn tell_agent(&mut self, process: &mut Process, index: u64, msg: agent::Msg) {
        let Some(agent) = process.agents.get_mut(&index) else { return };
        self.append(Some(item(index).agent), Fact::Agent(msg.clone()));
        let cmds = agent.update(Timestamp(0), msg).into_iter();
        process.held.extend(cmds.map(|cmd| (self.journal.len(), Cmd::Agent(index, cmd))));
        if let Some(ending) = agent.ending().cloned() {
            process.agents.remove(&index);
            process.effects.push(Effect::ToFlow(flow::Msg::ended(item(index), ending)));
        }
    }

    fn commit(&mut self, process: &mut Process) {
        let most =
            self.journal.len().min(self.crash_at.unwrap_or(usize::MAX)).max(process.committed);
        process.committed = self.rng.usize(process.committed..=most);
        while let Some((_, cmd)) =
            process.held.pop_front_if(|(entry, _)| *entry <= process.committed)
        {
            match cmd {
                Cmd::Flow(cmd) => self.flow_effect(process, cmd),
                Cmd::Agent(index, cmd) => self.agent_effect(process, index, cmd),
            }
        }
    }

    fn flow_effect(&mut self, process: &mut Process, cmd: flow::Cmd) {
        match cmd {
            flow::Cmd::Open(flow::At { step, scope }) => {
                let done = self.tally().items().ok;
                process.effects.push(Effect::ToFlow(flow::Msg::Opened {
                    step,
                    scope,
                    total: ITEMS,
                    done,
                    failed: 0,
                    error: None,
                }));
            }
            flow::Cmd::Spawn { count, .. } => (0..count).for_each(|_| self.spawn(process)),
            flow::Cmd::Close { at: flow::At { step, scope }, ok, failed, error } => {
                process.effects.push(Effect::ToFlow(flow::Msg::Closed {
                    step,
                    scope,
                    ok,
                    failed,
                    error,
                }));
            }
            flow::Cmd::Keep { .. } | flow::Cmd::Leave { .. } => unreachable!("there are no groups"),
            flow::Cmd::Record(msg) => process.effects.push(Effect::ToFlow(msg)),
            flow::Cmd::StopCalling => process.closing = true,
            flow::Cmd::CancelAgents => {
                process.closing = true;
                process.effects.extend(process.agents.keys().map(|&index| Effect::Cancel(index)));
            }
            flow::Cmd::Search { .. }
            | flow::Cmd::SetSlots(_)
            | flow::Cmd::PassOnDecisions
            | flow::Cmd::LookForMail => {
                unreachable!("nothing is reused, widened or approved")
            }
        }
    }

    fn spawn(&mut self, process: &mut Process) {
        let index = process.pending.pop_front().expect("no more agents than rows");
        let id = Some(item(index).agent);
        let is_own = |entry: &&Entry| entry.agent == id && matches!(entry.fact, Fact::Agent(_));
        let past: Vec<_> = self.journal.iter().filter(is_own).cloned().collect();
        let metering = agent::Metering::Capped;
        let first = match past.is_empty() {
            true => agent::Msg::Started(
                agent::Beginning::new(index, Text::new("task"), metering).into(),
            ),
            false => agent::Msg::Resumed { index, metering, is_fork: false, letters: Vec::new() },
        };
        process.agents.insert(index, fold_agent(self.job.clone(), past).unwrap());
        self.tell_agent(process, index, first);
    }

    fn agent_effect(&mut self, process: &mut Process, index: u64, cmd: agent::Cmd) {
        let to_agent = |msg| Effect::ToAgent(index, msg);
        let own_call = process
            .effects
            .iter()
            .position(|effect| matches!(effect, Effect::Call(of, ..) if *of == index));
        match cmd {
            agent::Cmd::Route(question) => {
                let verdict = route(&self.job.step.ladder, None, &question, &AllUp);
                process.effects.push(to_agent(agent::Msg::Routed(verdict.unwrap())));
            }
            agent::Cmd::Call(call) => {
                process.effects.push(Effect::Call(index, call, Stage::Unfunded, Usd::ZERO))
            }
            agent::Cmd::Proceed => {
                if let Some(Effect::Call(_, _, stage, _)) =
                    own_call.map(|at| &mut process.effects[at])
                {
                    *stage = Stage::Cleared;
                }
            }
            agent::Cmd::Clear(call, _) => {
                let (turn, call_id) = (call.turn, call.id.clone());
                process.effects.push(to_agent(agent::Msg::Cleared { turn, call_id }));
            }
            agent::Cmd::RunTool { call, .. } => {
                let is_repeated = call.name == "write" && !self.written.insert(call.id.clone());
                assert!(!is_repeated, "a call that changes things is repeated");
                let result = Arc::new(ToolResult::of(&call, Ok(call.id.clone())));
                process
                    .effects
                    .push(to_agent(agent::Msg::ToolFinished { turn: call.turn, result }));
            }
            agent::Cmd::Rest { .. } => {}
            agent::Cmd::Record(msg) => process.effects.push(to_agent(msg)),
            agent::Cmd::CancelTurn => {
                if let Some(Effect::Call(_, call, stage, held)) =
                    own_call.map(|at| process.effects.swap_remove(at))
                {
                    let fault = Fault::new(FaultKind::Withdrawn, "");
                    self.fail(
                        process,
                        index,
                        &call,
                        held,
                        if stage == Stage::Cleared { fault.billed() } else { fault },
                    );
                }
            }
            other => {
                unreachable!("nobody is asked, and there are no children or commands: {other:?}")
            }
        }
    }

    fn happen(&mut self, process: &mut Process, effect: Effect) {
        let (index, call, stage, held) = match effect {
            Effect::ToFlow(msg) => return self.tell_flow(process, msg),
            Effect::ToAgent(index, msg) => return self.tell_agent(process, index, msg),
            Effect::Cancel(index) => return self.tell_agent(process, index, agent::Msg::Cancelled),
            Effect::Call(index, call, stage, held) => (index, call, stage, held),
        };
        let refusal = |kind| Fault::new(kind, "");
        match stage {
            Stage::Cleared => self.send(process, index, &call, held),
            _ if process.closing => {
                self.fail(process, index, &call, held, refusal(FaultKind::Withdrawn))
            }
            Stage::Held => process.effects.push(Effect::Call(index, call, stage, held)),
            Stage::Unfunded => match process
                .ledger
                .reserve(price(bytes(&call), call.max_output_tokens.unwrap()).1)
            {
                Reservation::Wait => process.effects.push(Effect::Call(index, call, stage, held)),
                Reservation::Refused { .. } => {
                    self.fail(process, index, &call, held, refusal(FaultKind::OverBudget))
                }
                Reservation::Held(held) => {
                    self.tell_agent(process, index, agent::Msg::Reserved { turn: call.turn, held });
                    process.effects.push(Effect::Call(index, call, Stage::Held, held));
                }
            },
        }
    }

    fn send(&mut self, process: &mut Process, index: u64, call: &Call, held: Usd) {
        let question = format!("{} {:?} {}", call.model, call.max_output_tokens, bytes(call));
        let id = Some(item(index).agent);
        for entry in self.journal[..process.committed].iter().filter(|entry| entry.agent == id) {
            if let Fact::Agent(agent::Msg::Replied { call, .. }) = &entry.fact {
                assert_ne!(
                    self.asked[&(index, call.turn.0)],
                    question,
                    "a committed call is repeated"
                );
            }
        }
        self.asked.insert((index, call.turn.0), question);
        if self.unlucky(2) {
            use FaultKind::*;
            let kind = self
                .rng
                .choice([Throttled, Passing, Passing, Unreachable, Fatal, Denied, Rejected])
                .unwrap();
            return self.fail(process, index, call, held, Fault::new(kind, ""));
        }
        let limit = call.max_output_tokens.unwrap();
        let (usage, cost) = price(bytes(call), self.rng.choice([1, limit / 2, limit]).unwrap());
        self.billed += cost;
        assert!(self.billed <= self.cap, "the provider has billed {} of {}", self.billed, self.cap);
        if self.unlucky(1) {
            return self.fail(
                process,
                index,
                call,
                held,
                Fault::new(FaultKind::Passing, "broke off").billed(),
            );
        }
        process.ledger.settle(held, Some(cost), Usd::ZERO);
        let reply =
            Arc::new(Reply { usage: Some(usage), cost: Some(cost), ..reply_to(index, call) });
        process
            .effects
            .push(Effect::ToAgent(index, agent::Msg::Replied { call: record(call, held), reply }));
    }

    fn fail(&mut self, process: &mut Process, index: u64, call: &Call, held: Usd, fault: Fault) {
        process.ledger.settle(held, (!fault.maybe_billed).then_some(Usd::ZERO), Usd::ZERO);
        let msg = agent::Msg::CallFailed {
            call: record(call, held),
            fault,
            others_succeeded: self.rng.bool(),
            failover: None,
        };
        process.effects.push(Effect::ToAgent(index, msg));
    }

    /// Resumes until the run is `ok`, with a little more money whenever it lacks some.
    fn finish(&mut self, endings: &mut BTreeSet<String>) {
        for _ in 0..500 {
            let status = self.sit();
            endings.insert(format!("{status:?}"));
            match status {
                Some(Status::Ok) => return,
                Some(Status::Paused) => {
                    self.cap += Usd::from_dollars(self.rng.f64() * 0.04).unwrap()
                }
                _ => {}
            }
        }
        panic!("the run never finishes");
    }
}

fn record(call: &Call, held: Usd) -> CallRecord {
    CallRecord {
        turn: call.turn,
        step: 0,
        model: "model".into(),
        held,
        overshoot: Usd::ZERO,
        summary: call.summary,
        purpose: call.aside,
    }
}

#[test]
fn no_schedule_passes_the_cap_repeats_a_call_or_changes_an_answer() {
    let plan = plan();
    let job = Job::all(&plan).unwrap().remove(0);
    let world = |seed, dollars, trouble, crash_at| {
        let (rng, cap) = (Rng::with_seed(seed), Usd::from_dollars(dollars).unwrap());
        let (job, plan, billed, asked) = (job.clone(), plan.clone(), Usd::ZERO, BTreeMap::new());
        let mut world = World {
            rng,
            job,
            plan: plan.clone(),
            journal: Vec::new(),
            cap,
            billed,
            asked,
            written: BTreeSet::new(),
            trouble,
            crash_at,
        };
        world.append(None, Fact::Planned(plan));
        world
    };
    let (mut undisturbed, mut endings) = (world(0, 1.0, 0, None), BTreeSet::new());
    assert_eq!(undisturbed.sit(), Some(Status::Ok));
    assert_eq!(undisturbed.outputs().len() as u64, ITEMS);

    for seed in 0..SCHEDULES {
        // Every entry of the journal is the last before a crash in hundreds of schedules.
        let crash_at = 1 + seed as usize % undisturbed.journal.len();
        let mut world = world(
            seed,
            [0.01, 0.03, 0.1][seed as usize / 7 % 3],
            [0, 3, 8][seed as usize / 100 % 3],
            Some(crash_at),
        );
        world.finish(&mut endings);
        assert_eq!(world.outputs(), undisturbed.outputs(), "seed {seed}");

        let mut replay = Replay::new(&plan).unwrap();
        world.journal.drain(..).try_for_each(|entry| replay.add(entry)).unwrap();
        assert_eq!(replay.first_mismatch, None, "seed {seed}");
    }
    let all = ["None", "Some(Cancelled)", "Some(Failed)", "Some(Ok)", "Some(Paused)"];
    assert_eq!(endings, all.map(String::from).into(), "the schedules should reach every ending");
}
