//! What an agent does with a person's letters: takes them into its conversation, begins another
//! turn, or breaks off the one that it is on.
//!
//! Whatever is broken off still posts its one result, so no call's cost is lost, no tool call is
//! left without an answer, and nothing stale reaches the journal.

use super::{Agent, Cmd, State};
use crate::domain::conversation::{Message, Reply};
use crate::domain::ids::Seq;
use crate::domain::mail::{Delivery, Steer};
use crate::domain::session::Directive;
use crate::domain::text::Text;

/// Stands in for the answer of a turn that had none, since servers want the roles to alternate.
const UNFINISHED: &str = "(This turn was broken off before it finished.)";

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Inbox {
    /// Messages that no model has been shown yet, oldest first.
    unread: Vec<Text>,
    last_letter: Seq,
    /// What is in flight is being broken off.
    pub is_interrupted: bool,
}

impl Inbox {
    pub fn file(&mut self, letter: &Delivery) {
        self.last_letter = letter.seq;
        self.unread.extend(letter.steer.text().map(Text::new));
    }

    pub fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }
}

impl Agent {
    /// Where the last letter that it has had stands in the journal, or 0.
    pub fn last_letter(&self) -> Seq {
        self.inbox.last_letter
    }

    /// Does what a letter asks besides being read.
    pub(super) fn obey(&mut self, Delivery { child, steer, .. }: &Delivery) -> Vec<Cmd> {
        match (steer, &mut self.state) {
            (Steer::Say(_) | Steer::SayNow(_), State::Lingering) => self.next_turn(),
            (Steer::SayNow(_) | Steer::Interrupt, _) => self.interrupt(),
            (Steer::Background, State::Tools(round)) => {
                let cmds = self.children.send_to_background(*child, round);
                self.advance_round(cmds)
            }
            (Steer::Stop, _) => self.children.stop(|order| child.is_none_or(|it| it == order.name)),
            (Steer::Say(_) | Steer::Background, _) => Vec::new(),
        }
    }

    fn interrupt(&mut self) -> Vec<Cmd> {
        self.inbox.is_interrupted = self.state != State::Lingering;
        match self.state {
            State::Reserving | State::Calling => vec![Cmd::Interrupt],
            State::Tools(_) => {
                let mut cmds = self.children.stop(|order| order.call.is_some());
                cmds.push(Cmd::Interrupt);
                self.advance_round(cmds)
            }
            State::Deferred => self.call(None),
            // The router and checks are left to finish.
            _ => Vec::new(),
        }
    }

    /// Ends a turn that has been interrupted, unless there is a message to go on with.
    pub(super) fn after_interruption(&mut self) -> Option<Vec<Cmd>> {
        std::mem::take(&mut self.inbox.is_interrupted).then_some(())?;
        self.dispatch.iter_mut().for_each(|dispatch| dispatch.visit.on_interruption());
        if self.inbox.has_unread() {
            return self.steers_the_router(&self.inbox.unread[0]).then(|| self.next_turn());
        }
        (self.aside, self.checking, self.summary_room) = (None, None, None);
        if self.children.any_in_background() {
            self.state = State::Lingering;
            return Some(Vec::new());
        }
        Some(self.fail("interrupted by the user".into()))
    }

    fn steers_the_router(&self, message: &Text) -> bool {
        self.obeys_directives() && Directive::split(&message.plain()).is_some()
    }

    /// The oldest messages as one, up to any directive, which needs a turn of its own.
    pub(super) fn take_unread(&mut self, begins_a_turn: bool) -> Option<Text> {
        let unread = &self.inbox.unread;
        let is_bare = |text: &Text| {
            Directive::split(&text.plain()).is_some_and(|(_, prompt)| prompt.is_empty())
        };
        let count = match unread.first()? {
            first if begins_a_turn && is_bare(first) => 1,
            _ => {
                let first = usize::from(begins_a_turn);
                first + unread[first..].iter().take_while(|it| !self.steers_the_router(it)).count()
            }
        };
        let taken: Vec<_> = self.inbox.unread.drain(..count).collect();
        taken.into_iter().reduce(|all, next| all.and_then(&next.plain()))
    }

    /// Leaves the turn, answered or not, for the messages that have come since it began.
    pub(super) fn next_turn(&mut self) -> Vec<Cmd> {
        (self.replies, self.rejections, self.excused, self.failed_calls) = (0, 0, 0, 0);
        (self.aside, self.checking, self.summary_room, self.escalation) = (None, None, None, None);
        self.inbox.is_interrupted = false;
        if self.history.last_answer().is_none() {
            self.history.push(Message::Assistant(Reply::saying(Text::new(UNFINISHED)).into()));
        }
        match self.is_talking().then(|| self.take_unread(true)).flatten() {
            Some(prompt) => self.open_next_turn(prompt),
            None => self.call(None),
        }
    }
}
