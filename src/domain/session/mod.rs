//! A conversation that a primary and an escalation share, turn after turn: who said what, who has
//! the next turn, and what each must be told to catch up.
//!
//! This is the bookkeeping for both roles and every back end. It is stored between runs.

mod brick;
mod context;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use brick::render_work;
pub use context::{Context, Newcomer};
use serde::{Deserialize, Serialize};

use super::conversation::{Message, Reply};
use super::outside::BackendSession;
use super::routing::{Role, Situation};
use super::text::{Text, words};

/// Older turns are dropped, even where no summary has taken their place.
const MOST_TURNS: usize = 2000;

/// `[dispatch]` in the settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DispatchRules {
    pub repeat_turns: usize,
    pub repeat_score: f64,
    pub repeat_min_characters: usize,
    pub repeat_min_words: usize,
    pub fresh_after_replies: usize,
    pub reinstruct_after_replies: u32,
    pub reinstruct_after_bytes: usize,
    pub need_is_old_after: u64,
    pub brick_bytes: usize,
    pub brick_result_bytes: usize,
    pub brick_min_reply_bytes: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub state: State,
    /// The rung of the latest escalation.
    escalated_to: usize,
    pin: Option<Role>,
    sticky: bool,
    turns: Vec<Arc<Turn>>,
    /// How many prompts and replies there have been. Each one's number is its position.
    entries: u64,
    /// Stands for the turns before its position.
    summary: Option<Marked>,
    need: Option<Marked>,
    brief: Option<String>,
    primary_brick: String,
    escalation_brick: String,
    /// Where the last `/primary` was.
    primary_mark: u64,
    /// Where an escalation's history begins, since its last fresh start.
    fresh_mark: u64,
    /// By model.
    seats: BTreeMap<Arc<str>, Seat>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Routing,
    Local,
    Escalation,
    EscalationWaiting,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Marked {
    text: String,
    at: u64,
}

/// A prompt, and what one model made of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub at: u64,
    pub rung: usize,
    pub model: Arc<str>,
    pub prompt: Text,
    /// Its tool calls, their results, and what the user added meanwhile.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub work: Vec<Message>,
    pub reply: Option<Text>,
    /// Another model then got the same prompt.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub handed_on: bool,
}

/// What is kept for one model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub session: Option<BackendSession>,
    pub nonce: String,
    /// Since it was last told of the tags.
    replies: u32,
    reply_bytes: usize,
    /// A hash of the primary's brick, as it last got that.
    brick_sent: u64,
}

/// A prompt's leading `/escalate`, `/escalate fresh` or `/primary`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Directive {
    pub role: Role,
    pub fresh: bool,
}

impl Directive {
    /// The directive, and the prompt that is left.
    pub fn split(prompt: &str) -> Option<(Self, &str)> {
        let after = |word: &str, text| {
            let rest: &str = str::trim_start(text).strip_prefix(word)?;
            rest.chars().next().is_none_or(char::is_whitespace).then(|| rest.trim_start())
        };
        if let Some(rest) = after("/primary", prompt) {
            return Some((Self { role: Role::Primary, fresh: false }, rest));
        }
        let rest = after("/escalate", prompt)?;
        let fresh = after("fresh", rest);
        Some((Self { role: Role::Escalation, fresh: fresh.is_some() }, fresh.unwrap_or(rest)))
    }
}

impl Turn {
    fn role(&self) -> Role {
        Role::of(self.rung)
    }

    fn all_that_was_asked(&self) -> Text {
        self.work.iter().fold(self.prompt.clone(), |all, message| match message {
            Message::User(more) => all.and_then(&more.plain()),
            _ => all,
        })
    }
}

impl Session {
    /// A bare directive pins its role. One with a prompt is for that turn.
    pub fn obey(
        &mut self,
        Directive { role, fresh }: Directive,
        is_bare: bool,
        escalations: &[&str],
    ) {
        if role == Role::Primary {
            (self.state, self.sticky, self.brief) = (State::Routing, false, None);
            self.primary_mark = self.entries;
        }
        if fresh {
            self.seats.retain(|model, _| !escalations.contains(&&**model));
            (self.state, self.need, self.fresh_mark) = (State::Routing, None, self.entries);
        }
        if is_bare {
            self.pin = Some(role);
        }
    }

    pub fn situation(&self, prompt: Text, forced: Option<Role>, is_interactive: bool) -> Situation {
        Situation {
            prompt,
            forced: forced.or(self.pin),
            waiting: (self.state == State::EscalationWaiting).then_some(self.escalated_to),
            sticky: (self.sticky && is_interactive).then_some(self.escalated_to),
            classified: None,
        }
    }

    /// Whether the user keeps asking this, so that the primary is evidently not helping.
    pub fn is_repeated(&self, prompt: &str, rules: &DispatchRules) -> bool {
        let normal = |text: &str| words(&text.to_lowercase()).collect::<Vec<_>>().join(" ");
        let (own, prompt) = (normal(prompt), prompt.trim());
        let is_slight = prompt.chars().count() < rules.repeat_min_characters
            && prompt.split_whitespace().count() < rules.repeat_min_words;
        let recent =
            self.turns.iter().rev().filter(|turn| !turn.handed_on && turn.at >= self.primary_mark);
        let matches = recent
            .take(rules.repeat_turns)
            .zip(1..)
            .filter(|(turn, _)| normal(&turn.prompt.plain()) == own);
        !is_slight
            && !own.is_empty()
            && matches.map(|(_, distance)| 1.0 / f64::from(distance)).sum::<f64>()
                >= rules.repeat_score
    }

    pub fn set_need(&mut self, text: &str) {
        if self.need.as_ref().is_none_or(|need| need.text != text) {
            self.need = Some(Marked { text: text.to_owned(), at: self.entries });
        }
    }

    pub fn has_need(&self) -> bool {
        self.need.is_some()
    }

    pub fn seat(&mut self, model: &Arc<str>) -> &mut Seat {
        self.seats.entry(model.clone()).or_default()
    }

    pub fn seat_of(&self, model: &str) -> Option<&Seat> {
        self.seats.get(model)
    }

    pub fn forget_backend_sessions(&mut self) {
        self.seats.values_mut().for_each(|seat| seat.session = None);
    }

    pub fn turns(&self) -> usize {
        self.turns.iter().filter(|turn| !turn.handed_on).count()
    }

    /// `text` now stands for every turn so far, unless its author had not seen them all.
    pub fn summarise(&mut self, text: &str, author: Role) {
        if author == Role::Primary || self.fresh_mark == 0 {
            self.summary = Some(Marked { text: text.to_owned(), at: self.entries });
        }
    }

    /// Ends a model's turn. `pins` says whether later interactive turns stay with an escalation.
    pub fn record(&mut self, turn: Turn, pins: bool, rules: &DispatchRules) {
        let reply = turn.reply.as_ref().map(|reply| reply.plain().into_owned());
        self.state = State::Routing;
        if turn.role() == Role::Escalation && !turn.handed_on {
            (self.escalated_to, self.sticky) = (turn.rung, self.sticky || pins);
            match reply.as_ref().is_some_and(|reply| reply.trim_end().ends_with(['?', '？'])) {
                true => self.state = State::EscalationWaiting,
                false => self.brief = None,
            }
        }
        let seat = self.seat(&turn.model);
        seat.replies += u32::from(reply.is_some());
        seat.reply_bytes += reply.map_or(0, |reply| reply.len());
        self.append(turn);
        self.rebuild_brick(rules);
    }

    fn append(&mut self, turn: Turn) {
        let at = self.entries;
        self.entries += 1 + u64::from(turn.reply.is_some());
        self.turns.push(Arc::new(Turn { at, ..turn }));
    }

    /// The earlier turns, as messages for a model whose history we keep.
    pub fn history_for(&self, role: Role, model: &str) -> Vec<Message> {
        let from = if role == Role::Escalation { self.fresh_mark } else { 0 };
        let summary = self.summary.as_ref().filter(|summary| summary.at > from);
        let said = |text: &str| Message::Assistant(Reply::saying(Text::new(text)).into());
        let mut messages = Vec::new();
        if let Some(summary) = summary {
            messages.extend([
                Message::User(Text::new("Sum up our conversation so far.")),
                said(&summary.text),
            ]);
        }
        let from = summary.map_or(from, |summary| summary.at);
        for turn in self.turns.iter().filter(|turn| turn.at >= from && !turn.handed_on) {
            let Some(reply) = &turn.reply else { continue };
            if &*turn.model == model {
                messages.push(Message::User(turn.prompt.clone()));
                messages.extend(turn.work.iter().cloned());
                messages.push(Message::Assistant(Reply::saying(reply.clone()).into()));
            } else {
                messages.push(Message::User(turn.all_that_was_asked()));
                messages.push(said(&format!("[{}] {}", turn.model, reply.plain())));
            }
        }
        messages
    }

    /// What to store, for a run that began with `base` and made this of it. If `stored` has changed
    /// meanwhile, or has been forgotten, only this run's own doing is added to it.
    pub fn merged_into(self, mut stored: Self, base: &Self, rules: &DispatchRules) -> Self {
        if stored == *base {
            return self.trimmed(rules);
        }
        if self.pin != base.pin {
            stored.pin = self.pin;
        }
        if let Some(need) = self.need.as_ref().filter(|_| self.need != base.need) {
            stored.set_need(&need.text);
        }
        for turn in self.turns.into_iter().filter(|turn| turn.at >= base.entries) {
            stored.record(Arc::unwrap_or_clone(turn), false, rules);
        }
        stored.trimmed(rules)
    }

    pub fn trimmed(mut self, rules: &DispatchRules) -> Self {
        let summarised = self.summary.as_ref().map_or(0, |summary| summary.at);
        let spare =
            self.turns.len().saturating_sub(2 * rules.repeat_turns.max(rules.fresh_after_replies));
        let unneeded = self.turns[..spare].partition_point(|turn| turn.at < summarised);
        self.turns.drain(..unneeded.max(self.turns.len().saturating_sub(MOST_TURNS)));
        self
    }
}
