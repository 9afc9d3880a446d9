//! From a reply with no calls in it to an ending: its shape, its checks, and another try.

use std::sync::Arc;

use super::{Agent, Answer, Aside, Cmd, Ending, Msg, Outcome, Purpose, State};
use crate::domain::checks::{Finding, Step, judge_prompt};
use crate::domain::conversation::{Message, Reply};
use crate::domain::routing::Cause;
use crate::domain::template::Names;
use crate::domain::text::{Json, Text};

/// A merge can fail for no fault of the agent's, so this many cost it no attempt.
const EXCUSED_MERGES: u32 = 2;

/// An answer on its way through the step's checks.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Checking {
    at: usize,
    output: Json,
    /// Where the answer is an earlier run's.
    reused: Option<Outcome>,
    /// The judge's, on its way to the journal.
    finding: Option<Finding>,
}

impl Agent {
    pub(super) fn on_answer(&mut self, reply: Arc<Reply>) -> Vec<Cmd> {
        let (text, is_blank) = (reply.text.clone(), reply.text.is_blank());
        // Servers refuse a history with an empty message in it.
        let said = if is_blank { Reply::saying(Text::new("(nothing)")).into() } else { reply };
        if !(is_blank && self.escalation.is_some()) {
            self.history.push(Message::Assistant(said));
        }
        self.escalate_or(|agent| {
            if agent.inbox.has_unread() {
                return agent.next_turn();
            }
            if agent.children.any_in_background() || !agent.queued.is_empty() {
                // Waiting is no turn: a hundred children may each wake it with a report.
                agent.replies -= 1;
                agent.state = State::Lingering;
                return if agent.queued.is_empty() { Vec::new() } else { agent.call(None) };
            }
            let shaped = match &agent.job.shape {
                _ if is_blank => Err("the reply was empty".into()),
                Some(shape) => shape.find_in(&text.plain()),
                None => Ok(text.to_json()),
            };
            match shaped {
                Ok(output) => agent.check(Checking { at: 0, output, reused: None, finding: None }),
                Err(reason) => agent.reject(reason),
            }
        })
    }

    /// Tries an earlier run's answer against the checks that may go another way now.
    pub(super) fn recheck(&mut self, outcome: Outcome) -> Vec<Cmd> {
        let output = outcome.output().cloned().unwrap_or_else(|| Json::of(&()));
        self.check(Checking { at: 0, output, reused: Some(outcome), finding: None })
    }

    /// Goes on from the check that `checking` has reached.
    pub(super) fn check(&mut self, mut checking: Checking) -> Vec<Cmd> {
        let job = self.job.clone();
        let names =
            self.names.as_ref().and_then(|all| Names::from_snapshot(all).ok()).unwrap_or_default();
        let (cmds, judge) = loop {
            let (turn, at, output) = (self.turn, checking.at, &checking.output);
            let Some((checks, step)) =
                job.checks.as_ref().and_then(|all| Some((all, all.step(at, &names, output)?)))
            else {
                if self.inbox.has_unread() && self.is_merging(at) && checking.reused.is_none() {
                    return self.next_turn();
                }
                if !self.is_merging(at) {
                    return self.accept(checking);
                }
                match job.checks.as_ref().map_or(Ok(Vec::new()), |all| all.commands(&names, output))
                {
                    Ok(commands) => {
                        break (
                            vec![Cmd::Merge { turn, at, commands, output: output.clone() }],
                            None,
                        );
                    }
                    Err(error) => {
                        return self.on_finding(checking, Finding::Broken(error.to_string()));
                    }
                }
            };
            match (step, checking.finding.clone()) {
                _ if checking.reused.is_some() && !checks.may_have_changed(at) => {}
                (_, Some(finding)) => {
                    break (vec![Cmd::Record(Msg::Checked { turn, at, finding })], None);
                }
                (Step::Found(Finding::Passed), _) => {}
                (Step::Found(finding), _) => return self.on_finding(checking, finding),
                (Step::Run(command), _) => {
                    break (
                        vec![Cmd::Check { turn, at, command, output: checking.output.clone() }],
                        None,
                    );
                }
                (Step::Judge { model, criteria }, _) => {
                    let top = &job.step.ladder[job.step.ladder.len() - 1];
                    let model = model.map_or(top.name.clone(), Into::into);
                    let prompt = judge_prompt(&criteria, self.history.task(), &checking.output);
                    break (
                        Vec::new(),
                        Some(Aside {
                            purpose: Purpose::Judge,
                            model,
                            prompt,
                            is_exact: false,
                            question: None,
                        }),
                    );
                }
            }
            checking.at += 1;
        };
        (self.state, self.checking, self.aside) =
            (State::Checking, Some(Box::new(checking)), judge.map(Box::new));
        if self.aside.is_some() { self.call(None) } else { cmds }
    }

    /// Landing the work is the last of the checks.
    fn is_merging(&self, at: usize) -> bool {
        self.job.step.wiring.merges && at == self.job.step.checks.len()
    }

    pub(super) fn is_checking(&self, at: usize) -> bool {
        self.state == State::Checking
            && self.checking.as_ref().is_some_and(|checking| checking.at == at)
    }

    pub(super) fn on_judged(&mut self, finding: Finding) -> Vec<Cmd> {
        let Some(checking) = self.checking.take() else { return Vec::new() };
        self.check(Checking { finding: Some(finding), ..*checking })
    }

    pub(super) fn on_finding(&mut self, checking: Checking, finding: Finding) -> Vec<Cmd> {
        match finding {
            Finding::Passed => {
                self.check(Checking { at: checking.at + 1, finding: None, ..checking })
            }
            Finding::Broken(why) => {
                // A resume makes the check again, and does not ask for another answer.
                let what = if self.is_merging(checking.at) {
                    "its work could not land"
                } else {
                    "its answer could not be checked"
                };
                self.checking = Some(Box::new(Checking { finding: None, ..checking }));
                self.fail(format!("{what}: {why}"))
            }
            Finding::Failed(_) if checking.reused.is_some() => self.take_turn(None, None),
            Finding::Failed(reason) => {
                self.excused +=
                    u32::from(self.is_merging(checking.at) && self.excused < EXCUSED_MERGES);
                self.reject(reason)
            }
        }
    }

    fn accept(&mut self, Checking { output, reused, .. }: Checking) -> Vec<Cmd> {
        // Work that has landed is past changing.
        if self.inbox.has_unread() && !self.job.step.wiring.merges {
            return if reused.is_some() { self.take_turn(None, None) } else { self.next_turn() };
        }
        self.close_turn();
        self.end(match reused {
            Some(outcome) => Ending::Reused(outcome),
            None => Ending::Finished(self.outcome(Answer::Output(output))),
        })
    }

    /// The wording goes through the journal, so that a later release folds the same history.
    pub(super) fn reject(&mut self, reason: String) -> Vec<Cmd> {
        let form =
            if self.job.shape.is_some() { ", with JSON alone that matches the schema" } else { "" };
        let feedback = Text::new(&format!("That was not accepted: {reason}. Answer again{form}."));
        self.state = State::Rejecting { reason: reason.clone() };
        vec![Cmd::Record(Msg::Rejected { turn: self.turn, reason, feedback })]
    }

    pub(super) fn on_rejection(&mut self, reason: String, feedback: Text) -> Vec<Cmd> {
        self.history.push(Message::User(feedback));
        self.rejections += 1;
        if self.rejections < self.job.step.attempts + self.excused {
            self.call(None)
        } else if self.can_climb() {
            self.route(Cause::AttemptsFailed)
        } else {
            self.fail(format!("no acceptable answer: {reason}"))
        }
    }
}
