//! Making the next model call, and what its reply leads to.

use std::sync::Arc;
use std::time::Duration;

use super::round::Round;
use super::{Agent, Call, Cmd, Ending, Metering, Purpose, State};
use crate::domain::checks::judge_says;
use crate::domain::conversation::{Message, Reply, Stop};
use crate::domain::plan::{Api, Model};
use crate::domain::routing::{Question, Role, classifier_says};
use crate::domain::text::{Text, abridge};

/// Output limits for calls that need one where the user set none. A budget starts low, so that
/// reservations do not starve it; a reply that is cut off is asked for again with the next.
const OUTPUT_LIMITS: [u32; 3] = [4096, 16_384, 64_000];

/// A call that is no part of the conversation: the classifier's or a judge's.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Aside {
    pub purpose: Purpose,
    pub model: Arc<str>,
    pub prompt: Text,
    pub is_exact: bool,
    /// What the router is to be asked again, with the classifier's answer.
    pub question: Option<Question>,
}

impl Agent {
    /// The model that the next call goes to.
    fn callee(&self) -> &Model {
        let aside = self.aside.as_ref().and_then(|aside| self.job.whole_step().model(&aside.model));
        aside.unwrap_or(self.model())
    }

    pub(super) fn window(&self) -> Option<u64> {
        self.reported_window.or(self.model().context_window)
    }

    /// Starts the next call, for a summary first if the history has grown too long.
    pub(super) fn call(&mut self, backoff: Option<Duration>) -> Vec<Cmd> {
        if let Some(cmds) = self.after_interruption() {
            return cmds;
        }
        if let Some(checking) = self.checking.take_if(|_| self.aside.is_none()) {
            return self.check(*checking);
        }
        let max_turns = self.job.step.max_turns;
        if self.replies >= max_turns && self.aside.is_none() {
            return self.fail(format!("no answer within {max_turns} model calls (--max-turns)"));
        }
        if self.cancelled {
            return self.end(Ending::Stopped(None));
        }
        if let Some(cmds) = self.defer() {
            return cmds;
        }
        if self.aside.is_none() && self.summary_room.is_none() {
            self.get_history_ready();
        }
        let alone = |prompt: Text| (None, Arc::new(vec![Message::User(prompt)]));
        let (system, messages) = match (&self.aside, self.summary_room, &self.dispatch) {
            (Some(aside), ..) => alone(aside.prompt.clone()),
            (_, Some(room), _) => alone(self.history.summary_request(room)),
            (.., Some(dispatch)) => (dispatch.system.clone(), self.history.messages().clone()),
            _ => (self.system.clone(), self.history.messages().clone()),
        };
        let is_main = self.aside.is_none() && self.summary_room.is_none();
        self.turn.0 += 1;
        self.state = if self.metering == Metering::Off { State::Calling } else { State::Reserving };
        vec![Cmd::Call(Call {
            turn: self.turn,
            model: self.callee().name.clone(),
            system,
            messages,
            max_output_tokens: self.callee().max_output_tokens.or(self.default_output_limit(0)),
            summary: self.summary_room.is_some(),
            aside: self.aside.as_ref().map(|aside| aside.purpose),
            is_exact: self.aside.as_ref().is_some_and(|aside| aside.is_exact),
            own_tools: if is_main { self.own_tools() } else { &[] },
            nonce: self.nonce().filter(|_| is_main),
            briefing: self.briefing(),
            backoff,
        })]
    }

    fn get_history_ready(&mut self) {
        if !self.queued.is_empty() {
            let prompts: Vec<_> = self.queued.iter().map(Text::plain).collect();
            self.history.push(Message::User(Text::new(&prompts.join("\n\n"))));
            self.queued.clear();
        }
        self.take_unread(false).into_iter().for_each(|text| self.history.add_instruction(text));
        if self.can_summarise() && self.window().is_some_and(|window| self.history.crowds(window)) {
            self.summary_room = Some(self.history.transcript_room(self.window()));
        }
    }

    /// An outside agent sees to its own window.
    pub(super) fn can_summarise(&self) -> bool {
        self.history.can_be_summarised() && self.aside.is_none() && self.model().program.is_none()
    }

    /// The limit that applies where the user set none, after `more` further cut-offs.
    fn default_output_limit(&self, more: usize) -> Option<u32> {
        let model = self.callee();
        let first = match model.api {
            _ if model.max_output_tokens.is_some() || model.program.is_some() => return None,
            Api::Local => return None,
            _ if self.metering == Metering::Capped => 0,
            // This API takes no call without a limit.
            Api::Anthropic => 1,
            _ => return None,
        };
        let current = (first + self.cut_offs).min(OUTPUT_LIMITS.len() - 1);
        OUTPUT_LIMITS.get(current + more).copied()
    }

    pub(super) fn on_reply(&mut self, reply: Arc<Reply>) -> Vec<Cmd> {
        self.failed_calls = 0;
        if let Some(aside) = self.aside.take() {
            return match aside.question {
                Some(question) => {
                    self.on_classified(question, classifier_says(&reply.text.plain()))
                }
                None => self.on_judged(judge_says(&reply.text.plain())),
            };
        }
        self.reported_window = reply.window.or(self.reported_window);
        self.used += reply.usage.unwrap_or_default();
        if let Some(room) = self.summary_room.take() {
            return self.on_summary(&reply, room);
        }
        self.replies += 1;
        if let Some(dispatch) = &mut self.dispatch {
            dispatch.visit.on_reply();
        }
        reply.tags.iter().for_each(|tag| drop(self.heed(tag, false)));
        match reply.stop {
            Stop::Length if self.default_output_limit(1).is_some() => {
                self.cut_offs += 1;
                self.call(None)
            }
            Stop::Length => self.fail(
                "the reply was cut off at the output limit; ask for less, or raise \
                 `max_output_tokens` for this model"
                    .into(),
            ),
            Stop::Refused => {
                let said = reply.text.plain();
                let error =
                    format!("the model or its content filter refused: {}", abridge(&said, 300));
                self.fail(error.trim_end_matches([':', ' ']).to_owned())
            }
            Stop::Finished if reply.calls.is_empty() => self.on_answer(reply),
            Stop::Finished => {
                self.history.push(Message::Assistant(reply.clone()));
                let mut cmds = Vec::new();
                self.state = State::Tools(Round::new(self.turn, reply, &self.job, &mut cmds));
                self.advance_round(cmds)
            }
        }
    }

    fn on_summary(&mut self, reply: &Reply, room: usize) -> Vec<Cmd> {
        if reply.stop == Stop::Refused || reply.text.is_blank() {
            return self.fail("the conversation is too long, and the model gave no summary".into());
        }
        self.history.shorten(&reply.text, room);
        self.dispatch.iter_mut().for_each(|dispatch| {
            dispatch.session.summarise(&reply.text.plain(), Role::of(self.rung))
        });
        self.call(None)
    }
}
