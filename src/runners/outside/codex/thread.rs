//! Starting or resuming a thread, and putting the turn's words into it.

use serde_json::{Value, json};

use super::Peer;
use super::carry::Carry;
use crate::domain::fault::{Fault, FaultKind};
use crate::domain::ids::Digest;
use crate::domain::outside::BackendSession;
use crate::domain::text::Json;
use crate::runners::outside::Turn;
use crate::runners::outside::rpc::Refusal;

const NO_SUCH_THREAD: [&str; 3] = ["no rollout found", "invalid session id", "thread not found"];

pub struct Thread {
    pub id: String,
    pub carry: Carry,
}

impl Thread {
    pub fn session(&self) -> BackendSession {
        BackendSession { id: self.id.clone(), carry: Some(Json::of(&self.carry)) }
    }

    /// The parameters of a `thread/inject_items` that adds these messages, each with its role.
    pub fn injection(&self, messages: &[(&str, &str)]) -> Value {
        let item = |(role, text): &(&str, &str)| json!({"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]});
        let said = messages.iter().filter(|(_, text)| !text.is_empty());
        json!({"threadId": self.id, "items": said.map(item).collect::<Value>()})
    }
}

/// The thread that it returns ends with the prompt.
pub async fn open(peer: &mut Peer<'_>, turn: &Turn, mut settings: Value) -> Result<Thread, Fault> {
    greet(peer).await?;
    let briefing = &turn.briefing;
    let context = Digest::of([briefing.static_context.as_str()]).to_hex();
    let (method, carry) = match &briefing.session {
        None => ("thread/start", Carry { context: context.clone(), ..Carry::default() }),
        Some(session) => {
            settings["threadId"] = session.id.as_str().into();
            settings["excludeTurns"] = true.into();
            let carry = session.carry.as_ref().and_then(|carry| carry.read().ok());
            ("thread/resume", carry.unwrap_or_default())
        }
    };
    let opened = peer.call(method, settings).await?.map_err(refused)?;
    let Some(id) = opened["thread"]["id"].as_str() else {
        return Err(Fault::new(FaultKind::Fatal, "Codex named no thread; update it"));
    };

    // A resumed thread keeps the instructions that it began with.
    let new_context = match briefing.static_context.as_str() {
        _ if carry.context == context => String::new(),
        "" => "The instructions that this conversation was given earlier no longer apply.".into(),
        text => format!("These instructions replace those given earlier:\n\n{text}"),
    };
    let thread = Thread { id: id.into(), carry: Carry { context, ..carry } };
    // As a turn's input, a prompt's `$name` would load the skill of that name.
    let words = thread.injection(&[
        ("developer", &new_context),
        ("user", &briefing.dynamic_context),
        ("user", &briefing.prompt),
    ]);
    peer.call("thread/inject_items", words).await?.map_err(refused)?;
    turn.host.session_is(thread.session());
    Ok(thread)
}

async fn greet(peer: &mut Peer<'_>) -> Result<(), Fault> {
    let client = json!({"clientInfo": {"name": "callsheet", "version": env!("CARGO_PKG_VERSION")}});
    // Bad `args` or a broken config.toml end it here, and would do so every time.
    let never_started = |fault: Fault| Fault::new(FaultKind::Fatal, fault.message);
    peer.call("initialize", client).await.map_err(never_started)?.map_err(refused)?;
    peer.notify("initialized", json!({})).await;
    Ok(())
}

fn refused(Refusal { message, .. }: Refusal) -> Fault {
    match NO_SUCH_THREAD.iter().any(|words| message.contains(words)) {
        true => Fault::new(FaultKind::SessionLost, message),
        false => Fault::new(
            FaultKind::Fatal,
            format!("Codex cannot open a thread: {message}; check its version and its config.toml"),
        ),
    }
}
