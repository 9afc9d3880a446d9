//! JSON-RPC with an outside program, one message a line.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::time::timeout;

use super::Permit;
use super::launch::Running;
use crate::domain::fault::{Fault, FaultKind};

const LONGEST_LINE: usize = 64 << 20;
const METHOD_NOT_FOUND: i64 = -32601;

/// Dropping it ends the program. `Q` is what the runner keeps about a question until it is answered.
pub struct Peer<'a, Q> {
    /// `None` once it has exited.
    program: Option<Running>,
    idle: Duration,
    requests_sent: u64,
    open_questions: FuturesUnordered<BoxFuture<'a, (Q, Permit)>>,
}

pub enum Incoming<Q> {
    Response {
        id: Value,
        outcome: Result<Value, Refusal>,
    },
    Notification {
        method: String,
        params: Value,
    },
    /// The program waits for [`Peer::respond`] or [`Peer::decline`].
    Request {
        id: Value,
        method: String,
        params: Value,
    },
    /// A question that was given to [`Peer::await_permit`] has its answer.
    Answered(Q, Permit),
}

/// The program's error in answer to a request.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Refusal {
    pub code: i64,
    pub message: String,
    pub data: Value,
}

#[derive(Deserialize)]
struct Line {
    id: Option<Value>,
    method: Option<String>,
    #[serde(default)]
    params: Value,
    #[serde(default)]
    result: Value,
    error: Option<Refusal>,
}

impl<'a, Q: Send + 'a> Peer<'a, Q> {
    pub fn start(mut command: Command, idle: Duration) -> Result<Self, Fault> {
        command.stdin(std::process::Stdio::piped());
        let program = Some(Running::start(command, LONGEST_LINE)?);
        Ok(Self { program, idle, requests_sent: 0, open_questions: FuturesUnordered::new() })
    }

    /// Returns the id that its [`Incoming::Response`] will have.
    pub async fn request(&mut self, method: &str, params: Value) -> Value {
        self.requests_sent += 1;
        let id = Value::from(self.requests_sent);
        self.send(json!({"id": id, "method": method, "params": params})).await;
        id
    }

    /// A request and its response, for setting up: whatever else comes meanwhile is passed over.
    pub async fn call(
        &mut self,
        method: &str,
        params: Value,
    ) -> Result<Result<Value, Refusal>, Fault> {
        let ours = self.request(method, params).await;
        loop {
            match self.next(false).await? {
                Incoming::Response { id, outcome } if id == ours => return Ok(outcome),
                Incoming::Request { id, .. } => self.decline(id).await,
                _ => {}
            }
        }
    }

    pub async fn notify(&mut self, method: &str, params: Value) {
        self.send(json!({"method": method, "params": params})).await;
    }

    pub async fn respond(&mut self, id: Value, result: Value) {
        self.send(json!({"id": id, "result": result})).await;
    }

    /// Answers a request whose method we do not have.
    pub async fn decline(&mut self, id: Value) {
        let error = json!({"code": METHOD_NOT_FOUND, "message": "callsheet has no such method"});
        self.send(json!({"id": id, "error": error})).await;
    }

    /// Waits for `permit` while the program's output goes on being read.
    pub fn await_permit(&mut self, question: Q, permit: BoxFuture<'a, Permit>) {
        self.open_questions.push(Box::pin(async move { (question, permit.await) }));
    }

    /// Fails if the program exits, or is silent for too long with nothing to wait for.
    pub async fn next(&mut self, a_tool_runs: bool) -> Result<Incoming<Q>, Fault> {
        let may_be_silent = a_tool_runs || !self.open_questions.is_empty();
        let gone = |why: String| Fault::new(FaultKind::Passing, why).billed();
        while let Some(program) = &mut self.program {
            let line = tokio::select! {
                biased;
                Some((question, permit)) = self.open_questions.next() => {
                    return Ok(Incoming::Answered(question, permit));
                }
                line = program.line() => line?,
                () = tokio::time::sleep(self.idle), if !may_be_silent => {
                    let idle = humantime::format_duration(self.idle);
                    return Err(gone(format!("the program printed nothing for {idle}")));
                }
            };
            let Some(line) = line else { break };
            // Programs also print banners and logs there.
            if let Some(incoming) = serde_json::from_str(&line).ok().and_then(Line::meaning) {
                return Ok(incoming);
            }
        }
        Err(gone(match self.program.take() {
            Some(program) => {
                format!("before its turn was over, the program {}", program.finish().await)
            }
            None => "the program has ended".into(),
        }))
    }

    /// Lets the program save its session and exit.
    pub async fn finish(self) {
        drop(self.open_questions);
        if let Some(program) = self.program {
            program.finish().await;
        }
    }

    /// If the program has stopped reading, [`Self::next`] will tell.
    async fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        if let Some(program) = &mut self.program {
            let _ = timeout(self.idle, program.say(&message.to_string())).await;
        }
    }
}

impl Line {
    fn meaning<Q>(self) -> Option<Incoming<Q>> {
        let Self { id, method, params, result, error } = self;
        Some(match (id, method) {
            (Some(id), Some(method)) => Incoming::Request { id, method, params },
            (None, Some(method)) => Incoming::Notification { method, params },
            (Some(id), None) => Incoming::Response { id, outcome: error.map_or(Ok(result), Err) },
            (None, None) => return None,
        })
    }
}
