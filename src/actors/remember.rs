//! What a run leaves for later ones in the same named session.

use super::{Run, now};
use crate::domain::replay::fold_agent;
use crate::error::Result;
use crate::journal::{END, Memory, RunFile, Store};

impl Run {
    /// Adds the run's new turns to its named session, once it has an answer. A fork's are not added.
    pub(super) fn save_session(&self, file: &RunFile, store: &Store) -> Result<()> {
        let has_an_answer = self.journal.tally().items().ok > 0;
        let Some(session) =
            file.plan.session.as_ref().filter(|_| has_an_answer && self.forked_at.is_none())
        else {
            return Ok(());
        };
        let mut own = Vec::new();
        file.each_entry(0, END, |entry| {
            own.extend(
                Some(entry).filter(|it| it.agent.as_ref().is_some_and(|id| id.parent().is_none())),
            );
            Ok(())
        })?;
        let agent = fold_agent(self.steps[0].job.clone(), own)?;
        let Some((dispatch, opening)) =
            agent.dispatch().and_then(|it| Some((it, it.opening.as_ref()?)))
        else {
            return Ok(());
        };
        let key = match dispatch.saves {
            0 => file.id.clone(),
            saves => format!("{} {saves}", file.id),
        };
        let own = (dispatch.session.clone(), &opening.session);
        Memory::open(store)?.save(
            (&key, now()),
            (session, &file.plan.dispatch),
            own,
            &dispatch.learned,
        )
    }
}
