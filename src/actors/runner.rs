//! Carries out model calls: money from the budget, a place at the gate, then the back end.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use actix::{Actor, Addr, Context, Handler, Message};
use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::engine::Inbox;
use super::host::AgentHost;
use super::progress::Gist;
use super::supervisor::{self, Supervisor};
use super::{Backend, Run};
use crate::domain::agent::{CallRecord, Failover, Metering, Msg, Purpose};
use crate::domain::event::{EventKind, RunEvent};
use crate::domain::fault::{Fault, FaultKind, Spent};
use crate::domain::ids::AgentId;
use crate::domain::money::Usd;
use crate::domain::tags::TagFilter;
use crate::domain::text::Text;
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
}

pub(super) struct Attempt {
    pub agent: AgentId,
    /// For a child: who relays its progress.
    pub relay: Option<Addr<Supervisor>>,
    pub record: CallRecord,
    pub request: TurnRequest,
    /// Set if tags are to be taken out of the reply.
    pub nonce: Option<String>,
    /// For an outside agent.
    pub host: Option<Arc<AgentHost>>,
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
    fn handle(&mut self, Execute { attempt, cancelled }: Execute, _: &mut Context<Self>) {
        actix::spawn(self.clone().answer(attempt, cancelled));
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
                Err(Fault { spent: Some(spent), .. }) => spent.cost,
                Err(fault) => (!fault.maybe_billed).then_some(Usd::ZERO),
            };
            // With no limit there was no true worst case to pass.
            let is_bounded = attempt.request.max_output_tokens.is_some()
                || attempt.request.outside.as_ref().is_some_and(|turn| turn.limit.is_some());
            hold.overshoot =
                hold.cost.filter(|_| is_bounded).map_or(Usd::ZERO, |cost| cost - hold.worst_case);
            attempt.record.overshoot = hold.overshoot;
        }
        let (call, gate) = (attempt.record, &self.backend.gate);
        attempt.reply_to.post(match result {
            Ok(reply) => Msg::Replied { call, reply: Arc::new(reply) },
            Err(fault) => {
                tracing::debug!(agent = %attempt.agent, kind = ?fault.kind, "the call failed");
                let others_succeeded = match fault.kind {
                    FaultKind::Throttled => gate.answered_since(asked),
                    _ => attempt.first_sent.get().is_some_and(|&then| gate.served_newer_than(then)),
                };
                let failover = self.failover(&fault);
                Msg::CallFailed { call, fault, others_succeeded, failover }
            }
        });
    }

    /// A person is not kept waiting for a server that is not there. Rows move only if told to.
    fn failover(&self, fault: &Fault) -> Option<Failover> {
        let is_batch = self.run.steps[0].job.is_batch();
        let is_plain = match is_batch {
            true => self.backend.is_down.load(Relaxed),
            false => fault.kind == FaultKind::Unreachable,
        };
        (!is_batch || self.run.options.failover).then_some(if is_plain {
            Failover::Now
        } else {
            Failover::AfterRetries
        })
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
            let proceed = attempt.proceed.take();
            if proceed.is_some() {
                *hold = Some(self.reserve(&mut attempt.request).await?);
            }
            let pass = backend.gate.enter().await;
            if let Some((proceed, &Hold { held, .. })) = proceed.zip(hold.as_ref()) {
                attempt.record.held = held;
                attempt.reply_to.post(Msg::Reserved { turn: attempt.record.turn, held });
                proceed.await.map_err(|_| withdrawn())?;
            }
            Ok(pass)
        };
        let mut pass =
            run.closing.run_until_cancelled(Box::pin(admission)).await.ok_or_else(withdrawn)??;
        let (at, _) = (SystemTime::now(), attempt.first_sent.set(Instant::now()));

        let (agent, gist) = (&attempt.agent, Gist::default());
        let tags = attempt.nonce.as_deref().map(|nonce| Mutex::new(TagFilter::new(nonce)));
        let show = |mut delta: EventKind| {
            if let (EventKind::Text { delta }, Some(Ok(mut tags))) =
                (&mut delta, tags.as_ref().map(Mutex::lock))
            {
                *delta = tags.push(delta);
                if delta.is_empty() {
                    return;
                }
            }
            match &attempt.relay {
                _ if !run.feed.is_watched() => {}
                None => run.feed.show(RunEvent::unstored(&run.id, Some(agent.to_string()), delta)),
                Some(relay) => {
                    if let Some(progress) = gist.note(&delta, Instant::now().into_std()) {
                        relay.do_send(supervisor::Call::Progress(agent.clone(), progress));
                    }
                }
            }
        };
        let is_aside = attempt.record.summary
            || attempt.record.purpose.is_some_and(|it| it != Purpose::Subagent);
        // A person may attach in the middle of the one reply that they wait for.
        let is_wanted =
            run.feed.is_watched() || (attempt.relay.is_none() && !run.steps[0].job.is_batch());
        let deltas = (is_wanted && !is_aside).then_some(&show as _);
        *sent = true;
        let job = &run.steps[attempt.record.step].job;
        let span = run.spans.chat(agent, job, &attempt.record, &attempt.request);
        let result = loop {
            match backend.runner.execute(&attempt.request, deltas).await {
                // It was still waiting for a worker when the gate shut, or the run began to stop.
                Err(fault) if fault.kind == FaultKind::Withdrawn && !fault.maybe_billed => {
                    pass.recalled()
                }
                result => break result,
            }
            *sent = false;
            let again = Box::pin(run.closing.run_until_cancelled(backend.gate.enter()));
            (pass, *sent) = (again.await.ok_or_else(withdrawn)?, true);
        };
        match &result {
            Ok(_) => pass.succeeded(),
            Err(fault) if fault.kind == FaultKind::Throttled => pass.throttled(fault.retry_after),
            Err(_) => {}
        }
        let result = self.finish(attempt, result, at);
        span.replied(&result);
        result
    }

    /// An outside agent is given a slice, and told to stop short of its end.
    async fn reserve(&self, request: &mut TurnRequest) -> Result<Hold<'_>, Fault> {
        let is_capped = self.run.metering == Metering::Capped;
        let Some(overshoot) = self.backend.runner.overshoot(request).filter(|_| is_capped) else {
            return self.run.budget.reserve(self.backend.worst_case(request), None).await;
        };
        // Not all at once, since a crash leaves the whole slice counted.
        let shares = self.run.agents.max(2) as u64;
        let hold = self.run.budget.reserve(overshoot, Some(shares)).await?;
        request.outside.iter_mut().for_each(|turn| turn.limit = Some(hold.worst_case - overshoot));
        Ok(hold)
    }

    /// Prices what a call sent `at` this time has used, and takes the tags out of its reply.
    fn finish(&self, attempt: &Attempt, result: TurnResult, at: SystemTime) -> TurnResult {
        let price = |usage| self.backend.pricing.as_ref()?.cost_of(usage, at);
        let is_deferred = attempt.host.as_ref().is_some_and(|host| host.is_deferred.load(Relaxed));
        let mut fault = match result {
            Ok(mut reply) if !is_deferred => {
                reply.cost = reply.cost.or_else(|| price(reply.usage));
                if let Some(nonce) =
                    attempt.nonce.as_ref().filter(|_| reply.text.quoted().contains("<callsheet:"))
                {
                    let (text, tags) = TagFilter::strip(nonce, &reply.text.plain());
                    (reply.text, reply.tags) = (Text::new(text.trim()), tags);
                }
                return Ok(reply);
            }
            Ok(reply) => Fault::new(FaultKind::Deferred, "")
                .having_spent(Spent { usage: reply.usage, cost: reply.cost }),
            Err(fault) if is_deferred => Fault { kind: FaultKind::Deferred, ..fault },
            Err(fault) => fault,
        };
        fault
            .spent
            .iter_mut()
            .for_each(|spent| spent.cost = spent.cost.or_else(|| price(spent.usage)));
        Err(fault)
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
