//! Named sessions and remembered facts, apart from any run.

use super::{Callsheet, blocking};
use crate::domain::memory::{Percept, Producer};
use crate::error::{Error, Result};
use crate::journal::{Memory, SessionInfo};

/// Where a fact holds.
#[derive(Clone, Debug)]
pub enum Scope {
    /// In this session, until it fades or is promoted.
    Session(String),
    /// In every session, until it fades.
    Global,
    /// In every session, for good.
    Core,
}

impl Callsheet {
    /// Every named session, newest first.
    pub async fn sessions(&self) -> Result<Vec<SessionInfo>> {
        self.with_memory(Memory::sessions).await
    }

    /// Lets the session's percepts fade or be promoted now, rather than when it has been idle. Its
    /// conversation can still be continued.
    pub async fn end_session(&self, name: &str) -> Result<()> {
        let (own, rules) = (name.to_owned(), self.settings.memory);
        found(name, self.with_memory(move |memory| memory.end_session(&own, &rules)).await?)
    }

    /// Deletes a session's conversation and its own percepts. Its runs stay.
    pub async fn forget_session(&self, name: &str) -> Result<()> {
        let own = name.to_owned();
        found(name, self.with_memory(move |memory| memory.forget_session(&own)).await?)
    }

    /// The facts that `session` sees, or else all of them.
    pub async fn percepts(&self, session: Option<&str>) -> Result<Vec<Percept>> {
        let session = session.map(str::to_owned);
        self.with_memory(move |memory| memory.percepts(session.as_deref())).await
    }

    /// Stores a fact, and returns its id. A leading `@name: ` limits it to that model or role.
    pub async fn remember(&self, fact: &str, producer: Producer, scope: Scope) -> Result<u64> {
        let rules = self.settings.memory;
        let percept = match scope {
            Scope::Session(name) => Percept::new(fact, producer, Some(&name), &rules),
            Scope::Global => Percept::new(fact, producer, None, &rules),
            Scope::Core => Percept::new(fact, producer, None, &rules).into_core(),
        };
        let stored = self.with_memory(move |memory| memory.remember(&percept, &rules)).await?;
        stored.map_err(|why| {
            Error::input(format!("it was not stored: {why}"))
                .next("`callsheet memory` lists what is")
        })
    }

    /// Deletes these facts.
    pub async fn forget(&self, ids: Vec<u64>) -> Result<()> {
        match self.with_memory(move |memory| memory.forget(&ids)).await? {
            None => Ok(()),
            Some(id) => Err(Error::input(format!("there is no fact {id}"))
                .next("`callsheet memory` lists them")),
        }
    }

    pub(super) async fn with_memory<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Memory) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.store.clone();
        blocking(move || work(&mut Memory::open(&store)?)).await
    }
}

fn found(name: &str, exists: bool) -> Result<()> {
    let missing = || {
        Error::input(format!("there is no session `{name}`"))
            .next("`callsheet sessions` lists them")
    };
    exists.then_some(()).ok_or_else(missing)
}
