use serde_json::json;

use crate::support::*;

#[test]
fn live_events_are_the_stored_ones_with_deltas_in_their_places() {
    let server = Server::start(|call| match call.said_by("tool").len() {
        0 => Response::tool("list_files", json!({})),
        _ => Response::text(call.prompt()),
    });
    let project = Project::new(&server);
    let live = lines(&project.rows(20).map("--tools list_files --events -j 2").exits(0).out);
    let stored: Vec<_> = live.iter().filter(|event| event.get("seq").is_some()).cloned().collect();
    assert_eq!(stored, lines(&project.run(&format!("logs {} --events", project.latest_id())).out));
    assert!(stored.is_sorted_by(|a, b| a["seq"].as_u64() < b["seq"].as_u64()));
    assert_eq!(
        (&live[0]["type"], &live[live.len() - 1]["output"]),
        (&json!("session_started"), &json!(echoes(20)))
    );

    let last = live.iter().find(|event| event["index"] == 19).unwrap();
    let story: Vec<_> = live
        .iter()
        .filter(|event| event["agent"] == last["agent"])
        .map(|event| event["type"].clone())
        .collect();
    let expected = "agent_started message turn_done tool_started tool_finished text message turn_done agent_finished";
    assert_eq!(story, expected.split(' ').collect::<Vec<_>>());
}

/// A failure here means that the format changed: only additions keep version 1.
#[test]
fn version_1_is_these_bytes() {
    let logs = Project::bare()
        .run(&format!("logs {} --events", repository("tests/data/format-1.db").display()));
    assert_eq!(
        logs.exits(0).out,
        std::fs::read_to_string(repository("tests/data/format-1.events.jsonl")).unwrap()
    );
}
