//! Runs a pure state machine. Knows nothing of models, storage, clocks or async runtimes.
//!
//! There are three layers, each built on the one before: [`Engine::reduce`] applies a message,
//! [`Engine::step`] shows it to the observer first, and [`Engine::drive`] adds cancellation and
//! deadlines.

mod drive;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use drive::{CancelToken, Drive, DriveExit, DrivePolicy, OnCancel};

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Timestamp(pub u64);

/// One reading of the clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tick {
    /// What the machine sees and the journal records.
    pub at: Timestamp,
    /// What deadlines count in: it never jumps, and stands still while the computer sleeps.
    pub uptime: Duration,
}

/// A state that changes only by messages, and asks for effects by returning commands.
pub trait Machine {
    type Msg;
    type Cmd;

    /// Must read no clock, file or environment: replay calls it again and expects the same.
    fn update(&mut self, now: Timestamp, msg: Self::Msg) -> Vec<Self::Cmd>;

    fn phase(&self) -> Phase;

    /// The message that tells this machine why its drive is ending.
    fn interruption(cause: Interruption) -> Self::Msg;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Busy,
    /// Held up by something that is not its own doing, so the deadline's clock stands still.
    Waiting,
    /// Nothing is in flight and nothing is queued.
    Settled,
    Exited,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    Cancelled,
    TimedOut,
}

/// Takes each command, in order.
pub trait EffectSink<Cmd> {
    fn accept(&mut self, cmd: Cmd);
}

/// The sink for replay.
pub struct DropEffects;

impl<Cmd> EffectSink<Cmd> for DropEffects {
    fn accept(&mut self, _: Cmd) {}
}

impl<Cmd> EffectSink<Cmd> for Vec<Cmd> {
    fn accept(&mut self, cmd: Cmd) {
        self.push(cmd);
    }
}

/// Sees each message with the state from before it. Must not block.
pub trait StepObserver<M: Machine> {
    fn observe(&mut self, now: Timestamp, msg: &M::Msg, state: &M);
}

impl<M: Machine> StepObserver<M> for () {
    fn observe(&mut self, _: Timestamp, _: &M::Msg, _: &M) {}
}

pub struct Engine<M, S, O> {
    state: M,
    pub sink: S,
    pub observer: O,
}

impl<M: Machine, S: EffectSink<M::Cmd>, O: StepObserver<M>> Engine<M, S, O> {
    pub fn new(state: M, sink: S, observer: O) -> Self {
        Self { state, sink, observer }
    }

    pub fn state(&self) -> &M {
        &self.state
    }

    pub fn into_state(self) -> M {
        self.state
    }

    /// Applies a message and passes its commands to the sink. Returns whether the machine exited.
    pub fn reduce(&mut self, now: Timestamp, msg: M::Msg) -> bool {
        for cmd in self.state.update(now, msg) {
            self.sink.accept(cmd);
        }
        self.state.phase() == Phase::Exited
    }

    /// Observes, then reduces, both at the same time `now`.
    pub fn step(&mut self, now: Timestamp, msg: M::Msg) -> bool {
        self.observer.observe(now, &msg, &self.state);
        self.reduce(now, msg)
    }
}
