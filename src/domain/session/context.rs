//! What a model is told as it takes a turn, which depends on how much it knows already.

use std::fmt::Write as _;

use super::{DispatchRules, Session, State};
use crate::domain::ids::Digest;
use crate::domain::plan::Model;
use crate::domain::routing::Role;
use crate::domain::tags;

const ORIENTATION: &str = "You are running inside callsheet, which may give other turns of this \
    conversation to another model; you share its history. Finish your work within this turn, since \
    nothing of yours runs after it.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    First,
    /// The other role has had turns since its last.
    Returning,
    /// It had the last turn.
    Continuation,
    /// It asked the user something, and this is the answer.
    Resume,
}

/// The model that is about to take a turn.
pub struct Newcomer<'a> {
    pub model: &'a Model,
    pub role: Role,
    /// Why the turn was handed to it.
    pub brief: Option<&'a str>,
    pub percepts: &'a [&'a str],
    /// Whether needs and percepts are kept after this run.
    pub has_memory: bool,
    pub can_escalate: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Context {
    /// Stays byte for byte the same as long as it can, for prompt caches.
    pub fixed: String,
    pub changing: String,
}

impl Session {
    pub fn mode(&self, role: Role, model: &str, rules: &DispatchRules) -> Mode {
        let has_id = self.seat_of(model).is_some_and(|seat| seat.session.is_some());
        if role == Role::Primary {
            return if has_id { Mode::Returning } else { Mode::First };
        }
        let replies = self
            .turns
            .iter()
            .rev()
            .filter(|turn| turn.reply.is_some() && turn.at >= self.fresh_mark);
        let last = replies.clone().find(|turn| &*turn.model == model).map(|turn| turn.at);
        let others_since = replies.take_while(|turn| Some(turn.at) != last).count();
        let need_has_changed =
            self.need.as_ref().zip(last).is_some_and(|(need, last)| need.at > last);
        match (has_id, last) {
            (true, _) if self.state == State::EscalationWaiting => Mode::Resume,
            (true, _) if others_since == 0 => Mode::Continuation,
            (false, None) => Mode::First,
            _ if others_since > 0
                && (need_has_changed || others_since >= rules.fresh_after_replies) =>
            {
                Mode::First
            }
            _ => Mode::Returning,
        }
    }

    /// Gives it the turn. Its seat must have a nonce.
    pub fn enter(&mut self, who: &Newcomer<'_>, rules: &DispatchRules) -> Context {
        let (model, role) = (&who.model.name, who.role);
        let mode = self.mode(role, model, rules);
        self.state = if role == Role::Primary { State::Local } else { State::Escalation };
        if (role, mode) == (Role::Escalation, Mode::First) {
            let last = self.turns.iter().rfind(|turn| turn.model == *model && turn.reply.is_some());
            self.fresh_mark = last.map_or(0, |turn| turn.at + 1).max(self.fresh_mark);
            self.seat(model).session = None;
            self.brief = who.brief.map(str::to_owned);
        }
        let seat = self.seat(model);
        let is_due = seat.replies >= rules.reinstruct_after_replies
            || seat.reply_bytes >= rules.reinstruct_after_bytes;
        let is_new_to_it = matches!(mode, Mode::First | Mode::Returning);
        let instructs = is_new_to_it
            || (mode == Mode::Resume && is_due)
            || who.model.api.forgets_instructions();
        if instructs {
            (seat.replies, seat.reply_bytes) = (0, 0);
        }
        let fixed = [
            ORIENTATION.to_owned(),
            if instructs { instructions(who, &seat.nonce) } else { String::new() },
        ];
        Context {
            fixed: fixed.join("\n\n").trim_end().to_owned(),
            changing: self.news_for(who, mode, rules),
        }
    }

    fn news_for(&mut self, who: &Newcomer<'_>, mode: Mode, rules: &DispatchRules) -> String {
        let (brick, is_outside) =
            (Digest::of([&*self.primary_brick]).to_u64(), who.model.program.is_some());
        let seat = self.seat(&who.model.name);
        let (has_id, brick_has_changed) =
            (seat.session.is_some(), std::mem::replace(&mut seat.brick_sent, brick) != brick);
        let (is_escalation, is_new_to_it) =
            (who.role == Role::Escalation, matches!(mode, Mode::First | Mode::Returning));
        let escalation_replied_last = self
            .turns
            .iter()
            .rfind(|turn| turn.reply.is_some())
            .is_some_and(|turn| turn.role() == Role::Escalation);

        let brief = who.brief.or(self.brief.as_deref().filter(|_| is_escalation && is_new_to_it));
        let need = self.need.as_ref().filter(|_| is_new_to_it);
        let need_is_old = need
            .is_some_and(|need| self.entries.saturating_sub(need.at) >= rules.need_is_old_after);
        // A model whose history we keep has the replies already, and lacks only the tool work.
        let has_tool_work = self
            .turns
            .last()
            .is_some_and(|turn| !turn.work.is_empty() && turn.model != who.model.name);
        let last_escalation =
            self.turns.iter().rfind(|turn| turn.role() == Role::Escalation && turn.reply.is_some());
        let was_anothers = last_escalation.is_some_and(|turn| turn.model != who.model.name);
        let (of_escalation, of_primary) = match (is_outside, who.role) {
            (false, Role::Primary) => (has_tool_work, false),
            (false, Role::Escalation) => {
                (mode == Mode::First && self.fresh_mark > 0, has_tool_work)
            }
            (true, Role::Primary) => (!has_id || escalation_replied_last, !has_id),
            (true, Role::Escalation) => (!has_id || was_anothers, !has_id || brick_has_changed),
        };
        let sections = [
            ("Why this turn was handed to you", brief),
            (
                if need_is_old {
                    "The user's goal, which may have been met already"
                } else {
                    "The user's goal"
                },
                need.map(|need| &*need.text),
            ),
            (
                "The latest turns of the escalation model",
                of_escalation.then_some(&*self.escalation_brick),
            ),
            ("The latest turns of the primary model", of_primary.then_some(&*self.primary_brick)),
        ];
        let section = |(title, text): (&str, Option<&str>)| {
            Some(format!("## {title}\n{}", text.filter(|text| !text.is_empty())?.trim_end()))
        };
        sections.into_iter().filter_map(section).collect::<Vec<_>>().join("\n\n")
    }
}

/// A model whose tools we run has tools for all this, and gets only the percepts.
fn instructions(who: &Newcomer<'_>, nonce: &str) -> String {
    let mut text = String::new();
    if who.model.program.is_some() && who.has_memory {
        let _ = writeln!(
            text,
            "When the user's goal changes, put it in your reply as {}. To have a fact remembered in \
             later turns, write {}; begin it with `@primary: ` or `@escalation: ` if only that model \
             needs it. The user does not see these tags.",
            tags::written("need", nonce, "one sentence"),
            tags::written("percept", nonce, "one fact"),
        );
    }
    if who.can_escalate && who.model.api.escalates_by_tag() {
        let _ = writeln!(text, "{}", Context::how_to_escalate(nonce));
    }
    if !who.percepts.is_empty() {
        let _ = write!(text, "\n## Remembered from earlier\n- {}", who.percepts.join("\n- "));
    }
    text.trim().to_owned()
}

impl Context {
    pub fn how_to_escalate(nonce: &str) -> String {
        let tag = tags::written("escalate", nonce, "the reason");
        format!("If the task is beyond you, hand it to a stronger model by replying {tag}.")
    }
}
