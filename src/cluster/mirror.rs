//! What a run knows of a worktree's copy on a worker.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::wire::Place;
use crate::blocking::blocking;
use crate::error::{Error, Result};
use crate::workspace::Checkout;
use crate::workspace::mirror::{Original, State};

pub(super) struct Mirror {
    checkout: Checkout,
    setup: Option<String>,
    original: Option<Arc<Original>>,
    /// Tells its copy from those of the item's other worktrees.
    copy: u64,
    /// The seat that has the copy, and a state that this is known to have been in.
    pub known: Option<(u64, State)>,
}

impl Mirror {
    pub fn new(checkout: Checkout, setup: Option<String>) -> Self {
        Self { checkout, setup, original: None, copy: fastrand::u64(..), known: None }
    }

    pub async fn export(&mut self, project: &Path, seat: u64) -> Result<(Place, Vec<u8>)> {
        let known = self.known.clone().filter(|(at, _)| *at == seat).map(|(_, state)| state);
        let setup = self.setup.clone().filter(|_| known.is_none());
        let (open, project, top) =
            (self.original.clone(), project.to_owned(), self.checkout.top.clone());
        let ((state, pack), original) = blocking(move || {
            let original = open.map_or_else(|| Original::open(&project, &top).map(Arc::new), Ok)?;
            Ok((original.export(known.as_ref())?, original))
        })
        .await?;
        let ignored = original.ignored.clone();
        self.original = Some(original);
        let subfolder =
            self.checkout.dir.strip_prefix(&self.checkout.top).map_err(Error::system)?.into();
        Ok((Place::Worktree { seat, copy: self.copy, state, subfolder, setup, ignored }, pack))
    }

    pub async fn import(&self, before: State, after: State, pack: Bytes) -> Result<()> {
        let original = self.original.clone();
        let imported =
            blocking(move || original.iter().try_for_each(|it| it.import(&before, &after, &pack)));
        imported.await.map_err(|error| error.at("its changes could not be brought back"))
    }
}
