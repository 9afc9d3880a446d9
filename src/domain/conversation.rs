//! What agents and models say to each other, in no provider's dialect.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::money::{Usage, Usd};
use super::tags::Tag;
use super::text::{Json, Text};

/// One message of a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Message {
    /// A prompt.
    User(Text),
    /// The model's.
    Assistant(Arc<Reply>),
    /// The result of one of its calls.
    Tool(Arc<ToolResult>),
}

impl Message {
    /// About how many bytes it takes in a request, never fewer than its text has.
    pub(crate) fn bytes(&self) -> usize {
        const FRAMING: usize = 24;
        let json = |json: &Option<Json>| json.as_ref().map_or(0, |json| json.get().len());
        FRAMING
            + match self {
                Self::User(text) => text.quoted().len(),
                Self::Tool(result) => result.call_id.len() + result.text.quoted().len(),
                Self::Assistant(reply) => {
                    let calls = reply.calls.iter().map(|call| {
                        let named = FRAMING + call.id.len() + call.name.len();
                        named + call.arguments.get().len() + json(&call.echo)
                    });
                    reply.text.quoted().len() + json(&reply.echo) + calls.sum::<usize>()
                }
            }
    }
}

/// A model's whole reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// What it said.
    pub text: Text,
    /// The tools that it wants run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    /// Why it ended.
    pub stop: Stop,
    /// `None` if the provider did not say, which is not the same as nothing.
    pub usage: Option<Usage>,
    /// The provider's own figure if it gave one, else from the price.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<Usd>,
    /// Reasoning state that the same provider wants back unchanged. Only its runner reads it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub echo: Option<Json>,
    /// The model's context window, from a back end that only knows it once the model is loaded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<u64>,
    /// Those that were taken out of its text, and act.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) tags: Vec<Tag>,
}

impl Reply {
    /// A finished reply with no calls, of unknown usage.
    pub fn saying(text: Text) -> Self {
        let (calls, stop) = (Vec::new(), Stop::Finished);
        Self {
            text,
            calls,
            stop,
            usage: None,
            cost: None,
            echo: None,
            window: None,
            tags: Vec::new(),
        }
    }
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stop {
    /// The model had said all.
    Finished,
    /// The output limit cut it short. Such a reply holds no calls.
    Length,
    /// The model declined, or the provider's filter stepped in.
    Refused,
}

/// A model's call of a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// Not empty, and unique within its reply.
    pub id: String,
    /// The tool's.
    pub name: String,
    /// Always an object, since servers refuse a history that holds anything else.
    pub arguments: Json,
    /// What the model wrote instead of an object, if it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) malformed: Option<String>,
    /// As [`Reply::echo`], for this call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub echo: Option<Json>,
}

impl ToolCall {
    /// `id` must be unique within its reply.
    pub fn new(id: &str, name: &str, arguments: &Map<String, Value>) -> Self {
        Self {
            id: id.into(),
            name: name.into(),
            arguments: Json::of(arguments),
            malformed: None,
            echo: None,
        }
    }
}

/// What came of a [`ToolCall`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolResult {
    /// The call's id.
    pub call_id: String,
    /// The tool's.
    pub name: String,
    /// What the model is told.
    pub text: Text,
    /// Whether the call failed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
    /// The call was cut short, or never made.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub interrupted: bool,
}

impl ToolResult {
    /// From what came of the call, or what was wrong with it.
    pub(crate) fn of(call: &ToolCall, outcome: Result<String, String>) -> Self {
        let (text, is_error) = match outcome {
            Ok(text) if text.trim().is_empty() => ("(empty)".into(), false),
            Ok(text) => (text, false),
            Err(problem) => (format!("Error: {problem}"), true),
        };
        let (call_id, name) = (call.id.clone(), call.name.clone());
        Self { call_id, name, text: Text::new(&text), is_error, interrupted: false }
    }

    /// For a call that changes things, and whose process or machine has gone.
    pub(crate) fn unknown(call: &ToolCall) -> Self {
        let text = "This call was interrupted, so its outcome is unknown: it may have run fully, in \
                    part or not at all. It was not run again. Check before you repeat it.";
        Self::interrupted(call, text)
    }

    pub(crate) fn interrupted(call: &ToolCall, text: &str) -> Self {
        let (call_id, name) = (call.id.clone(), call.name.clone());
        Self { call_id, name, text: Text::new(text), is_error: true, interrupted: true }
    }
}
