//! Carries out model calls: money from the budget, a place at the gate, then the back end.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use actix::{Actor, Addr, Context, Handler, Message};
use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tracing::Instrument;

use super::engine::Inbox;
use super::progress::Gist;
use super::supervisor::{self, Supervisor};
use super::{Backend, Run};
use crate::domain::agent::{CallRecord, Msg};
use crate::domain::event::RunEvent;
use crate::domain::fault::{Fault, FaultKind};
use crate::domain::ids::AgentId;
use crate::domain::money::Usd;
use crate::limits::Hold;
use crate::runners::{TurnRequest, TurnResult};

/// One for each model on each arbiter.
#[derive(Clone)]
pub(super) struct RunnerActor {
    pub run: Arc<Run>,
    pub backend: Arc<Backend>,
}

pub(super) struct Execute {
    pub attempt: Attempt,
    /// Dropping the other end cancels the call.
    pub cancelled: oneshot::Receiver<()>,
    pub span: tracing::Span,
}

pub(super) struct Attempt {
    pub agent: AgentId,
    /// For a child: who relays its progress.
    pub relay: Option<Addr<Supervisor>>,
    pub record: CallRecord,
    pub request: TurnRequest,
    pub backoff: Option<Duration>,
    /// When this call was first sent. Its retries share it.
    pub first_sent: Arc<OnceLock<Instant>>,
    /// If calls are metered: fires once the reservation is on record.
    pub proceed: Option<oneshot::Receiver<()>>,
    pub reply_to: Inbox<Msg>,
}

impl Message for Execute {
    type Result = ();
}

impl Actor for RunnerActor {
    type Context = Context<Self>;
}

impl Handler<Execute> for RunnerActor {
    type Result = ();

    /// Each call is a task of its own: a wake would poll every future parked in this context.
    fn handle(&mut self, Execute { attempt, cancelled, span }: Execute, _: &mut Context<Self>) {
        actix::spawn(self.clone().answer(attempt, cancelled).instrument(span));
    }
}

impl RunnerActor {
    /// Posts exactly one result, whatever happens.
    async fn answer(self, mut attempt: Attempt, cancelled: oneshot::Receiver<()>) {
        let (asked, mut hold, mut sent) = (Instant::now(), None, false);
        let result = tokio::select! {
            biased;
            result = AssertUnwindSafe(self.call(&mut attempt, &mut hold, &mut sent)).catch_unwind() => {
                result.map_err(|_| Fault::new(FaultKind::Rejected, "the runner panicked"))
            }
            _ = cancelled => Err(withdrawn()),
        };
        let result = result.unwrap_or_else(|fault| Err(Fault { maybe_billed: sent, ..fault }));
        if let Some(mut hold) = hold {
            hold.cost = match &result {
                Ok(reply) => reply.cost,
                Err(fault) => (!fault.maybe_billed).then_some(Usd::ZERO),
            };
            hold.overshoot = attempt.record.overshoot;
        }
        let (call, gate) = (attempt.record, &self.backend.gate);
        attempt.reply_to.post(match result {
            Ok(reply) => Msg::Replied { call, reply: Arc::new(reply) },
            Err(fault) => {
                tracing::debug!(kind = ?fault.kind, "the call failed");
                let others_succeeded = match fault.kind {
                    FaultKind::Throttled => gate.answered_since(asked),
                    _ => attempt.first_sent.get().is_some_and(|&then| gate.served_newer_than(then)),
                };
                Msg::CallFailed { call, fault, others_succeeded }
            }
        });
    }

    async fn call<'a>(
        &'a self,
        attempt: &mut Attempt,
        hold: &mut Option<Hold<'a>>,
        sent: &mut bool,
    ) -> TurnResult {
        let (run, backend) = (&*self.run, &*self.backend);
        let admission = async {
            if let Some(wait) = attempt.backoff {
                tokio::time::sleep(wait).await;
            }
            // Money first, so that the gate has the last word on when the call goes out.
            let (mut worst_case, proceed) = (None, attempt.proceed.take());
            if proceed.is_some() {
                let worst = *worst_case.insert(backend.worst_case(&attempt.request));
                *hold = Some(run.budget.reserve(worst).await?);
            }
            let pass = backend.gate.enter().await;
            if let Some((proceed, &Hold { held, .. })) = proceed.zip(hold.as_ref()) {
                attempt.record.held = held;
                attempt.reply_to.post(Msg::Reserved { turn: attempt.record.turn, held });
                proceed.await.map_err(|_| withdrawn())?;
            }
            Ok((pass, worst_case))
        };
        let (pass, worst_case) =
            run.closing.run_until_cancelled(Box::pin(admission)).await.ok_or_else(withdrawn)??;
        let (at, _) = (SystemTime::now(), attempt.first_sent.set(Instant::now()));

        let (agent, gist) = (&attempt.agent, Gist::default());
        let show = |delta| match &attempt.relay {
            None => run.feed.show(RunEvent::unstored(&run.id, Some(agent.to_string()), delta)),
            Some(relay) => {
                if let Some(progress) = gist.note(&delta, Instant::now().into_std()) {
                    relay.do_send(supervisor::Call::Progress(agent.clone(), progress));
                }
            }
        };
        let deltas = (run.feed.is_watched() && !attempt.record.summary).then_some(&show as _);
        *sent = true;
        let mut result = backend.runner.execute(&attempt.request, deltas).await;
        match &mut result {
            Ok(reply) => {
                reply.cost =
                    reply.cost.or_else(|| backend.pricing.as_ref()?.cost_of(reply.usage, at));
                // With no output limit there was no true worst case to pass.
                let bound = worst_case.filter(|_| attempt.request.max_output_tokens.is_some());
                attempt.record.overshoot =
                    reply.cost.zip(bound).map_or(Usd::ZERO, |(cost, bound)| cost - bound);
                pass.succeeded();
            }
            Err(fault) if fault.kind == FaultKind::Throttled => pass.throttled(fault.retry_after),
            Err(_) => {}
        }
        result
    }
}

impl Backend {
    /// Under a budget every model has a price and every call a limit. Without one, this is a guess.
    fn worst_case(&self, request: &TurnRequest) -> Usd {
        let (input, output) =
            (request.most_input_tokens(), request.max_output_tokens.unwrap_or(4096));
        self.pricing
            .as_ref()
            .and_then(|price| price.worst_case(input, output.into(), SystemTime::now()))
            .unwrap_or_default()
    }
}

fn withdrawn() -> Fault {
    Fault::new(FaultKind::Withdrawn, "the run is stopping")
}
