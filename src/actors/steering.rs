//! What can be done to a live run, from this process or over its socket.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::sync::broadcast::error::TryRecvError;

use super::Feed;
use super::engine::EngineHandle;
use crate::control::{Caller, News, Reply, Request};
use crate::domain::flow::Msg;
use crate::domain::mail::Letter;
use crate::domain::permissions::Decision;
use crate::engine::OnCancel;
use crate::journal::Journal;

/// A viewer's news is gathered for this long, so that a busy run writes to it seldom.
const NEWS_EVERY: Duration = Duration::from_millis(15);

#[derive(Clone)]
pub struct Steering {
    pub engine: EngineHandle<Msg>,
    pub journal: Journal,
    /// People take turns, so that of two answers to one request only one is told that it counted.
    pub turn: Arc<Mutex<()>>,
    pub grace: Duration,
}

impl Steering {
    /// Answers those of `ids` that still wait.
    pub async fn decide(&self, mut ids: Vec<String>, decision: Decision) -> Reply {
        let _turn = self.turn.lock().await;
        self.journal.approvals(|all| all.keep_pending(&mut ids));
        if !ids.is_empty() {
            self.commit(Msg::Decided { ids: ids.clone(), decision }).await;
        }
        let mut left = ids.clone();
        self.journal.approvals(|all| all.keep_pending(&mut left));
        if left.is_empty() { Reply::Done(ids) } else { Reply::Ending }
    }

    pub async fn post(&self, letter: Letter) -> Reply {
        let _turn = self.turn.lock().await;
        if !self.journal.mail(|mail| mail.has_room_for(&letter)) {
            return Reply::Full;
        }
        self.commit(Msg::Sent(letter.clone())).await;
        match self.journal.mail(|mail| mail.ends_with(&letter)) {
            true => Reply::Done(Vec::new()),
            false => Reply::Ending,
        }
    }

    pub fn cancel(&self, now: bool) {
        self.engine.cancel(if now {
            OnCancel::Abort
        } else {
            OnCancel::Unwind { grace: self.grace }
        });
    }

    /// Returns once `msg` is on disk, or the run has ended without it.
    async fn commit(&self, msg: Msg) {
        let _ = self.engine.send(msg).await;
        let (mut committed, appended) = (self.journal.committed(), self.journal.appended());
        let _ = committed.wait_for(|&seq| seq >= appended).await;
    }

    pub(super) async fn act_on(&self, request: Request, mut caller: Caller) -> io::Result<()> {
        let reply = match request {
            Request::Decide { ids, decision } => self.decide(ids, decision).await,
            Request::Send(letter) => self.post(letter).await,
            Request::Cancel { now } => {
                self.cancel(now);
                Reply::Done(Vec::new())
            }
            Request::Watch { only_stored } => return self.keep_informed(caller, only_stored).await,
        };
        caller.tell(&[reply]).await
    }

    /// The viewer reads stored events from the run file, so it is told only how far that has got.
    async fn keep_informed(&self, mut viewer: Caller, only_stored: bool) -> io::Result<()> {
        let Feed { mut committed, deltas } = self.engine.subscribe();
        let (mut deltas, mut news) = ((!only_stored).then(|| deltas.subscribe()), Vec::new());
        loop {
            // Read first, so that every delta from before this point goes out ahead of it.
            let upto = *committed.borrow_and_update();
            while let Some(deltas) = &mut deltas {
                match deltas.try_recv() {
                    Ok((after, event)) => news.extend(News::delta(after, &event)),
                    Err(TryRecvError::Lagged(_)) => {}
                    Err(TryRecvError::Empty | TryRecvError::Closed) => break,
                }
            }
            news.push(News::Committed(upto));
            viewer.tell(&std::mem::take(&mut news)).await?;
            tokio::time::sleep(NEWS_EVERY).await;
            tokio::select! {
                changed = committed.changed() => changed.map_err(io::Error::other)?,
                Some((after, event)) = async { deltas.as_mut()?.recv().await.ok() } => {
                    news.extend(News::delta(after, &event));
                }
                () = viewer.hangs_up() => return Ok(()),
            }
        }
    }
}
