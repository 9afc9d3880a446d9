use serde_json::json;

use crate::support::*;

#[test]
fn the_prompt_and_piped_input_reach_the_model_as_they_are() {
    let server = Server::echo();
    let line = "echo '{% raw' | callsheet ask 'What is {{ x }}?' --system 'Be {brief}' --param temperature=0";
    assert_eq!(Project::new(&server).shell(line).exits(0).out, "What is {{ x }}?\n\n{% raw\n");
    let call = &server.calls()[0];
    assert_eq!(call.said_by("system"), ["Be {brief}"]);
    assert_eq!(
        (&call.body["temperature"], call.body["tools"].as_array().unwrap().len()),
        (&json!(0), 3)
    );
    assert!(call.headers.contains(&format!("authorization: bearer {KEY}")));
}

#[test]
fn the_report_has_usage_and_cost_and_an_unknown_cost_is_null() {
    let project = Project::new(&Server::echo());
    let report = project.run("ask hi --json --model priced").exits(0).json();
    assert_eq!(
        (&report["status"], &report["output"], &report["cost_usd"]),
        (&json!("ok"), &json!("hi"), &json!(0.015))
    );
    assert_eq!(
        report["usage"],
        json!({"input_tokens": 10, "output_tokens": 5, "cache_read_tokens": 0, "cache_write_tokens": 0})
    );
    assert_eq!(report["items"], json!({"total": 1, "ok": 1, "failed": 0, "reused": 0}));
    assert_eq!(project.run("ask hi --json").json()["cost_usd"], json!(null));
    assert_eq!(
        project.run("ask hi --json -m openai/gpt-4o-mini").json()["cost_usd"],
        json!(0.0000045)
    );
}

#[test]
fn a_wrong_shape_is_asked_again_with_the_reason() {
    let server = Server::replies([
        Response::text(r#"{"sure": "maybe"}"#),
        Response::text(r#"So: {"sure": "no"}"#),
    ]);
    let asked = Project::new(&server).run("ask hi --tools none --returns '{sure: [yes, no]}'");
    assert_eq!(asked.exits(0).json(), json!({"sure": "no"}));
    assert!(server.calls()[1].said_by("user")[1].contains("at /sure: \"maybe\" is not one of"));
    assert_eq!(server.calls()[0].body["response_format"]["json_schema"]["strict"], true);
}

#[test]
fn a_ladder_is_climbed_when_attempts_run_out() {
    let server = Server::start(|call| {
        Response::text(if call.body["model"] == "strong" { "7" } else { "1" })
    });
    let project = Project::new(&server);
    project.write("schema.json", r#"{"type": "integer", "minimum": 5}"#);
    project
        .run("ask hi --schema schema.json --attempts 3")
        .exits(1)
        .says("less than the minimum of 5");
    assert_eq!(server.count(), 3);
    assert_eq!(
        project.run("ask hi --schema schema.json -m openai/cheap,openai/strong").exits(0).out,
        "7\n"
    );
    assert!(server.calls()[5].said_by("user")[1].contains("less than the minimum"));
}

#[test]
fn what_is_not_an_answer_is_never_ok() {
    let cases = [
        (Response::unmetered(json!({"content": "Half"}), "length"), "", "cut off"),
        (Response::unmetered(json!({"content": "Half"}), "content_filter"), "", "refused"),
        (Response::text(" \n"), "", "empty"),
        (Response::tool("list_files", json!({})), "--max-turns 3", "within 3 model calls"),
        (Response::hang(), "--timeout 50ms", "timed out after 50ms"),
        (Response::error(401, "Bad key"), "", "Bad key"),
    ];
    for (response, flags, reason) in cases {
        let asked = Project::new(&Server::replies([response])).run(&format!("ask hi {flags}"));
        assert_eq!(asked.exits(1).says(reason).says("callsheet resume").out, "");
    }
}

#[test]
fn escape_sequences_do_not_reach_the_terminal_and_keys_do_not_reach_the_disk() {
    let server = Server::replies([Response::error(400, &format!("\u{1b}[2J{KEY} is bad"))]);
    let project = Project::new(&server).with("CALLSHEET_LOG", "callsheet=trace");
    let asked =
        project.run("ask 'a private prompt'").exits(1).says("[2J[key] is bad").says("agent.id=");
    assert!(!asked.err.contains('\u{1b}') && !asked.err.contains("private prompt"));
    project.shell(&format!("grep -r {KEY} \"$CALLSHEET_HOME\"")).exits(1);
    assert_eq!(project.shell("find \"$CALLSHEET_HOME/runs\" -perm -004 -o -perm -040").out, "");
}
