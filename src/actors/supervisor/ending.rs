//! From an agent's ending to its parent's news of it: its descendants go first, then its worktree.

use std::sync::Arc;

use super::{Call, Life, Member, Supervisor};
use crate::domain::agent::{self, Ending, News, Order};
use crate::domain::flow;
use crate::domain::ids::AgentId;
use crate::domain::text::{Text, abridge};
use crate::domain::tree::Stage;
use crate::engine::OnCancel;
use crate::error::Result;
use crate::workspace::{Landing, Worktrees};

/// What the parent is told of a child's worktree. An `Err` means that its work did not land.
pub(in crate::actors) type Fate = Result<Option<String>, String>;

impl Member {
    pub(super) fn has_worktree(&self) -> bool {
        self.order.as_ref().is_some_and(|(_, order)| order.brief.worktree)
    }
}

impl Supervisor {
    /// Stops one agent at once. Its descendants follow when it has ended.
    pub(super) fn abort(&mut self, id: &AgentId) {
        let Some(member) = self.tree.get_mut(id) else { return };
        member.is_aborted = true;
        member.cancel.request(OnCancel::Abort);
        match &member.life {
            Life::Unstarted(_) => self.end(id, Ending::Stopped(None)),
            Life::Ended(ending) => {
                let ending = ending.clone();
                self.end(id, ending);
            }
            Life::Between | Life::Live { .. } => {
                member.nudge();
                // Its ending is on its way, so its family is not held.
                self.tree.set(id, Stage::Leaving);
            }
        }
    }

    pub(super) fn end(&mut self, id: &AgentId, ending: Ending) {
        let children: Vec<AgentId> = self.tree.children(id).cloned().collect();
        let Some(member) = self.tree.get_mut(id) else { return };
        // The children of an agent that is only pausing finish their calls, which are paid for.
        let is_pausing = matches!(ending, Ending::Stopped(_)) && !member.is_aborted;
        if let (Ending::Stopped(Some(pause)), true) =
            (&ending, member.order.is_some() || !children.is_empty())
        {
            self.flow.post(flow::Msg::Halted(pause.clone()));
        }
        member.asking.clear();
        if let Life::Live { lane, .. } = std::mem::replace(&mut member.life, Life::Ended(ending)) {
            self.lanes[lane].load -= 1;
        }
        self.tree.set(id, if is_pausing { Stage::Resting } else { Stage::Leaving });
        children.iter().filter(|_| !is_pausing).for_each(|child| self.abort(child));
        self.conclude(id);
    }

    /// Does nothing until the agent has ended and its children have gone.
    fn conclude(&mut self, id: &AgentId) {
        let is_childless = self.tree.children(id).next().is_none();
        let parent = self.tree.get(id).and_then(|member| self.tree.get(&member.order.as_ref()?.0));
        let has_a_listener = parent.is_some_and(Member::is_live);
        let Some(member) = self.tree.get_mut(id).filter(|_| is_childless) else { return };
        let ending = match std::mem::replace(&mut member.life, Life::Between) {
            Life::Ended(ending) => ending,
            other => return member.life = other,
        };
        let has_worktree = member.has_worktree();
        self.tree.set(id, Stage::Leaving);
        if !has_worktree {
            return self.pass_up(id, ending, Ok(None));
        }
        let succeeded = ending.has_an_answer();
        let (run, supervisor, agent) = (self.run.clone(), self.own_address(), id.clone());
        tokio::task::spawn_blocking(move || {
            let fate = close_worktree(&run.worktrees, &agent, succeeded && has_a_listener);
            let fate = fate
                .unwrap_or_else(|error| Err(format!("Its worktree could not be closed: {error}")));
            supervisor.do_send(Call::WorktreeClosed { agent, ending, fate });
        });
    }

    pub(super) fn pass_up(&mut self, id: &AgentId, ending: Ending, fate: Fate) {
        let Some(Member { item, order, is_aborted, .. }) = self.tree.remove(id) else { return };
        let Some((parent, order)) = order else {
            // First, or the pipeline would take the items that are left for held ones.
            self.report_held();
            return self.flow.post(flow::Msg::ended(item, ending));
        };
        // A child that stopped with the run has not ended: it goes on when its parent does.
        if is_aborted || !matches!(ending, Ending::Stopped(_)) {
            let most = self.file.plan.tools.max_output_bytes;
            let news = news_of(&order, item.index, &ending, fate, most);
            self.tell(&parent, agent::Msg::ChildEnded(Arc::new(news)));
        }
        self.conclude(&parent);
    }
}

fn close_worktree(worktrees: &Worktrees, agent: &AgentId, lands: bool) -> Result<Fate> {
    if !lands {
        let branch = worktrees.shelve(agent.as_str())?;
        return Ok(
            Ok(branch.map(|branch| format!("Its changes are kept on the branch {branch}."))),
        );
    }
    Ok(match worktrees.land(agent.as_str())? {
        Landing::Unchanged => Ok(Some("It left no changes to apply.".into())),
        Landing::Applied { files } => {
            Ok(Some(format!("Its changes were applied to: {}", abridge(&files.join(", "), 2000))))
        }
        Landing::Conflict { why, patch, checkout, branch } => Err(format!(
            "None of its changes were applied: {why}\nThey are kept on the branch {branch}, in the \
             patch {} and in the checkout {}. If you continue it, it can mend this.",
            patch.display(),
            checkout.display()
        )),
    })
}

fn news_of(order: &Order, index: u64, ending: &Ending, fate: Fate, most_bytes: usize) -> News {
    let name = order.name;
    let outcome = ending.outcome();
    let mut parts = vec![match outcome.map(|outcome| (outcome.output(), outcome.error())) {
        Some((Some(report), _)) => abridge(&report.to_plain(), most_bytes).into_owned(),
        Some((None, error)) => format!("Error: {name} failed: {}", error.unwrap_or_default()),
        None => format!("{name} was stopped."),
    }];
    let is_error = fate.is_err() || outcome.is_some_and(|outcome| outcome.error().is_some());
    match fate {
        Ok(note) => parts.extend(note),
        Err(problem) => parts.insert(0, format!("Error: {problem}")),
    }
    if order.call.is_none() && outcome.is_some() {
        parts.insert(0, format!("Your background child {name} has ended. This is its report."));
    }
    parts.push(format!("agent_id: {name}"));
    News {
        name,
        index,
        call_id: order.call.as_ref().map(|call| call.id.clone()),
        text: Text::new(&parts.join("\n\n")),
        is_error,
        digest: outcome.map(|outcome| outcome.digest),
    }
}
