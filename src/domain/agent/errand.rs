//! An item that needs no model: a pipeline's command, or its question to a person.
//!
//! It is an agent all the same, so that slots, deadlines, approvals and resuming work alike.

use super::{Agent, Answer, Asking, Cmd, Ending, Leavings, Msg, Ran, State};
use crate::domain::text::{Json, Text, abridge};
use crate::domain::wiring::Work;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Errand {
    /// The question is being put.
    Asking,
    Waiting,
    Running,
}

impl Agent {
    pub(super) fn is_an_errand(&self) -> bool {
        self.job.step.wiring.work != Work::Agent
    }

    /// Begins it, or goes on with it in a new sitting.
    pub(super) fn run_errand(&mut self) -> Vec<Cmd> {
        let (work, was) = (&self.job.step.wiring.work, &self.state);
        let is_open = matches!(was, State::Errand(Errand::Asking | Errand::Waiting));
        let is_in_doubt = self.has_stalled || *was == State::Errand(Errand::Running);
        if self.ending().is_some_and(Ending::has_an_answer) {
            return Vec::new();
        }
        self.turn.0 += u32::from(!is_open);
        let prompt = match work {
            Work::Command { idempotent } if *idempotent || !is_in_doubt => {
                return self.run_command();
            }
            Work::Command { .. } => {
                self.has_stalled = true;
                format!(
                    "This was cut short, and may have done part of its work. Run it again?\n{}",
                    self.history.task().plain()
                )
            }
            _ => self.history.task().plain().into_owned(),
        };
        self.state = State::Errand(Errand::Asking);
        let tool = format!("step {}", self.job.step.name);
        vec![Cmd::Ask(
            Asking { turn: self.turn, call_id: self.job.step.name.clone(), tool },
            prompt,
        )]
    }

    fn run_command(&mut self) -> Vec<Cmd> {
        (self.state, self.has_stalled) = (State::Errand(Errand::Running), false);
        vec![Cmd::RunCommand {
            turn: self.turn,
            script: self.history.task().clone(),
            stdin: self.system.clone(),
        }]
    }

    pub(super) fn errand_expects(&self, msg: &Msg, errand: Errand) -> bool {
        match (msg, errand) {
            (Msg::Asked { asking: Asking { turn, .. }, .. }, Errand::Asking)
            | (Msg::Approved { turn, .. } | Msg::Denied { turn, .. }, Errand::Waiting)
            | (Msg::Ran { turn, .. } | Msg::CommandLost { turn }, Errand::Running) => {
                *turn == self.turn
            }
            _ => false,
        }
    }

    pub(super) fn on_errand(&mut self, msg: Msg) -> Vec<Cmd> {
        match msg {
            Msg::Asked { asking, .. } => {
                self.state = State::Errand(Errand::Waiting);
                vec![Cmd::AwaitApproval(asking)]
            }
            Msg::Approved { note, .. } if self.job.step.wiring.work == Work::Question => {
                let said = Text::new(note.as_deref().unwrap_or("approved"));
                self.end(Ending::Finished(self.outcome(Answer::Output(said.to_json()))))
            }
            Msg::Approved { .. } => self.run_command(),
            Msg::Denied { result, .. } => {
                let said = result.text.plain();
                let note = said.split_once("They wrote").map_or("", |(_, note)| note);
                self.fail(format!("it was denied{note}"))
            }
            Msg::CommandLost { .. } => self.run_errand(),
            Msg::Ran { ran, .. } => self.on_ran(*ran),
            _ => Vec::new(),
        }
    }

    fn on_ran(&mut self, Ran { trouble, exit_code, stdout, stderr }: Ran) -> Vec<Cmd> {
        let (stdout, stderr) = (stdout.plain(), stderr.trim().to_owned());
        let printed = || Json::of(stdout.trim());
        let shaped =
            self.job.shape.as_ref().map_or_else(|| Ok(printed()), |shape| shape.find_in(&stdout));
        let (answer, output) = match (trouble, shaped) {
            (None, Ok(output)) => (Answer::Output(output), None),
            (None, Err(why)) => (
                Answer::Error(format!("what it printed does not fit `returns`: {why}")),
                Some(printed()),
            ),
            (Some(trouble), shaped) => {
                let said = abridge(if stderr.is_empty() { stdout.trim() } else { &stderr }, 600);
                let error = format!("the command {trouble}: {said}")
                    .trim_end_matches([':', ' '])
                    .to_owned();
                (Answer::Error(error), Some(shaped.unwrap_or_else(|_| printed())))
            }
        };
        let leavings = Some(Box::new(Leavings { output, exit_code, stderr: Some(stderr) }));
        self.end(Ending::Finished(super::Outcome { leavings, ..self.outcome(answer) }))
    }
}
