//! An agent's conversation, and how it is shortened when it outgrows the model's window.
//!
//! The first message is the task. It is never trimmed, and a tool call is never parted from its
//! result.

use std::fmt::Write as _;
use std::sync::Arc;

use crate::domain::conversation::{Message, Reply};
use crate::domain::ids::Digest;
use crate::domain::text::{Text, abridge};

/// A cautious guess for text that no provider has counted yet.
const BYTES_PER_TOKEN: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct History {
    task: Text,
    messages: Arc<Vec<Message>>,
    /// What the last summary said; it is part of the first message.
    summary: Option<Text>,
    /// The size of `messages`, by the provider's last count plus a guess for what came since.
    tokens: u64,
    /// Of everything ever said, summarised or not.
    digest: Digest,
}

impl History {
    pub fn new(task: Text) -> Self {
        let (messages, digest) = (Arc::default(), Digest::default());
        let mut history = Self { task: task.clone(), messages, summary: None, tokens: 0, digest };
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

    /// Keeps the task, the last answer and why it failed, which any provider can take.
    pub fn hand_over(&mut self) {
        let last_try =
            self.messages.iter().skip(1).rev().take(2).rev().map(|message| match message {
                Message::Assistant(reply) => {
                    Message::Assistant(Reply::saying(reply.text.clone()).into())
                }
                other => other.clone(),
            });
        self.replace([self.messages[0].clone()].into_iter().chain(last_try).collect());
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
        if last > 1 && size <= room / 2 { last } else { self.messages.len() }
    }

    /// The prompt that asks for a summary, with a transcript of at most about `room` bytes.
    pub fn summary_request(&self, room: usize) -> Text {
        let older = &self.messages[1..self.kept_from(room)];
        let mut lines: Vec<String> = older.iter().map(transcribe).collect();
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
        let first = Text::new(&format!(
            "{}\n\nA summary of your work on this so far:\n{}",
            self.task.plain(),
            summary.plain()
        ));
        let kept = self.messages[self.kept_from(room)..].iter().cloned();
        self.replace([Message::User(first)].into_iter().chain(kept).collect());
        self.digest = self.digest.then(["summary", summary.quoted()]);
        self.summary = Some(summary.clone());
    }
}

fn guess_tokens(message: &Message) -> u64 {
    (message.bytes() / BYTES_PER_TOKEN) as u64
}

fn transcribe(message: &Message) -> String {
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
