//! Moving between rungs: asking the router, the classifier's call, and handing the task on.

use super::{Agent, Aside, Cmd, Purpose, State};
use crate::domain::money::Usage;
use crate::domain::routing::{Cause, Question, Role, Verdict, classifier_prompt};

impl Agent {
    /// The rungs that it has not found down, from the lowest that may still have the turn.
    fn open_rungs(&self) -> impl Iterator<Item = usize> {
        (self.lowest_rung..self.job.step.ladder.len()).filter(|rung| !self.down.contains(rung))
    }

    pub(super) fn can_climb(&self) -> bool {
        self.open_rungs().any(|rung| rung > self.rung)
    }

    pub(super) fn can_escalate(&self) -> bool {
        self.job.step.self_escalates && self.can_climb()
    }

    pub(super) fn route(&mut self, cause: Cause) -> Vec<Cmd> {
        // A row never goes down. A person's turn may, if the strong model is down.
        if cause == Cause::AttemptsFailed || (self.job.is_batch() && cause != Cause::NewItem) {
            self.lowest_rung = self.rung + 1;
        }
        let question = Question { cause, from: self.rung, open: self.open_rungs().collect() };
        self.ask_router(question)
    }

    fn ask_router(&mut self, question: Question) -> Vec<Cmd> {
        self.state = State::Routing(question.clone().into());
        vec![Cmd::Route(question)]
    }

    /// Leaves this rung for being down, if another can take over.
    pub(super) fn fail_over(&mut self, why: &str) -> Option<Vec<Cmd>> {
        let may_descend = !self.job.is_batch() && self.open_rungs().any(|rung| rung < self.rung);
        (self.aside.is_none() && (may_descend || self.can_climb())).then(|| {
            self.down.push(self.rung);
            self.route(Cause::Down(why.to_owned()))
        })
    }

    pub(super) fn on_verdict(&mut self, verdict: &Verdict, cause: &Cause) -> Vec<Cmd> {
        let note = self.leave_rung(cause);
        (self.rung, self.rejections, self.cut_offs, self.failed_calls) = (verdict.rung, 0, 0, 0);
        (self.reported_window, self.summary_room, self.used, self.excused) =
            (None, None, Usage::default(), 0);
        self.take_turn(Some(verdict.rule), note)
    }

    pub(super) fn classify(&mut self) -> Vec<Cmd> {
        let State::Routing(question) = std::mem::replace(&mut self.state, State::New) else {
            return Vec::new();
        };
        // An outside agent's turn costs more than a wrong verdict would.
        if self.model().program.is_some() {
            return self.on_classified(*question, None);
        }
        self.aside = Some(Box::new(Aside {
            purpose: Purpose::Classifier,
            model: self.model().name.clone(),
            prompt: classifier_prompt(&self.history.task().plain()),
            is_exact: true,
            question: Some(*question),
        }));
        self.call(None)
    }

    pub(super) fn on_classified(&mut self, mut question: Question, role: Option<Role>) -> Vec<Cmd> {
        if let Cause::NewPrompt(situation) = &mut question.cause {
            situation.classified = Some(role);
        }
        self.ask_router(question)
    }
}
