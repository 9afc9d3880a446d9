//! Whether a turn gave a reply. Claude Code's own word for it cannot be taken: it reports `success`
//! after an API error, and an error after a whole answer that reached its spending limit.

use serde_json::json;

use super::exchange::Halt;
use super::transcript::Transcript;
use super::wire::Summary;
use crate::domain::conversation::{Reply, Stop};
use crate::domain::fault::{Fault, FaultKind, Spent};
use crate::domain::text::{Text, abridge};
use crate::runners::TurnResult;
use crate::runners::http::fault_in_reply;
use crate::runners::outside::launch::Exit;

pub fn judge(
    summary: &Summary,
    halt: Option<Halt>,
    transcript: &Transcript<'_>,
    wants_object: bool,
    spent: Spent,
) -> TurnResult {
    let reply = |stop, text: &str| {
        Ok(Reply { stop, usage: spent.usage, cost: spent.cost, ..Reply::saying(Text::new(text)) })
    };
    let fail = |fault: Fault| Err(fault.having_spent(spent));
    let fault = |kind, why: &str| fail(Fault::new(kind, why));
    let ending_with = |last: &str| format!("{}{last}", transcript.cut_off);
    let stop_reason = summary.stop_reason.as_deref();

    match halt {
        Some(Halt::Deferred) => fault(FaultKind::Deferred, "Claude Code waits for an approval"),
        Some(Halt::Question(question)) => {
            reply(Stop::Finished, format!("{}\n\n{question}", transcript.text).trim_start())
        }
        None if summary.subtype == "error_max_budget_usd" => match &transcript.answer {
            Some(answer) => reply(Stop::Finished, &answer.to_string()),
            None if !wants_object && stop_reason == Some("end_turn") => {
                reply(Stop::Finished, &ending_with(&transcript.text))
            }
            None => fault(FaultKind::SliceSpent, "Claude Code has spent its slice of the budget"),
        },
        None if stop_reason == Some("refusal") => reply(Stop::Refused, &transcript.text),
        None if summary.is_error || summary.subtype != "success" => {
            fail(failure(summary, transcript.error.as_deref()))
        }
        None if let Some(tool) = unheard_tool(summary, transcript) => fault(
            FaultKind::Passing,
            &format!("Claude Code could not ask whether it may use {tool}, and went on without it"),
        ),
        None if wants_object => match &summary.structured_output {
            Some(answer) => reply(Stop::Finished, &answer.to_string()),
            None => fault(FaultKind::Rejected, "Claude Code ended with no structured output"),
        },
        None => reply(Stop::Finished, &ending_with(summary.result.as_deref().unwrap_or_default())),
    }
}

/// A tool that was denied although nobody had refused it.
fn unheard_tool<'a>(summary: &'a Summary, transcript: &Transcript<'_>) -> Option<&'a str> {
    let mut denials = summary.permission_denials.iter();
    let denial = denials.find(|denial| transcript.unheard.contains(&denial.tool_use_id))?;
    Some(&denial.tool_name)
}

fn failure(summary: &Summary, error: Option<&str>) -> Fault {
    let said = summary.result.iter().chain(&summary.errors).next().unwrap_or(&summary.subtype);
    let message = format!("Claude Code: {}", abridge(said, 600));
    let with_status = |status: u16| {
        fault_in_reply(&json!({"status": status, "type": error, "message": message}).to_string())
    };
    match (error, summary.api_error_status) {
        _ if said.starts_with("No conversation found") => {
            Fault::new(FaultKind::SessionLost, message)
        }
        (Some("authentication_failed"), _) => Fault::new(
            FaultKind::Fatal,
            format!("{message}; check its key, or sign in with `claude auth login`"),
        ),
        (_, Some(status)) => with_status(status),
        (Some("server_error"), None)
            if said.contains("ECONNREFUSED") || said.contains("ENOTFOUND") =>
        {
            Fault::new(FaultKind::Unreachable, message)
        }
        (Some("server_error" | "unknown"), None) => with_status(500),
        (Some("rate_limit"), None) => with_status(429),
        (_, None) => with_status(400),
    }
}

/// It went without a summary. If it had not even begun, it will not the next time either.
pub fn crash(exit: &Exit, had_begun: bool) -> Fault {
    let why = format!("Claude Code {exit}");
    match had_begun {
        true => Fault::new(FaultKind::Passing, why).billed(),
        false => {
            let next = "check its `command` and `args`, or run `claude update`";
            Fault::new(FaultKind::Fatal, format!("{why}; {next}"))
        }
    }
}
