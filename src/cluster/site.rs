//! One item's effects on workers: which queue each goes to, its seat, and its worktree's copy.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Cluster;
use super::link::{Heard, Job};
use super::wire::{News, Note, Order, Place, Queue, Task, frame, unframe};
use crate::blocking::blocking;
use crate::domain::permissions::Permissions;
use crate::domain::text::Json;
use crate::domain::wiring::ANY_WORKER;
use crate::error::{Error, Result};
use crate::runners::Deltas;
use crate::runners::outside::Host;
use crate::tools::{Chore, Site, Undone};
use crate::workspace::Checkout;
use crate::workspace::mirror::{Original, State};

#[derive(Clone)]
pub struct Remote {
    step: Arc<Step>,
    seat: Arc<Mutex<Option<Arc<Seat>>>>,
    /// Its effects take turns, since each begins from what the last has left.
    mirror: Option<Arc<Mutex<Mirror>>>,
}

struct Step {
    cluster: Arc<Cluster>,
    /// With none, any worker will do that sees the run's directory.
    label: Option<String>,
    dir: PathBuf,
    permissions: Permissions,
    /// A worker has said that it does not.
    is_unseen: AtomicBool,
}

struct Seat {
    number: u64,
    worker: String,
    lost: CancellationToken,
    _job: AbortOnDropHandle<()>,
}

struct Mirror {
    checkout: Checkout,
    setup: Option<String>,
    original: Option<Arc<Original>>,
    /// Tells its copy from those of the item's other worktrees.
    copy: u64,
    /// The seat that has the copy, and a state that this is known to have been in.
    known: Option<(u64, State)>,
}

pub(super) enum Failure {
    Undone(Undone),
    NoWorker(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Undone(Undone::Failed(error.message().to_owned()))
    }
}

/// Who hears what a call has to say before it ends.
#[derive(Clone, Copy, Default)]
pub(super) struct Listeners<'a> {
    pub deltas: Deltas<'a>,
    pub host: Option<&'a dyn Host>,
}

impl Cluster {
    /// Where the effects of a step with this `runs_on` go.
    pub fn site(
        self: &Arc<Self>,
        label: Option<&str>,
        dir: PathBuf,
        permissions: Permissions,
    ) -> Remote {
        let (cluster, label, is_unseen) = (self.clone(), label.map(str::to_owned), false.into());
        let step = Arc::new(Step { cluster, label, dir, permissions, is_unseen });
        Remote { step, seat: Arc::default(), mirror: None }
    }
}

impl Remote {
    fn label(&self) -> String {
        self.step.label.as_deref().unwrap_or(ANY_WORKER).to_owned()
    }

    /// Has a worker do `task`, once at most.
    pub(super) async fn order(
        &self,
        task: Task,
        listeners: Listeners<'_>,
    ) -> Result<Json, Failure> {
        let (step, link) = (&*self.step, &self.step.cluster.link);
        let has_a_session = listeners.host.is_some();
        let uses_files = has_a_session || matches!(task, Task::Chore(_));
        let mut mirror = match self.mirror.as_ref().filter(|_| uses_files) {
            Some(mirror) => Some(mirror.lock().await),
            None if uses_files && step.is_unseen.load(Relaxed) => {
                return Err(Failure::Undone(Undone::DoItHere));
            }
            None => None,
        };
        let stays = uses_files && (has_a_session || mirror.is_some() || step.label.is_some());
        loop {
            let seat = if stays { Some(self.seat().await?) } else { None };
            let (place, pack) = match mirror.as_mut().zip(seat.as_ref()) {
                Some((mirror, seat)) => mirror.export(&step.dir, seat.number).await?,
                None if uses_files => (
                    Place::Shared { dir: step.dir.clone(), or_its_own: step.label.is_some() },
                    Vec::new(),
                ),
                None => (Place::Anywhere, Vec::new()),
            };
            let order = Order { task: task.clone(), place, permissions: step.permissions };
            let parcel = link.bus.wrap(frame(&order, &pack)).await;
            let mut job =
                link.new_job(parcel.map_err(|error| Failure::NoWorker(error.to_string()))?, false);
            let claimed = match &seat {
                Some(seat) => {
                    seat.lost.run_until_cancelled(job.offer(&Queue::Own(seat.worker.clone()))).await
                }
                None => Some(job.offer(&Queue::Effects(self.label())).await),
            };
            // A job whose seat has gone before it began can go elsewhere.
            if claimed.transpose().map_err(Failure::NoWorker)?.or_else(|| job.withdraw()).is_some()
            {
                let copy = match (mirror.as_deref_mut(), order.place) {
                    (Some(mirror), Place::Worktree { seat, state, .. }) => {
                        Some((mirror, seat, state))
                    }
                    _ => None,
                };
                return self.follow(job, copy, listeners).await;
            }
        }
    }

    async fn follow(
        &self,
        mut job: Job,
        mut copy: Option<(&mut Mirror, u64, State)>,
        Listeners { deltas, host }: Listeners<'_>,
    ) -> Result<Json, Failure> {
        let (link, mut questions) = (&self.step.cluster.link, FuturesUnordered::new());
        loop {
            let heard = tokio::select! {
                heard = job.heard.recv() => heard.ok_or(Failure::Undone(Undone::Lost))?,
                Some((count, permit)) = questions.next() => {
                    job.answer(count, permit);
                    continue;
                }
            };
            let (count, parcel) = match heard {
                Heard::Note(count, parcel) => (count, parcel),
                Heard::Delta(delta) => {
                    if let Some(show) = deltas {
                        show(delta.into());
                    }
                    continue;
                }
                Heard::Claimed(_) => continue,
            };
            let note = link.bus.unwrap(&parcel).await.ok().and_then(|bytes| unframe(&bytes));
            link.discard(parcel);
            let (Note { news, changes }, pack) = note.ok_or(Failure::Undone(Undone::Lost))?;
            if let Some(((mirror, _, state), after)) = copy.as_mut().zip(changes) {
                mirror.import(std::mem::replace(state, after.clone()), after, pack).await?;
            }
            match (news, host) {
                (News::Done(result), _) => {
                    job.is_done = true;
                    copy.map(|(mirror, seat, state)| mirror.known.replace((seat, state)));
                    return Ok(result);
                }
                (News::Refused(why), _) => return Err(Failure::Undone(Undone::Failed(why))),
                (News::CannotSeeTheDirectory, _) => {
                    self.step.is_unseen.store(true, Relaxed);
                    self.seat.lock().await.take();
                    return Err(Failure::Undone(Undone::DoItHere));
                }
                (News::SessionIs(session), Some(host)) => host.session_is(session),
                (News::ToolStarted(call), Some(host)) => host.tool_started(call),
                (News::ToolFinished(result), Some(host)) => host.tool_finished(result),
                (News::Asks { tool, effect, what }, Some(host)) => {
                    questions.push(async move { (count, host.permit(&tool, effect, what).await) });
                }
                (_, None) => {}
            }
        }
    }

    async fn seat(&self) -> Result<Arc<Seat>, Failure> {
        let mut seat = self.seat.lock().await;
        if let Some(seat) = seat.as_ref().filter(|seat| !seat.lost.is_cancelled()) {
            return Ok(seat.clone());
        }
        let mut job = self.step.cluster.link.new_job(Default::default(), true);
        let worker = job.offer(&Queue::Seats(self.label())).await.map_err(Failure::NoWorker)?;
        let (number, lost) = (job.number, CancellationToken::new());
        let alarm = lost.clone().drop_guard();
        // A task, because nothing else is sure to be looking when it is lost.
        let keep = tokio::spawn(async move {
            let (_alarm, mut job) = (alarm, job);
            while job.heard.recv().await.is_some() {}
        });
        Ok(seat
            .insert(Arc::new(Seat { number, worker, lost, _job: AbortOnDropHandle::new(keep) }))
            .clone())
    }
}

impl Mirror {
    async fn export(&mut self, project: &std::path::Path, seat: u64) -> Result<(Place, Vec<u8>)> {
        let known = self.known.clone().filter(|(at, _)| *at == seat).map(|(_, state)| state);
        let setup = self.setup.clone().filter(|_| known.is_none());
        let (open, project, top) =
            (self.original.clone(), project.to_owned(), self.checkout.top.clone());
        let ((state, pack), original) = blocking(move || {
            let original = open.map_or_else(|| Original::open(&project, &top).map(Arc::new), Ok)?;
            Ok((original.export(known.as_ref())?, original))
        })
        .await?;
        self.original = Some(original);
        let subfolder =
            self.checkout.dir.strip_prefix(&self.checkout.top).map_err(Error::system)?.into();
        Ok((Place::Worktree { seat, copy: self.copy, state, subfolder, setup }, pack))
    }

    async fn import(&self, before: State, after: State, pack: bytes::Bytes) -> Result<()> {
        let original = self.original.clone();
        let imported =
            blocking(move || original.iter().try_for_each(|it| it.import(&before, &after, &pack)));
        imported.await.map_err(|error| error.at("its changes could not be brought back"))
    }
}

impl Site for Remote {
    fn perform(&self, chore: Chore) -> BoxFuture<'_, Result<Json, Undone>> {
        Box::pin(async move {
            let link = &self.step.cluster.link;
            loop {
                match self.order(Task::Chore(chore.clone()), Listeners::default()).await {
                    Ok(result) => return Ok(result),
                    Err(Failure::Undone(undone)) => return Err(undone),
                    Err(Failure::NoWorker(_)) if link.has_work_in_flight() => {}
                    Err(Failure::NoWorker(why)) => drop(link.stuck.send_replace(Some(why))),
                }
            }
        })
    }

    fn for_item(&self) -> Arc<dyn Site> {
        Arc::new(Self { step: self.step.clone(), seat: Arc::default(), mirror: None })
    }

    fn in_worktree(&self, checkout: Checkout, setup: Option<String>) -> Arc<dyn Site> {
        let mirror =
            Mirror { checkout, setup, original: None, copy: fastrand::u64(..), known: None };
        Arc::new(Self { mirror: Some(Arc::new(mirror.into())), ..self.clone() })
    }

    fn stuck(&self) -> BoxFuture<'static, String> {
        let mut stuck = self.step.cluster.link.stuck.subscribe();
        Box::pin(async move {
            let why = stuck.wait_for(Option::is_some).await;
            why.ok().and_then(|why| why.clone()).unwrap_or_default()
        })
    }
}
