//! Following one turn to its end.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::carry::Totals;
use super::items::{self, text};
use super::questions::{self, Question};
use super::thread::Thread;
use super::{Peer, faults};
use crate::domain::conversation::{Reply, ToolResult};
use crate::domain::event::EventKind;
use crate::domain::fault::{Fault, FaultKind, Spent};
use crate::domain::money::Usage;
use crate::domain::shape::Shape;
use crate::domain::text::Text;
use crate::runners::outside::rpc::Incoming;
use crate::runners::outside::{Permit, Turn};
use crate::runners::{Deltas, TurnResult};

struct Follower<'a> {
    turn: &'a Turn,
    deltas: Deltas<'a>,
    thread: Thread,
    /// Codex's id for the turn.
    id: Value,
    /// Items, by id.
    running_tools: BTreeMap<String, Value>,
    /// How many bytes of the message in progress have been shown.
    shown: usize,
    last_message: String,
    usage: Option<Usage>,
    deferred: bool,
}

pub async fn take<'a>(
    peer: &mut Peer<'a>,
    thread: Thread,
    turn: &'a Turn,
    shape: Option<&Shape>,
    deltas: Deltas<'a>,
) -> TurnResult {
    // Codex calls every schema strict, so the API would refuse any other. The context asks for the
    // shape either way.
    let schema = shape.filter(|shape| shape.is_strict()).map(Shape::schema);
    let start = json!({"threadId": thread.id, "input": [], "outputSchema": schema});
    let mut follower = Follower {
        turn,
        deltas,
        thread,
        id: Value::Null,
        running_tools: BTreeMap::new(),
        shown: 0,
        last_message: String::new(),
        usage: None,
        deferred: false,
    };
    let outcome = follower.follow(peer, start).await;
    follower.conclude(outcome)
}

impl<'a> Follower<'a> {
    async fn follow(&mut self, peer: &mut Peer<'a>, start: Value) -> Result<(), Fault> {
        let start = peer.request("turn/start", start).await;
        loop {
            match peer.next(!self.running_tools.is_empty() && !self.deferred).await? {
                Incoming::Response { id, outcome: Err(refusal) } if id == start => {
                    return Err(Fault::new(FaultKind::Rejected, refusal.message));
                }
                Incoming::Notification { method, params }
                    if params["threadId"] == self.thread.id =>
                {
                    if method == "turn/completed" {
                        return match text(&params["turn"]["status"]) {
                            "completed" => Ok(()),
                            _ => Err(faults::of_turn(&params["turn"]["error"])),
                        };
                    }
                    self.hear(&method, &params);
                }
                Incoming::Request { id, method, params } => {
                    self.ask(peer, id, &method, &params).await
                }
                Incoming::Answered(question, permit) => self.answer(peer, question, permit).await,
                Incoming::Response { .. } | Incoming::Notification { .. } => {}
            }
        }
    }

    fn hear(&mut self, method: &str, params: &Value) {
        let item = &params["item"];
        match method {
            "turn/started" => self.id = params["turn"]["id"].clone(),
            "item/agentMessage/delta" => self.show(text(&params["delta"])),
            "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta" => {
                self.emit(EventKind::Reasoning { delta: text(&params["delta"]).into() });
            }
            "item/started" if let Some(call) = items::call(item) => {
                self.running_tools.insert(call.id.clone(), item.clone());
                self.turn.host.tool_started(call);
            }
            "item/completed" if let Some(call) = items::call(item) => {
                if self.running_tools.remove(&call.id).is_none() {
                    self.turn.host.tool_started(call.clone());
                }
                self.turn.host.tool_finished(items::result(&call, item));
            }
            "item/completed" if item["type"] == "agentMessage" => {
                let message = text(&item["text"]);
                self.show(message.get(self.shown..).unwrap_or_default());
                self.shown = 0;
                if !message.trim().is_empty() {
                    self.last_message = message.into();
                }
            }
            "thread/tokenUsage/updated"
                if let Ok(totals) = Totals::deserialize(&params["tokenUsage"]["total"]) =>
            {
                *self.usage.get_or_insert_default() += self.thread.carry.counted.advance(totals);
            }
            _ => {}
        }
    }

    fn show(&mut self, piece: &str) {
        if !piece.is_empty() {
            let follows_another = self.shown == 0 && !self.last_message.is_empty();
            let gap = if follows_another { "\n\n" } else { "" };
            self.emit(EventKind::Text { delta: format!("{gap}{piece}") });
            self.shown += piece.len();
        }
    }

    fn emit(&self, event: EventKind) {
        if let Some(listener) = self.deltas {
            listener(event);
        }
    }

    async fn ask(&self, peer: &mut Peer<'a>, id: Value, method: &str, params: &Value) {
        let item = self.running_tools.get(text(&params["itemId"]));
        match questions::read(id.clone(), method, params, item, &self.turn.dir) {
            Some((question, wish)) => {
                let permit = self.turn.host.permit(&wish.tool, wish.effect, wish.what);
                peer.await_permit(question, permit);
            }
            None => peer.decline(id).await,
        }
    }

    async fn answer(&mut self, peer: &mut Peer<'a>, question: Question, permit: Permit) {
        let allow = match permit {
            _ if self.deferred => return,
            Permit::Allow => true,
            // An answer has no room for a reason.
            Permit::Deny(why) => {
                let note = format!("Your last request was refused: {why}");
                peer.request("thread/inject_items", self.thread.injection(&[("user", &note)]))
                    .await;
                false
            }
            // The interruption withdraws the request. An answer would lead to another model call.
            Permit::Later => {
                self.deferred = true;
                let turn = json!({"threadId": self.thread.id, "turnId": self.id});
                peer.request("turn/interrupt", turn).await;
                return;
            }
        };
        let answer = question.answer(allow);
        peer.respond(question.id, answer).await;
    }

    fn conclude(self, outcome: Result<(), Fault>) -> TurnResult {
        let Self { turn: Turn { host, .. }, usage, .. } = self;
        for call in self.running_tools.values().filter_map(items::call) {
            host.tool_finished(ToolResult::interrupted(&call, "The turn ended first."));
        }
        // Not sooner: what a turn used before a crash is then counted with the next.
        host.session_is(self.thread.session());
        let fault = match outcome {
            _ if self.deferred => Fault::new(FaultKind::Deferred, "Codex waits for an approval"),
            Ok(()) => return Ok(Reply { usage, ..Reply::saying(Text::new(&self.last_message)) }),
            Err(fault) => fault,
        };
        Err(if usage.is_some() { fault.having_spent(Spent { usage, cost: None }) } else { fault })
    }
}
