//! What a worker tells the run while it works on an order.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc};

use super::held::Held;
use super::host::Outgoing;
use crate::blocking::blocking;
use crate::cluster::BEAT;
use crate::cluster::wire::{self, News, Note, Report, frame};
use crate::control::Delta;
use crate::domain::event::EventKind;
use crate::domain::outside::Permit;
use crate::error::Result;
use crate::workspace::mirror::{Copy, State};

/// A delta that finds the connection busy is dropped, as for any slow viewer.
pub(super) fn show(held: &Held, event: EventKind) {
    if let Some(delta) = Delta::of(event) {
        let message = frame(&Report::Delta { job: held.id.number, delta }, &[]);
        held.bus().client.publish(wire::reports_to(&held.id.sitting), message).now_or_never();
    }
}

/// Tells the run the news in order, each with the changes to files that came before it.
pub(super) async fn forward(
    held: &Held,
    mut outbox: mpsc::UnboundedReceiver<Outgoing>,
    copy: Option<Arc<Mutex<Option<Copy>>>>,
) -> Result<()> {
    let (job, mut count, mut questions) = (held.id.number, 0, FuturesUnordered::new());
    loop {
        let (news, answer) = tokio::select! {
            Some(()) = questions.next() => continue,
            next = outbox.recv() => match next {
                Some(next) => next,
                None => return Ok(()),
            },
        };
        let changes =
            match copy.clone().filter(|_| matches!(news, News::ToolFinished(_) | News::Done(_))) {
                Some(copy) => changes_of(copy.lock_owned().await).await?,
                None => None,
            };
        let (changes, pack) = changes.unzip();
        let parcel = held
            .bus()
            .wrap(&held.id.sitting, frame(&Note { news, changes }, &pack.unwrap_or_default()))
            .await?;
        count += 1;
        held.insist(&Report::Note { job, count }, &parcel.0).await;
        questions.extend(
            answer.map(|answer| async move { drop(answer.send(permit(held, count).await)) }),
        );
    }
}

async fn changes_of(mut copy: OwnedMutexGuard<Option<Copy>>) -> Result<Option<(State, Vec<u8>)>> {
    blocking(move || copy.as_mut().map_or(Ok(None), Copy::changes)).await
}

/// Most answers come at once, but a person may take hours.
async fn permit(held: &Held, count: u64) -> Permit {
    let mut pause = Duration::from_millis(2);
    loop {
        tokio::time::sleep(pause).await;
        if let Some(permit) =
            held.insist(&Report::Awaits { job: held.id.number, count }, &[]).await.permit
        {
            return permit;
        }
        pause = BEAT.min(pause * 2);
    }
}
