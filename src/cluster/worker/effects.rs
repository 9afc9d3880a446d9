//! Carries out one order, with the runners and the toolbox that a local run uses.

use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use dashmap::DashMap;
use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell, OwnedMutexGuard, RwLock, mpsc};

use super::Bounds;
use super::held::Held;
use super::host::{Outgoing, Relay};
use crate::blocking::blocking;
use crate::cluster::BEAT;
use crate::cluster::bus::Parcel;
use crate::cluster::wire::{
    self, Call, JobId, News, Note, Order, Place, Report, Task, frame, unframe,
};
use crate::control::Delta;
use crate::domain::event::EventKind;
use crate::domain::outside::Permit;
use crate::domain::permissions::Permissions;
use crate::domain::plan::Model;
use crate::domain::shape::Shape;
use crate::domain::text::Json;
use crate::error::{Error, Result};
use crate::notice::Notifier;
use crate::runners::{self, TurnRequest, TurnRunner, outside};
use crate::tools::{Chore, Toolbox};
use crate::workspace::mirror::{Copy, Folder};

/// Of runners and of schemas. Past this many, they are made anew.
const MOST_CACHED: usize = 64;

type Outbox = mpsc::UnboundedSender<Outgoing>;

pub(super) struct Workshop {
    bounds: Arc<Bounds>,
    notifier: Notifier,
    folder: Folder,
    seats: DashMap<JobId, Weak<Seat>>,
    runners: DashMap<String, Arc<OnceCell<Arc<dyn TurnRunner>>>>,
    shapes: DashMap<Value, Arc<Shape>>,
}

/// The copies of one item's worktrees.
pub(super) struct Seat {
    folder: Option<Folder>,
    copies: DashMap<u64, Arc<Mutex<Option<Copy>>>>,
    in_use: Arc<RwLock<()>>,
}

/// Where an order is carried out.
#[derive(Default)]
struct Bench {
    toolbox: Option<Toolbox>,
    copy: Option<Arc<Mutex<Option<Copy>>>>,
    _seat: Option<(Arc<Seat>, tokio::sync::OwnedRwLockReadGuard<()>)>,
}

impl Workshop {
    pub fn open(worker: &str, bounds: Bounds, notifier: Notifier) -> Result<Self> {
        let folder = Folder::claim(&bounds.home.data.join("worktrees").join("workers"), worker)?;
        let (seats, runners, shapes) = Default::default();
        Ok(Self { bounds: bounds.into(), notifier, folder, seats, runners, shapes })
    }

    /// The order that needs a seat may come before the answer to that seat's own claim.
    pub fn seat(&self, id: &JobId) -> Arc<Seat> {
        self.seats.retain(|_, seat| seat.strong_count() > 0);
        let mut known = self.seats.entry(id.clone()).or_default();
        known.upgrade().unwrap_or_else(|| {
            let folder = Some(self.folder.inner(&crate::cluster::new_name()));
            let seat = Arc::new(Seat { folder, copies: DashMap::new(), in_use: Arc::default() });
            *known = Arc::downgrade(&seat);
            seat
        })
    }

    /// If it cannot tell the run how the order ended, the run finds the job lost.
    pub async fn carry_out(&self, held: &Held, parcel: &Parcel) {
        let order = held.bus().unwrap(parcel).await.ok().and_then(|bytes| unframe::<Order>(&bytes));
        let Some((Order { task, place, permissions }, pack)) = order else { return };
        let (outbox, news) = mpsc::unbounded_channel();
        let bench = self.bench(&held.id, place, pack).await;
        let (copy, bench) = (bench.as_ref().ok().and_then(|it| it.as_ref()?.copy.clone()), &bench);
        let work = async move {
            let last = match bench {
                Ok(Some(bench)) => {
                    let doing =
                        AssertUnwindSafe(self.perform(held, task, bench, permissions, &outbox));
                    let done = doing
                        .catch_unwind()
                        .await
                        .unwrap_or(Err(Error::system("it crashed on the worker")));
                    done.map_or_else(|error| News::Refused(error.to_string()), News::Done)
                }
                Ok(None) => News::CannotSeeTheDirectory,
                Err(error) => News::Refused(error.to_string()),
            };
            let _ = outbox.send((last, None));
        };
        let both = async { tokio::try_join!(work.map(Ok), forward(held, news, copy)) };
        if let Err(error) = both.await {
            (self.notifier)(crate::notice::Notice::Note(&format!("a job was given up: {error}")));
        }
    }

    /// `None` if the order is about a directory that is not here.
    async fn bench(&self, id: &JobId, place: Place, pack: Bytes) -> Result<Option<Bench>> {
        let tools = &self.bounds.toolbox;
        let (seat, number, state, subfolder, setup) = match place {
            Place::Anywhere => return Ok(Some(Bench::default())),
            Place::Shared { dir, or_its_own } => {
                let toolbox = self.bounds.find(&dir).map(|dir| tools.in_dir(&dir)).transpose()?;
                let toolbox = toolbox.or_else(|| or_its_own.then(|| tools.clone()));
                return Ok(toolbox.map(|it| Bench { toolbox: Some(it), ..Bench::default() }));
            }
            Place::Worktree { seat, copy, state, subfolder, setup } => {
                (seat, copy, state, subfolder, setup)
            }
        };
        setup.iter().try_for_each(|_| self.bounds.allow_command("`setup`"))?;
        let seat = self.seat(&JobId { number: seat, ..id.clone() });
        let in_use = seat.in_use.clone().read_owned().await;
        let copy = seat.copies.entry(number).or_default().clone();
        let folder: PathBuf =
            seat.folder.iter().map(|it| it.path.join(number.to_string())).collect();
        let (mut own, keep) = (copy.clone().lock_owned().await, seat.clone());
        let checkout = blocking(move || {
            let _folder_stays = keep;
            let copy = own.take().map_or_else(|| Copy::create(&folder, &state), Ok)?;
            own.insert(copy).move_to(&state, &pack, &subfolder)
        })
        .await?;
        let toolbox = tools.in_worktree(&checkout, setup.clone())?;
        toolbox.set_up(setup.as_deref()).await?;
        Ok(Some(Bench { toolbox: Some(toolbox), copy: Some(copy), _seat: Some((seat, in_use)) }))
    }

    async fn perform(
        &self,
        held: &Held,
        task: Task,
        bench: &Bench,
        asked: Permissions,
        outbox: &Outbox,
    ) -> Result<Json> {
        let (bounds, in_worktree) = (&self.bounds, bench.copy.is_some());
        let toolbox =
            || bench.toolbox.as_ref().ok_or_else(|| Error::system("the order names no place"));
        Ok(match task {
            Task::Ping(model) => {
                Json::of(&self.runner(&model, bounds.plan.timeouts.idle).await?.ping().await)
            }
            Task::Call(call) => {
                let mut request = self.request(&call)?;
                if let Some((briefing, permissions, limit)) = call.outside.clone() {
                    let dir = toolbox()?.dir().unwrap_or(&bounds.plan.dir).to_owned();
                    let (permissions, bounds) =
                        (permissions.min(bounds.permissions), bounds.clone());
                    let host =
                        Arc::new(Relay { outbox: outbox.clone(), bounds, asked, in_worktree });
                    request.outside = Some(Box::new(outside::Turn {
                        briefing,
                        dir,
                        permissions,
                        limit,
                        host,
                        site: None,
                    }));
                }
                let show = |event| show(held, event);
                let runner = self.runner(&call.model, call.idle).await?;
                Json::of(&runner.execute(&request, call.is_watched.then_some(&show as _)).await)
            }
            Task::Chore(Chore::Tool { call, shown }) => {
                bounds.allow(&call.name, bounds.effect_of(&call.name)?, asked, in_worktree)?;
                Json::of(&toolbox()?.run(&call, shown).await)
            }
            Task::Chore(Chore::Preview(call)) => {
                bounds.allow(
                    &call.name,
                    bounds.effect_of(&call.name)?,
                    Permissions::Ask,
                    in_worktree,
                )?;
                Json::of(&toolbox()?.preview(&call).await)
            }
            Task::Chore(Chore::Check { command, answer }) => {
                bounds.allow_check()?;
                Json::of(&toolbox()?.check(command, &answer).await)
            }
            Task::Chore(Chore::Command { script, stdin }) => {
                bounds.allow_command("a `run` step")?;
                Json::of(&toolbox()?.command(script, stdin, &bounds.plan.dir).await)
            }
            Task::Chore(Chore::SetUp) => Json::of(&()),
        })
    }

    fn request(&self, call: &Call) -> Result<TurnRequest> {
        let compile = |schema: &Value| {
            (self.shapes.len() > MOST_CACHED).then(|| self.shapes.clear());
            let new = || Shape::new(schema.clone()).map(Arc::new);
            self.shapes.entry(schema.clone()).or_try_insert_with(new).map(|shape| shape.clone())
        };
        Ok(TurnRequest {
            turn: call.turn,
            system: call.system.clone(),
            messages: call.messages.clone(),
            tools: call.tools.clone(),
            needs_tools: call.needs_tools,
            shape: call.schema.as_ref().map(compile).transpose()?,
            max_output_tokens: call.max_output_tokens,
            is_exact: call.is_exact,
            outside: None,
        })
    }

    async fn runner(&self, model: &Model, idle: Duration) -> Result<Arc<dyn TurnRunner>> {
        (self.runners.len() > MOST_CACHED).then(|| self.runners.clear());
        let cell =
            self.runners.entry(Json::of(&(model, idle)).get().to_owned()).or_default().clone();
        let build = async || {
            let built = runners::build(&self.bounds.admit(model)?, idle, &self.notifier).await;
            built.map_err(|error| error.at("on the worker"))
        };
        cell.get_or_try_init(build).await.cloned()
    }
}

impl Seat {
    pub async fn is_idle(&self) {
        drop(self.in_use.write().await);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        // A build's folder can take seconds to remove.
        let folder = self.folder.take();
        tokio::task::spawn_blocking(move || drop(folder));
    }
}

/// A delta that finds the connection busy is dropped, as for any slow viewer.
fn show(held: &Held, event: EventKind) {
    if let Some(delta) = Delta::of(event) {
        let message = frame(&Report::Delta { job: held.id.number, delta }, &[]);
        held.bus().client.publish(wire::reports_to(&held.id.sitting), message).now_or_never();
    }
}

/// Tells the run the news in order, each with the changes to files that came before it.
async fn forward(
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
        let parcel =
            held.bus().wrap(frame(&Note { news, changes }, &pack.unwrap_or_default())).await?;
        count += 1;
        held.insist(&Report::Note { job, count }, &parcel.0).await;
        questions.extend(
            answer.map(|answer| async move { drop(answer.send(permit(held, count).await)) }),
        );
    }
}

async fn changes_of(
    mut copy: OwnedMutexGuard<Option<Copy>>,
) -> Result<Option<(crate::workspace::mirror::State, Vec<u8>)>> {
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
