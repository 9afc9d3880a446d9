//! Items whose calls kept failing while no other got through. Either they or the server are at
//! fault, and only what happens to other items can tell which.

use super::{Cmd, Flow, Msg, Stop};
use crate::domain::agent::{Ending, Lack, Outcome, Pause};
use crate::domain::ids::Item;

/// This many with no answer in between mean that the server is down. Fewer may be rows that the
/// server chokes on, and those must not hold up the rest.
const STALLS_OF_AN_OUTAGE: usize = 3;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Stalls {
    items: Vec<(Item, Outcome)>,
    /// How many of them have not stalled in an earlier sitting.
    new: usize,
    pub has_had_an_answer: bool,
}

impl Stalls {
    pub fn count(&self) -> u64 {
        self.items.len() as u64
    }
}

impl Flow {
    pub(super) fn on_stall(
        &mut self,
        item: Item,
        outcome: Outcome,
        again: bool,
        cmds: &mut Vec<Cmd>,
    ) {
        self.stalls.items.push((item, outcome));
        // Rows that stalled before are no sign of an outage, or a resume would never get past them.
        self.stalls.new += usize::from(!again);
        if self.stalls.new >= STALLS_OF_AN_OUTAGE {
            self.pause_for_outage(cmds);
        }
    }

    /// The server does answer, so the stalled items have only themselves to blame.
    pub(super) fn on_answer(&mut self, cmds: &mut Vec<Cmd>) {
        (self.stalls.has_had_an_answer, self.stalls.new) = (true, 0);
        for (item, outcome) in std::mem::take(&mut self.stalls.items) {
            self.occupy(item.step, 1);
            cmds.push(Cmd::Record(Msg::ended(item, Ending::Finished(outcome))));
        }
    }

    /// Once nothing else is going on, no more evidence will come.
    pub(super) fn judge_stalls(&mut self, cmds: &mut Vec<Cmd>) {
        if self.stalls.items.is_empty() || !self.is_still() {
        } else if self.stalls.has_had_an_answer && self.stalls.items.len() < STALLS_OF_AN_OUTAGE {
            self.on_answer(cmds);
        } else {
            self.pause_for_outage(cmds);
        }
    }

    fn pause_for_outage(&mut self, cmds: &mut Vec<Cmd>) {
        let error = self.stalls.items.first().and_then(|(_, outcome)| outcome.error());
        let pause = Pause { lacks: Lack::Model, message: error.unwrap_or_default().to_owned() };
        self.stalls.items.clear();
        self.stop(Stop::Paused(pause), cmds);
    }
}
