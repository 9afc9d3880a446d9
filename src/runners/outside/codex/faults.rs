//! What a failed turn means.

use serde_json::Value;

use crate::domain::fault::{Fault, FaultKind};
use crate::domain::text::abridge;
use crate::runners::http::{fault_in_reply, refusal};

/// From the `error` of a turn.
pub fn of_turn(error: &Value) -> Fault {
    let message = error["message"].as_str().unwrap_or("the turn failed, and Codex gave no reason");
    // The cause is a name, or an object whose one key is its name.
    let cause = &error["codexErrorInfo"];
    let detailed = cause.as_object().and_then(|cause| cause.iter().next());
    let name = detailed.map(|(name, _)| name.as_str()).or(cause.as_str()).unwrap_or_default();
    let status =
        detailed.and_then(|(_, detail)| detail["httpStatusCode"].as_u64()?.try_into().ok());
    let kind = match name {
        _ if let Some(status) = status => refusal(status, None, message).kind,
        "contextWindowExceeded" => FaultKind::Overflow,
        "rateLimitExceeded" => FaultKind::Throttled,
        "unauthorized" | "modelNotFound" | "usageLimitExceeded" => FaultKind::Fatal,
        _ if name.ends_with("SpendLimitExceeded") => FaultKind::Fatal,
        _ if message.starts_with("Missing environment variable") => FaultKind::Fatal,
        _ if name.ends_with("ConnectionFailed") || message.contains("error sending request") => {
            FaultKind::Unreachable
        }
        "badRequest"
        | "tooManyDenials"
        | "sessionBudgetExceeded"
        | "inferenceHookDenied"
        | "cyberPolicy"
        | "bioPolicy"
        | "misalignmentPolicyViolation" => FaultKind::Rejected,
        // Codex passes on the body of a 400 as it is.
        _ if message.starts_with('{') => return refusal(400, None, message),
        _ => fault_in_reply(message).kind,
    };
    Fault::new(kind, abridge(message, 600))
}
