//! The dashboard: its summaries over HTTP, and the page itself in Chromium.

mod chromium;
mod page;
mod summaries;

use serde_json::json;

use crate::support::*;

/// Echoes, but refuses every row whose number ends in 7.
fn refuse_sevens(call: &Request) -> Response {
    match call.prompt().ends_with('7') {
        true => Response::error(400, "no sevens here"),
        false => Response::text(call.prompt()),
    }
}

/// Given `lead`, it starts a child, whose answer is `found it`.
fn delegate(call: &Request) -> Response {
    match (call.prompt(), call.turn()) {
        ("lead", 0) => Response::tool("agent", json!({"prompt": "look", "description": "scout"})),
        ("lead", _) => Response::text("all done"),
        _ => Response::text("found it"),
    }
}

/// Its step `sum` needs `each`, which goes through `rows.txt`.
const TWO_STEPS: &str = "
name: Two steps
model: priced
steps:
  each: { for_each: { file: rows.txt }, prompt: '{{ item }}' }
  sum: { prompt: '{{ steps.each.output | length }} answers' }
";
