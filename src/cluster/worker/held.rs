//! One job that a worker has, and what it tells the run about it.

use std::sync::Arc;

use async_nats::{Request, RequestErrorKind};
use tokio_util::sync::CancellationToken;

use super::Worker;
use crate::cluster::BEAT;
use crate::cluster::bus::{Bus, TRY_AGAIN};
use crate::cluster::wire::{self, Answer, JobId, Queue, Report, frame, unframe};

/// The hold is renewed until this is dropped.
pub(super) struct Held {
    worker: Arc<Worker>,
    pub id: JobId,
    pub stop: CancellationToken,
}

pub(super) enum NoAnswer {
    NobodyListens,
    Late,
}

impl Held {
    /// `None` if the worker has it already.
    pub fn new(worker: &Arc<Worker>, id: JobId) -> Option<Self> {
        // It becomes part of a subject.
        id.sitting.bytes().all(|byte| byte.is_ascii_alphanumeric()).then_some(())?;
        let dashmap::Entry::Vacant(free) = worker.jobs.entry(id.clone()) else { return None };
        let stop = free.insert(worker.aborted.child_token()).clone();
        Some(Self { worker: worker.clone(), id, stop })
    }

    pub fn bus(&self) -> &Bus {
        &self.worker.bus
    }

    /// Whether it may begin. `None` if the run is not there to ask, and the queue can keep the job.
    pub async fn claim(&self, queue: &Queue) -> Option<bool> {
        let (job, worker) = (self.id.number, self.worker.name.clone());
        let claim = Report::Claim { job, worker, delivery: fastrand::u64(..) };
        let answer = match report(self.bus(), &self.id.sitting, &claim, &[]).await {
            Ok(answer) => answer,
            Err(NoAnswer::NobodyListens) if !matches!(queue, Queue::Own(_)) => return None,
            // It may have been granted, so only this very claim can be again.
            Err(_) => self.insist(&claim, &[]).await,
        };
        Some(answer.unwanted.is_empty())
    }

    /// Repeats the report until it is answered. If the run has gone, the hold's lapse ends this.
    pub async fn insist(&self, what: &Report, rest: &[u8]) -> Answer {
        loop {
            match report(self.bus(), &self.id.sitting, what, rest).await {
                Ok(answer) => return answer,
                Err(_) => tokio::time::sleep(TRY_AGAIN).await,
            }
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.worker.jobs.remove(&self.id);
    }
}

pub(super) async fn report(
    bus: &Bus,
    sitting: &str,
    what: &Report,
    rest: &[u8],
) -> Result<Answer, NoAnswer> {
    // Otherwise repeats would pile up, to be sent when the server is back.
    if !bus.is_connected() {
        return Err(NoAnswer::Late);
    }
    let patience = BEAT * (1 + rest.len() as u32 / 100_000);
    let request = Request::new().payload(frame(what, rest)).timeout(Some(patience));
    match bus.client.send_request(wire::reports_to(sitting), request).await {
        Ok(message) => unframe(&message.payload).map(|(answer, _)| answer).ok_or(NoAnswer::Late),
        Err(error) if error.kind() == RequestErrorKind::NoResponders => {
            Err(NoAnswer::NobodyListens)
        }
        Err(_) => Err(NoAnswer::Late),
    }
}
