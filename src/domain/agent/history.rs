//! An agent's conversation, and how it is shortened when it outgrows the model's window.
//!
//! The task is never trimmed, and a tool call is never parted from its result.

use std::fmt::Write as _;
use std::sync::Arc;

use crate::domain::conversation::{Message, Reply, ToolCall};
use crate::domain::ids::Digest;
use crate::domain::text::{Text, abridge};

/// A cautious guess for text that no provider has counted yet.
const BYTES_PER_TOKEN: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct History {
    task: Text,
    /// What the model is told along with the task, such as why it was handed it.
    note: String,
    /// What a person has added since the model began on the task.
    instructions: Vec<Text>,
    messages: Arc<Vec<Message>>,
    /// How many messages, of a session's earlier turns, come before the task's.
    earlier: usize,
    /// What the last summary said; it is part of the task's message.
    summary: Option<Text>,
    /// The size of `messages`, by the provider's last count plus a guess for what came since.
    tokens: u64,
    /// Of everything ever said, summarised or not.
    digest: Digest,
}

impl History {
    pub fn new(task: Text) -> Self {
        let (messages, digest) = (Arc::default(), Digest::default());
        let mut history = Self {
            task: task.clone(),
            note: String::new(),
            instructions: Vec::new(),
            messages,
            earlier: 0,
            summary: None,
            tokens: 0,
            digest,
        };
        history.push(Message::User(task));
        history
    }

    pub fn messages(&self) -> &Arc<Vec<Message>> {
        &self.messages
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn push(&mut self, message: Message) {
        self.tokens = self.tokens.saturating_add(guess_tokens(&message));
        self.digest = match &message {
            Message::User(text) => self.digest.then(["user", text.quoted()]),
            Message::Tool(result) => self.digest.then(["tool", result.text.quoted()]),
            Message::Assistant(reply) => {
                if let Some(usage) = reply.usage {
                    self.tokens = usage.prompt_tokens().saturating_add(guess_tokens(&message));
                }
                let calls = reply.calls.iter().flat_map(|call| [&call.name, call.arguments.get()]);
                self.digest.then(["assistant", reply.text.quoted()].into_iter().chain(calls))
            }
        };
        Arc::make_mut(&mut self.messages).push(message);
    }

    /// Adds a person's message. Strict chat templates refuse two of the user's in a row.
    pub fn add_instruction(&mut self, text: Text) {
        match self.since_the_task().is_empty() {
            true => self.task = self.task.and_then(&text.plain()),
            false => self.instructions.push(text.clone()),
        }
        self.push(Message::User(text));
        let messages = Arc::make_mut(&mut self.messages);
        if let [.., Message::User(first), Message::User(second)] = &mut messages[self.earlier..] {
            *first = first.and_then(&second.plain());
            messages.pop();
        }
    }

    /// The task, with all that a person has added to it.
    fn whole_task(&self) -> Text {
        self.instructions.iter().fold(self.task.clone(), |all, more| all.and_then(&more.plain()))
    }

    pub fn task(&self) -> &Text {
        &self.task
    }

    fn since_the_task(&self) -> &[Message] {
        &self.messages[self.earlier + 1..]
    }

    /// The reply that it ends in, if that has no calls.
    pub fn last_answer(&self) -> Option<Text> {
        match self.since_the_task().last()? {
            Message::Assistant(reply) if reply.calls.is_empty() => Some(reply.text.clone()),
            _ => None,
        }
    }

    /// The calls since the task, their results, and what a person has added, without what only one
    /// provider can read.
    pub fn tool_work(&self) -> Vec<Message> {
        let plain = |message: &Message| match message {
            Message::Assistant(reply) if !reply.calls.is_empty() => {
                let calls = reply
                    .calls
                    .iter()
                    .map(|call| ToolCall { echo: None, ..call.clone() })
                    .collect();
                Some(Message::Assistant(
                    Reply { calls, ..Reply::saying(reply.text.clone()) }.into(),
                ))
            }
            Message::Tool(_) => Some(message.clone()),
            Message::User(text) => {
                let holds = |added: &Text| text.plain().contains(&*added.plain());
                self.instructions.iter().any(holds).then(|| message.clone())
            }
            _ => None,
        };
        self.since_the_task().iter().filter_map(plain).collect()
    }

    /// For a program that takes one prompt. If it `knows_the_rest`, that is what came since its reply.
    pub fn as_prompt(&self, knows_the_rest: bool) -> String {
        let own = &self.messages[self.earlier..];
        let last_reply = own.iter().rposition(|message| matches!(message, Message::Assistant(_)));
        let part = |message: &Message| match message {
            Message::User(text) => Some(text.plain().into_owned()),
            Message::Assistant(reply) => {
                Some(format!("An earlier answer to this was:\n{}", reply.text.plain()))
            }
            Message::Tool(_) => None,
        };
        let from = last_reply.filter(|_| knows_the_rest).map_or(0, |at| at + 1);
        own[from..].iter().filter_map(part).collect::<Vec<_>>().join("\n\n")
    }

    /// Keeps the task and, if an answer has just failed, that and why: what any provider can take.
    pub fn hand_over(&mut self) {
        let mut kept = self.messages[..=self.earlier].to_vec();
        if !self.instructions.is_empty() {
            (self.task, self.instructions) = (self.whole_task(), Vec::new());
            kept[self.earlier] = self.task_message();
        }
        if let [.., Message::Assistant(answer), why @ Message::User(_)] = self.since_the_task() {
            kept.extend([
                Message::Assistant(Reply::saying(answer.text.clone()).into()),
                why.clone(),
            ]);
        }
        self.replace(kept);
    }

    /// Puts these turns before the task, and this note after it.
    pub fn recast(&mut self, mut earlier: Vec<Message>, note: String) {
        let since = self.since_the_task().to_vec();
        (self.earlier, self.note) = (earlier.len(), note);
        earlier.extend([self.task_message()].into_iter().chain(since));
        self.replace(earlier);
    }

    fn task_message(&self) -> Message {
        let summary = self
            .summary
            .as_ref()
            .map(|it| format!("A summary of your work on this so far:\n{}", it.plain()));
        let added =
            Some(self.note.clone()).filter(|note| !note.is_empty()).into_iter().chain(summary);
        Message::User(added.fold(self.task.clone(), |text, more| text.and_then(&more)))
    }

    fn replace(&mut self, messages: Vec<Message>) {
        self.tokens = messages.iter().map(guess_tokens).sum();
        self.messages = Arc::new(messages);
    }

    /// Whether it is time to summarise, leaving a quarter of the window for the reply.
    pub fn crowds(&self, window: u64) -> bool {
        self.tokens > window - window / 4
    }

    pub fn can_be_summarised(&self) -> bool {
        self.messages.len() > 1
    }

    /// How many bytes of transcript a first request for a summary may hold.
    pub fn transcript_room(&self, window: Option<u64>) -> usize {
        let all: usize = self.messages.iter().map(Message::bytes).sum();
        // With no known window, the server has just refused `all`.
        window.map_or(all / 2, |window| (window as usize).saturating_mul(BYTES_PER_TOKEN) / 2)
    }

    /// Where the messages begin that stay as they are: the last exchange, if it is small and
    /// something older can go instead.
    fn kept_from(&self, room: usize) -> usize {
        let is_reply = |message: &Message| matches!(message, Message::Assistant(_));
        let last = self.messages.iter().rposition(is_reply).unwrap_or(0);
        let size: usize = self.messages[last..].iter().map(Message::bytes).sum();
        if last > self.earlier && last > 1 && size <= room / 2 { last } else { self.messages.len() }
    }

    /// The prompt that asks for a summary, with a transcript of at most about `room` bytes.
    pub fn summary_request(&self, room: usize) -> Text {
        let older = self.messages[..self.earlier]
            .iter()
            .chain(&self.messages[self.earlier + 1..self.kept_from(room)]);
        let mut lines: Vec<String> = older.map(transcribe).collect();
        if let Some(summary) = &self.summary {
            lines.insert(0, format!("Notes on earlier work: {}", summary.plain()));
        }
        let share = fair_share(lines.iter().map(String::len).collect(), room);
        let lines: Vec<_> = lines.iter().map(|line| abridge(line, share)).collect();
        Text::new(&format!(
            "An assistant is partway through a task, and its conversation has grown too long. \
             Summarise the transcript briefly, so that it can go on from your summary alone. Keep \
             every fact, name, path and number that the task still needs, and what is left to do.\
             \n\n<task>\n{}\n</task>\n\n<transcript>\n{}\n</transcript>",
            abridge(&self.task.plain(), room / 4),
            abridge(&lines.join("\n"), room),
        ))
    }

    /// Puts `summary` in place of what [`Self::summary_request`] showed for the same `room`.
    pub fn shorten(&mut self, summary: &Text, room: usize) {
        let kept = self.messages[self.kept_from(room)..].to_vec();
        (self.summary, self.earlier) = (Some(summary.clone()), 0);
        self.replace([self.task_message()].into_iter().chain(kept).collect());
        self.digest = self.digest.then(["summary", summary.quoted()]);
    }
}

fn guess_tokens(message: &Message) -> u64 {
    (message.bytes() / BYTES_PER_TOKEN) as u64
}

pub(super) fn transcribe(message: &Message) -> String {
    match message {
        Message::User(text) => format!("User: {}", text.plain()),
        Message::Tool(result) => format!("Result of {}: {}", result.name, result.text.plain()),
        Message::Assistant(reply) => reply.calls.iter().fold(
            format!("Assistant: {}", reply.text.plain()),
            |mut line, call| {
                let _ = write!(line, " [calls {} {}]", call.name, call.arguments.get());
                line
            },
        ),
    }
}

/// The largest length to cut the long parts to, so that all the parts fit in `room`.
fn fair_share(mut lengths: Vec<usize>, mut room: usize) -> usize {
    lengths.sort_unstable();
    for (done, &length) in lengths.iter().enumerate() {
        let share = room / (lengths.len() - done);
        if length > share {
            return share;
        }
        room -= length;
    }
    usize::MAX
}
