//! A run's events: history from its file, and then whatever happens, in this process or another.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::broadcast::{self, error::TryRecvError};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::Callsheet;
use crate::actors::{DELTA_BACKLOG, Feed};
use crate::control::{Line, News};
use crate::domain::event::RunEvent;
use crate::domain::ids::Seq;
use crate::error::Result;
use crate::journal::{Committed, RunFile, Store};

/// Entries that a subscriber reads at a time.
pub(super) const PAGE: usize = 256;
/// For a run that has no socket to listen on yet.
pub(super) const LOOK_EVERY: Duration = Duration::from_millis(50);

type Delta = (Seq, Arc<RunEvent>);

/// Where [`Callsheet::attach`] begins, and how much it shows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Watch {
    /// Leave out the events up to the one with this `seq`.
    pub after: u64,
    /// Leave out deltas and progress, which spares the run the work of making them.
    pub only_stored: bool,
}

/// A run's events, in order. However slowly they are read, no stored one is lost, and the run is
/// not held up.
pub struct Events {
    path: PathBuf,
    file: Option<RunFile>,
    /// How far the journal has been read.
    after: Seq,
    /// The last event that is not wanted. It may be in the middle of an entry.
    skipped: Seq,
    ready: VecDeque<RunEvent>,
    committed: Committed,
    deltas: broadcast::Receiver<Delta>,
    /// Waits until the stored events before it have gone out.
    delta: Option<Delta>,
    ended: bool,
    /// Feeds the two channels, if another process has the run.
    _listener: Option<AbortOnDropHandle<()>>,
}

impl Callsheet {
    /// Any run's events so far, and then those that follow, until no process owns it.
    pub async fn attach(&self, run: &str, Watch { after, only_stored }: Watch) -> Result<Events> {
        let run = self.store.find(run)?;
        let path = self.store.path(&run);
        let file = RunFile::open(&path)?;
        let (announce, committed) = watch::channel(file.last_entry()?.last_seq());
        let mut feed = Feed { committed, deltas: broadcast::Sender::new(DELTA_BACKLOG) };
        let events = Events::new(path, file.start_of(after)?.saturating_sub(1), feed.clone());
        let listener = listen(self.store.clone(), run, only_stored, announce, feed.deltas);
        let listener = Some(AbortOnDropHandle::new(tokio::spawn(listener)));
        // So that no delta from now on is missed. History is shown even if the owner is stuck.
        let _ = tokio::time::timeout(Duration::from_secs(2), feed.committed.changed()).await;
        Ok(Events { file: Some(file), skipped: after, _listener: listener, ..events })
    }
}

/// Passes on the owner's news. Whenever it is cut off, it catches up from the file and calls again.
async fn listen(
    store: Store,
    run: String,
    only_stored: bool,
    announce: watch::Sender<Seq>,
    deltas: broadcast::Sender<Delta>,
) {
    loop {
        let line = Line::open(&store.socket(&run));
        let was_live = line.is_ok();
        if let Ok(line) = line {
            let hear = |news| match news {
                News::Committed(seq) => drop(announce.send_replace(seq)),
                News::Delta { after, agent, delta } => {
                    let event = RunEvent::unstored(&run, agent, delta.into());
                    drop(deltas.send((after, Arc::new(event))));
                }
            };
            line.watch(only_stored, hear).await;
        }
        // In this order, so that all that an owner has written is seen once it has gone.
        let is_owned = store.is_owned(&run);
        let look = |file: RunFile| Ok((file.is_queued()?, file.last_entry()?.last_seq()));
        let Ok((is_queued, last)) = RunFile::open(&store.path(&run)).and_then(look) else { return };
        announce.send_replace(last);
        // A queued run may have been taken up meanwhile.
        if !is_owned && !is_queued && !store.is_owned(&run) {
            return;
        }
        tokio::time::sleep(if was_live { LOOK_EVERY / 10 } else { LOOK_EVERY }).await;
    }
}

impl Events {
    pub(super) fn new(path: PathBuf, after: Seq, Feed { committed, deltas }: Feed) -> Self {
        Self {
            path,
            file: None,
            after,
            skipped: after,
            ready: VecDeque::new(),
            committed,
            deltas: deltas.subscribe(),
            delta: None,
            ended: false,
            _listener: None,
        }
    }

    /// Whether [`Self::next`] has a stored event in hand, so that output need not be flushed yet.
    pub fn has_backlog(&self) -> bool {
        !self.ready.is_empty() || self.after < *self.committed.borrow()
    }

    /// The next event, or `None` once the run has ended and all are read. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<RunEvent>> {
        loop {
            if let Some(event) = self.ready.pop_front() {
                return Ok(Some(event));
            }
            // Read first, so that any delta from before this point is already in the channel.
            let committed = *self.committed.borrow_and_update();
            while self.delta.is_none() {
                match self.deltas.try_recv() {
                    Ok(delta) => self.delta = Some(delta),
                    Err(TryRecvError::Lagged(_)) => {}
                    Err(TryRecvError::Empty | TryRecvError::Closed) => break,
                }
            }
            let upto = self.delta.as_ref().map_or(committed, |(after, _)| *after);
            if self.after < upto {
                self.read_page(upto)?;
            } else if let Some((_, delta)) = self.delta.take() {
                return Ok(Some(Arc::unwrap_or_clone(delta)));
            } else if self.ended {
                return Ok(None);
            } else {
                tokio::select! {
                    changed = self.committed.changed() => self.ended = changed.is_err(),
                    Ok(delta) = self.deltas.recv() => self.delta = Some(delta),
                }
            }
        }
    }

    fn read_page(&mut self, upto: Seq) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(RunFile::open(&self.path)?),
        };
        let entries = file.entries(self.after, upto, PAGE)?;
        self.after = entries.last().map_or(upto, |last| last.last_seq());
        self.ready = file.events(&entries)?.into();
        self.ready.retain(|event| event.seq > Some(self.skipped));
        Ok(())
    }
}
