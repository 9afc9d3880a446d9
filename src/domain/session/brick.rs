//! A brick: one role's latest stretch of turns in plain text, for the other to catch up on.

use super::{DispatchRules, Session, Turn};
use crate::domain::conversation::{Message, ToolCall};
use crate::domain::routing::Role;
use crate::domain::text::abridge;

impl Session {
    /// That of the role which had the last turn.
    pub(super) fn rebuild_brick(&mut self, rules: &DispatchRules) {
        let Some(role) = self.turns.last().map(|turn| turn.role()) else { return };
        let since_the_other =
            self.turns.iter().rev().take_while(|turn| turn.role() == role || turn.reply.is_none());
        let (mut parts, mut bytes, mut said, mut has_worked) = (Vec::new(), 0, 0, false);
        for turn in since_the_other.filter(|turn| turn.role() == role) {
            let part = render(turn, rules);
            bytes += part.len() + 1;
            if bytes > rules.brick_bytes && !parts.is_empty() {
                break;
            }
            parts.push(abridge(&part, rules.brick_bytes.saturating_sub(8)).into_owned());
            said += turn.reply.as_ref().map_or(0, |reply| reply.plain().len());
            has_worked |= !turn.work.is_empty();
        }
        parts.reverse();
        let is_slight = !has_worked && said < rules.brick_min_reply_bytes;
        match role {
            Role::Primary => self.primary_brick = parts.join("\n"),
            Role::Escalation if is_slight && !self.escalation_brick.is_empty() => {}
            Role::Escalation => self.escalation_brick = parts.join("\n"),
        }
    }
}

fn render(turn: &Turn, rules: &DispatchRules) -> String {
    let reply = turn.reply.as_ref().map(|reply| format!("{}: {}\n", turn.model, reply.plain()));
    let work = render_work(&turn.work, rules);
    without_escapes(&format!(
        "User: {}\n{work}{}",
        turn.all_that_was_asked().plain(),
        reply.unwrap_or_default()
    ))
}

/// Tool calls, a line each. A run of calls to one tool shows its last, and a count.
pub fn render_work(work: &[Message], rules: &DispatchRules) -> String {
    let calls = work.iter().enumerate().flat_map(|(at, message)| match message {
        Message::Assistant(reply) => reply.calls.iter().map(|call| (at, call)).collect(),
        _ => Vec::new(),
    });
    let calls: Vec<_> = calls.collect();
    let line = |run: &[(usize, &ToolCall)]| {
        let (at, call) = run[run.len() - 1];
        let result = work[at..].iter().find_map(|message| match message {
            Message::Tool(result) if result.call_id == call.id => Some(result.text.plain()),
            _ => None,
        });
        let times =
            if run.len() > 1 { format!(" ×{}, the last with", run.len()) } else { String::new() };
        let result = without_escapes(&result.unwrap_or_default());
        let [arguments, result] = [call.arguments.get(), result.trim()]
            .map(|text| abridge(text, rules.brick_result_bytes));
        format!("[{}{times} {arguments}] {result}\n", call.name)
    };
    let lines: String = calls.chunk_by(|a, b| a.1.name == b.1.name).map(line).collect();
    abridge(&lines, rules.brick_bytes).into_owned()
}

fn without_escapes(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}
