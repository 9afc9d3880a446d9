//! Telling the model's words from aider's own, and failure from success: it exits 0 on both.
//!
//! Each model call prints a logged request, the reply as it comes, and then the reply as logged.

use serde::Deserialize;

use crate::domain::conversation::{Reply, Stop};
use crate::domain::event::EventKind;
use crate::domain::fault::{Fault, FaultKind, Spent};
use crate::domain::money::{Usage, Usd};
use crate::domain::text::{Text, abridge};
use crate::runners::outside::launch::Exit;
use crate::runners::outside::shared::api_fault;
use crate::runners::{Deltas, TurnResult};

const LOGGED_ROLES: [&str; 4] = ["-------", "SYSTEM", "USER", "ASSISTANT"];
const NO_KEY: [&str; 2] = ["No LLM model was specified", "requires an OpenRouter API key"];

/// LiteLLM's errors, with the HTTP status that each stands for.
const STATUSES: [(&str, u16); 11] = [
    ("AuthenticationError", 401),
    ("PermissionDeniedError", 403),
    ("NotFoundError", 404),
    ("Timeout", 408),
    ("RateLimitError", 429),
    ("APIError", 500),
    ("APIConnectionError", 500),
    ("InternalServerError", 500),
    ("MidStreamFallbackError", 500),
    ("BadGatewayError", 502),
    ("ServiceUnavailableError", 503),
];

#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
    Remarks,
    Request,
    Thinking,
    Answer,
    LoggedReply,
}

#[derive(Default)]
pub struct Transcript {
    part: Part,
    /// Of the latest call. There are more if the model asks for files, or its edits do not fit.
    logged_reply: String,
    /// What aider has said since the latest call.
    remarks: String,
}

impl Transcript {
    /// Fails as soon as the API does, since retries are not for aider to make.
    pub fn take(&mut self, line: &str, deltas: Deltas<'_>) -> Result<(), Fault> {
        use Part::*;
        let emit = |event| deltas.map_or((), |deltas| deltas(event));
        let is_logged = LOGGED_ROLES.iter().any(|role| line.split(' ').next() == Some(role));
        match (self.part, before_mark(line, "LLM RESPONSE ")) {
            (Remarks | LoggedReply, _) if before_mark(line, "TO LLM ") == Some("") => {
                *self = Self { part: Request, ..Self::default() };
            }
            (Request, _) if is_logged => {}
            (Request | Thinking | Answer, Some(last_words)) => {
                if !last_words.is_empty() {
                    emit(EventKind::Text { delta: format!("{last_words}\n") });
                }
                self.part = LoggedReply;
            }
            (Request | Thinking | Answer, None) => match line.trim_end() {
                "► **THINKING**" => self.part = Thinking,
                "► **ANSWER**" => self.part = Answer,
                "--------------" | "------------" => {}
                "" if self.part == Request => {}
                _ if self.part == Thinking => {
                    emit(EventKind::Reasoning { delta: format!("{line}\n") });
                }
                _ => {
                    self.part = Answer;
                    emit(EventKind::Text { delta: format!("{line}\n") });
                }
            },
            (LoggedReply, _) if line.starts_with("ASSISTANT ") => {
                self.logged_reply.extend([&line["ASSISTANT ".len()..], "\n"]);
            }
            (Remarks | LoggedReply, _) => return self.remark(line),
        }
        Ok(())
    }

    fn remark(&mut self, line: &str) -> Result<(), Fault> {
        self.part = Part::Remarks;
        // An error comes first. Later remarks can quote the project's files.
        let is_first = self.remarks.trim().is_empty();
        self.remarks.extend([line, "\n"]);
        if let Some(error) = line.strip_prefix("litellm.").filter(|_| is_first) {
            let status = STATUSES.iter().find(|(name, _)| error.starts_with(name));
            let mut fault = api_fault(status.map(|it| it.1), &abridge(line, 1000));
            if line.ends_with("Connection error.") {
                fault.kind = FaultKind::Unreachable;
            }
            return Err(fault);
        }
        // It would now wait for a login in a browser.
        if self.logged_reply.is_empty() && NO_KEY.iter().any(|words| line.contains(words)) {
            let why = format!("aider says: {line} Set a key, and name a model as aider/MODEL");
            return Err(Fault::new(FaultKind::Fatal, why));
        }
        Ok(())
    }

    pub fn reply(&self, exit: &Exit) -> TurnResult {
        let answer = without_reasoning(&self.logged_reply).trim();
        let said = |ending| self.remarks.lines().any(|line| line.trim_end().ends_with(ending));
        let failure = |kind, what: &str| {
            let remarks = abridge(self.remarks.trim(), 1000);
            Err(Fault::new(kind, format!("aider {what}\n{remarks}")).billed())
        };
        let reply = Reply::saying(Text::new(answer));
        match (said("has hit a token limit!"), answer.is_empty()) {
            _ if !exit.succeeded() => failure(FaultKind::Rejected, &exit.to_string()),
            (true, true) => failure(FaultKind::Overflow, "sent more than the model can take"),
            (true, false) => Ok(Reply { stop: Stop::Length, ..reply }),
            (false, true) => failure(FaultKind::Rejected, "got no answer"),
            _ if said("reflections allowed, stopping.") => failure(FaultKind::Rejected, "gave up"),
            _ if self.remarks.lines().any(|line| line.starts_with("Skipping edits to ")) => {
                failure(FaultKind::Rejected, "was to edit a file that is off limits")
            }
            _ => Ok(reply),
        }
    }
}

/// What precedes one of the log's headings, which end in a time.
fn before_mark<'a>(line: &'a str, mark: &str) -> Option<&'a str> {
    let (before, time) = line.rsplit_once(mark)?;
    humantime::parse_rfc3339_weak(time).ok().map(|_| before)
}

fn without_reasoning(reply: &str) -> &str {
    let tag = reply.trim_start().strip_prefix('<').and_then(|rest| rest.split_once('>'));
    tag.filter(|(name, _)| name.starts_with("think"))
        .and_then(|(name, rest)| rest.split_once(&format!("</{name}>")))
        .map_or(reply, |(_, answer)| answer)
}

/// From aider's log of events. The figures that it prints are rounded.
pub fn spent_in(log: &str) -> Spent {
    #[derive(Deserialize)]
    struct Event {
        properties: Call,
    }
    #[derive(Deserialize)]
    struct Call {
        prompt_tokens: u64,
        completion_tokens: u64,
        total_cost: f64,
    }
    let mut spent = Spent::default();
    for Event { properties: call } in log.lines().flat_map(serde_json::from_str) {
        *spent.usage.get_or_insert_default() += Usage {
            input_tokens: call.prompt_tokens,
            output_tokens: call.completion_tokens,
            ..Usage::default()
        };
        // It logs zero for a model whose price it does not know.
        spent.cost = Usd::from_dollars(call.total_cost).filter(|cost| !cost.is_zero());
    }
    spent
}
