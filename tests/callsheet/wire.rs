//! Plays each case in `tests/data/wire-cases`, whose README has the format.

use std::collections::BTreeSet;

use base64::prelude::*;
use serde_json::Value;

use crate::support::*;

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn texts(value: &Value) -> impl Iterator<Item = &str> {
    list(value).iter().map(|text| text.as_str().unwrap())
}

fn response(script: &Value) -> Response {
    let bytes = |chunk: &Value| match chunk.as_str() {
        Some(text) => text.into(),
        None => BASE64_STANDARD.decode(chunk["base64"].as_str().unwrap()).unwrap(),
    };
    let headers = script["headers"].as_object().unwrap().iter();
    Response {
        status: script["status"].as_u64().unwrap() as u16,
        headers: headers
            .map(|(name, value)| (name.clone(), value.as_str().unwrap().into()))
            .collect(),
        chunks: list(&script["chunks"]).iter().map(bytes).collect(),
        then: script["then"].as_str().unwrap_or("close").into(),
    }
}

/// What real servers insist on: every call has an id of its own, an object for arguments, and its
/// result straight after it; and no text block is empty.
fn assert_sound(messages: &[Value]) {
    let mut open = BTreeSet::new();
    for message in messages {
        let blocks =
            |kind| list(&message["content"]).iter().filter(move |block| block["type"] == kind);
        let results = blocks("tool_result")
            .map(|block| &block["tool_use_id"])
            .chain(message.get("tool_call_id"));
        results
            .for_each(|id| assert!(open.remove(id.as_str().unwrap()), "{id} answers no open call"));
        assert!(open.is_empty() || message["role"] == "tool", "{open:?} have no result");
        assert!(blocks("text").all(|block| !block["text"].as_str().unwrap().trim().is_empty()));
        for call in blocks("tool_use").chain(list(&message["tool_calls"])) {
            let written = call["function"]["arguments"]
                .as_str()
                .map(|json| serde_json::from_str::<Value>(json).unwrap());
            let id = call["id"].as_str().unwrap();
            assert!(
                !id.is_empty()
                    && open.insert(id)
                    && written.as_ref().unwrap_or(&call["input"]).is_object()
            );
        }
    }
    assert!(open.is_empty(), "{open:?} have no result");
}

fn play(case: &Value) {
    let server = Server::replies(list(&case["responses"]).iter().map(response).collect::<Vec<_>>());
    let stalls = case["responses"][0]["then"] == "hang";
    let project =
        Project::new(&server).with("CALLSHEET_TIMEOUTS__IDLE", if stalls { "2s" } else { "2m" });
    project.write("a.txt", "ALPHA-CONTENT").write("b.txt", "BRAVO-CONTENT");
    let api = case["api"].as_str().unwrap();
    let run =
        project.run(&format!("ask 'Do the task.' --model {api}/test --tools read_file --json"));
    let (expect, report, calls) = (&case["expect"], run.json(), server.calls());

    assert_eq!(report["status"], if run.code == Some(0) { "ok" } else { "failed" });
    assert!(expect.get("exit").is_none_or(|exit| *exit == run.code.unwrap()), "{run:#?}");
    assert!(
        expect.get("requests").is_none_or(|requests| *requests == calls.len()),
        "{} calls",
        calls.len()
    );
    assert!(expect.get("usage").is_none_or(|usage| *usage == report["usage"]), "{report}");
    assert!(run.code != Some(0) || expect["answer"] == report["output"], "{report}");
    texts(&expect["stderr_contains"]).for_each(|text| assert!(run.err.contains(text), "{run:#?}"));
    calls.iter().for_each(|call| assert_sound(list(&call.body["messages"])));

    let mut last = calls.last().unwrap().clone();
    last.body.sort_all_objects();
    let sent = last.body.to_string();
    texts(&expect["last_request_contains"])
        .for_each(|text| assert!(sent.contains(text), "{text} in {sent}"));
    texts(&expect["last_request_lacks"])
        .for_each(|text| assert!(!sent.contains(text), "{text} in {sent}"));
    assert!((last.at - calls[0].at).as_secs_f64() >= expect["min_seconds"].as_f64().unwrap_or(0.0));
}

#[test]
fn every_way_that_servers_misbehave_is_handled() {
    let files = std::fs::read_dir(repository("tests/data/wire-cases"))
        .unwrap()
        .map(|file| file.unwrap().path());
    let cases: Vec<_> =
        files.filter(|file| file.extension().is_some_and(|end| end == "json")).collect();
    assert!(cases.len() >= 26);
    // A thread has its case's name, which a failure then shows.
    std::thread::scope(|scope| {
        for file in &cases {
            let thread =
                std::thread::Builder::new().name(file.file_stem().unwrap().display().to_string());
            thread
                .spawn_scoped(scope, move || {
                    play(&serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap())
                })
                .unwrap();
        }
    });
}
