//! Greeting an agent, and beginning or continuing a session with it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::domain::fault::{Fault, FaultKind};
use crate::domain::ids::Digest;
use crate::domain::money::Usd;
use crate::domain::outside::BackendSession;
use crate::domain::text::{Json, abridge};
use crate::runners::outside::Turn;
use crate::runners::outside::rpc::{Peer, Refusal};
use crate::runners::outside::shared::api_fault;

const PROTOCOL_VERSION: u64 = 1;
const LOGIN_REQUIRED: i64 = -32000;

pub struct Session {
    pub id: String,
    pub carry: Carry,
    can_be_continued: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Carry {
    /// Of the whole session so far.
    pub cost: Usd,
    /// A digest of the static context that the conversation holds.
    instructions: Option<String>,
}

impl Session {
    /// What the agent replays of an old session is passed over.
    pub async fn open<'a, Q: Send + 'a>(
        peer: &mut Peer<'a, Q>,
        turn: &Turn,
    ) -> Result<Self, Fault> {
        let way_to_continue = greet(peer).await?;
        let can_be_continued = way_to_continue.is_some();
        let mut params = json!({"cwd": turn.dir.to_string_lossy(), "mcpServers": []});
        let Some(old) = &turn.briefing.session else {
            let opened = peer.call("session/new", params).await?.map_err(|it| fault_of(&it))?;
            let nameless = || Fault::new(FaultKind::Fatal, "the agent gave its session no id");
            let id = opened["sessionId"].as_str().ok_or_else(nameless)?.to_owned();
            return Ok(Self { id, carry: Carry::default(), can_be_continued });
        };
        let lost = |why: &str| {
            let why = format!("the agent cannot continue session {}: {why}", old.id);
            Fault::new(FaultKind::SessionLost, why)
        };
        params["sessionId"] = old.id.as_str().into();
        let method = way_to_continue.ok_or_else(|| lost("it loads no sessions"))?;
        // The protocol has no error for an unknown session, and each agent words its own.
        peer.call(method, params).await?.map_err(|refusal| match refusal.code {
            LOGIN_REQUIRED => fault_of(&refusal),
            _ => lost(&fault_of(&refusal).message),
        })?;
        let carry = old.carry.as_ref().and_then(|carry| carry.read().ok()).unwrap_or_default();
        Ok(Self { id: old.id.clone(), carry, can_be_continued })
    }

    pub fn announce(&self, turn: &Turn) {
        if self.can_be_continued {
            let carry = Some(Json::of(&self.carry));
            turn.host.session_is(BackendSession { id: self.id.clone(), carry });
        }
    }

    /// The protocol has no system prompt, so the context goes before the prompt.
    pub fn opening_message(&self, turn: &Turn) -> String {
        let briefing = &turn.briefing;
        let is_known = self.carry.instructions == Some(digest_of_instructions(turn));
        let instructions = if is_known { "" } else { &briefing.static_context };
        let parts = [instructions, &briefing.dynamic_context, &briefing.prompt];
        let text = parts.into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>().join("\n\n");
        // Agents run a message that begins like a command.
        match text.trim_start().starts_with(['/', '!', '$', '@']) {
            true => format!("The user says:\n{text}"),
            false => text,
        }
    }

    pub fn has_been_instructed(&mut self, turn: &Turn) {
        self.carry.instructions = Some(digest_of_instructions(turn));
    }
}

fn digest_of_instructions(turn: &Turn) -> String {
    Digest::of([turn.briefing.static_context.as_str()]).to_hex()
}

/// Gives the method by which the agent continues a session, if it has one.
async fn greet<'a, Q: Send + 'a>(peer: &mut Peer<'a, Q>) -> Result<Option<&'static str>, Fault> {
    let us = json!({"name": "callsheet", "version": env!("CARGO_PKG_VERSION")});
    let hello =
        json!({"protocolVersion": PROTOCOL_VERSION, "clientCapabilities": {}, "clientInfo": us});
    let agent: Value = peer.call("initialize", hello).await?.map_err(|it| fault_of(&it))?;
    let (version, can) = (&agent["protocolVersion"], &agent["agentCapabilities"]);
    if version != PROTOCOL_VERSION {
        let why = format!("the agent speaks ACP {version}; use a release that speaks version 1");
        return Err(Fault::new(FaultKind::Fatal, why));
    }
    let resume = can["sessionCapabilities"]["resume"].is_object().then_some("session/resume");
    Ok(resume.or((can["loadSession"] == true).then_some("session/load")))
}

pub fn fault_of(refusal: &Refusal) -> Fault {
    let details = refusal.data["details"].as_str().or(refusal.data.as_str()).unwrap_or_default();
    let message = format!("the agent says: {} {details}", refusal.message);
    let message = abridge(message.trim(), 1000);
    match refusal.code {
        LOGIN_REQUIRED => {
            let why = format!("{message}; set the agent's key, or run it yourself and log in");
            Fault::new(FaultKind::Fatal, why)
        }
        // Gemini CLI passes on the HTTP status.
        code => api_fault(u16::try_from(code).ok().filter(|code| *code >= 400), &message),
    }
}
