//! `callsheet mcp`.

mod client;
mod guards;
mod shares;

use client::Client;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::docs::blocks;
use crate::support::*;

const MANUAL: &str = "docs/mcp-server.md";

/// The arguments of a `map` whose prompts are its items, with `more` besides.
fn map_of(items: impl Into<Value>, mut more: Value) -> Value {
    (more["prompt"], more["items"]) = ("{{ item }}".into(), items.into());
    more
}

fn field(list: &Value, name: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

#[test]
fn it_lists_its_tools_and_tells_its_terms() {
    let project = Project::new(&Server::echo());
    let mut client = Client::start(&project, "--model priced --budget 5 --tools none -j 3");
    for term in ["Models: priced", "tools: none", "3 agents at once and $5.00"] {
        assert!(client.instructions.contains(term), "{}", client.instructions);
    }
    let id = client.request("tools/list", json!({}));
    let tools = &client.answer(id)["result"]["tools"];
    assert_eq!(field(tools, "name"), ["ask", "map", "run", "status", "results", "cancel"]);
    let map = &tools[1]["inputSchema"];
    assert_eq!(map["required"], json!(["prompt"]));
    assert_eq!(map["properties"]["budget_usd"]["type"], "number");

    let id = client.begin("approve", json!({}));
    assert_eq!(client.answer(id)["error"]["code"], -32602);
    assert_eq!(client.leave(None), Some(0));
}

#[test]
fn bad_flags_stop_it_before_it_serves() {
    let project = Project::new(&Server::echo());
    project.run("mcp --tools shel").exits(2).says("did you mean `shell`");
    project.run("mcp --budget 1").exits(2).says("price");
    project.run("mcp --trust missing.yaml").exits(2).says("missing.yaml");
    assert_eq!(project.run("mcp").exits(0).out, "");
}

#[test]
fn it_asks_maps_and_runs() {
    let server = Server::echo();
    let project = Project::new(&server);
    project.rows(2).write(
        "p.yaml",
        "inputs: {who: {}}\nsteps: {a: {prompt: 'hi {{ inputs.who }}'}, b: {prompt: '{{ steps.a.output }}!'}}",
    );
    let mut client = Client::start(&project, "");
    let typed = client.call("ask", json!({"prompt": r#"{"n": 7}"#, "returns": {"n": "integer"}}));
    assert_eq!((&typed["status"], &typed["output"]), (&json!("ok"), &json!({"n": 7})));
    assert_eq!(server.calls()[0].tools(), ["list_files", "read_file", "search"]);

    let items = vec!["a", "{{ 6 * 7 }}"];
    assert_eq!(
        field(&client.call("map", map_of(items.clone(), json!({})))["rows"], "output"),
        items
    );
    let of_a_file = json!({"prompt": "{{ item }}", "file": "rows.txt", "output": "out.jsonl"});
    assert_eq!(field(&client.call("map", of_a_file)["rows"], "output"), echoes(2));
    assert_eq!(column(&project.read("out.jsonl"), "output"), echoes(2));
    let of_files = client.call("map", json!({"prompt": "{{ item.path }}", "glob": "*.txt"}));
    assert_eq!(field(&of_files["rows"], "output"), ["rows.txt"]);

    let ran = client.call("run", json!({"pipeline": "p.yaml", "inputs": {"who": "you"}}));
    assert_eq!(ran["output"], "hi you!");
    assert_eq!(client.call("status", json!({}))["runs"][0]["run"], ran["run"]);
    project.replays();
}

#[test]
fn mistakes_and_failures_are_tool_errors_that_say_what_to_do() {
    let server = Server::replies([Response::error(400, "not today")]);
    let project = Project::new(&server);
    let mut client = Client::start(&project, "");
    client.is_refused("ask", json!({}), "missing field `prompt`");
    client.is_refused("ask", json!({"prompt": "go", "budget": 1}), "no argument `budget`");
    client.is_refused("ask", json!({"prompt": "go", "budget_usd": -1}), "sum of dollars");
    client.is_refused("map", json!({"prompt": "go"}), "exactly one of");
    client.is_refused("map", json!({"prompt": "{{ item.b }}", "items": [{"a": 1}]}), "`b`");
    assert_eq!(server.count(), 0);
    client.is_refused("ask", json!({"prompt": "go"}), "not today");
}

#[test]
fn results_come_in_pages_of_a_bounded_size() {
    let long = "é".repeat(15_000);
    let answer = long.clone();
    let server = Server::start(move |call| match call.prompt() {
        "row 1" => Response::text(&answer),
        "row 2" => Response::error(400, "not this one"),
        prompt => Response::text(&format!("{prompt:-<1000}")),
    });
    let project = Project::new(&server);
    let mut client = Client::start(&project, "");
    let mut page = client.call("map", map_of(echoes(50), json!({})));
    let (run, mut items) = (page["run"].clone(), field(&page["rows"], "item"));
    assert!(items.len() < 50 && page["rows"][1]["cut"].is_string(), "{page}");
    while !page["next_offset"].is_null() {
        assert!(page.to_string().len() < 22_000);
        page = client.call("results", json!({"run": run, "offset": page["next_offset"]}));
        items.extend(field(&page["rows"], "item"));
    }
    assert_eq!(items, echoes(50));

    let failed = client.call("results", json!({"run": run, "only_failed": true}));
    assert_eq!(field(&failed["rows"], "row"), [2]);
    assert_eq!(client.call("results", json!({"run": run, "limit": 1}))["next_offset"], 1);
    let first = client.call("results", json!({"run": run, "row": 1}));
    let rest =
        client.call("results", json!({"run": run, "row": 1, "offset": first["next_offset"]}));
    assert_eq!([&first, &rest].map(|it| it["output"].as_str().unwrap()).concat(), long);
}

#[test]
fn progress_rises_and_cancelling_the_request_cancels_the_run() {
    let (server, gate) = (Server::echo(), Gate::default());
    let held = gate.clone();
    server.rescript(move |call| {
        held.wait();
        if call.prompt() == "quick" { Response::text("done") } else { Response::hang() }
    });
    let project = Project::new(&server);
    let mut client = Client::start(&project, "");
    let arguments = map_of(vec!["quick", "slow"], json!({}));
    let call = json!({"name": "map", "arguments": arguments, "_meta": {"progressToken": "p"}});
    let id = client.request("tools/call", call);
    let first = client.receive(|it| it["method"] == "notifications/progress");
    assert_eq!(
        (&first["params"]["progressToken"], first["params"]["progress"].as_f64()),
        (&json!("p"), Some(0.0))
    );
    gate.open();
    let next = client.receive(|it| it["params"]["progress"].as_f64() >= Some(1.0));
    assert_eq!(next["params"]["total"].as_f64(), Some(2.0));

    client.notify("notifications/cancelled", json!({"requestId": id}));
    let ended = client.wait(&project.latest()["run"]);
    assert_eq!((&ended["status"], &ended["items"]["ok"]), (&json!("cancelled"), &json!(1)));
}

#[test]
fn a_background_run_can_be_awaited_or_cancelled() {
    let (server, gate) = Server::gated();
    let project = Project::new(&server);
    let mut client = Client::start(&project, "");
    let [kept, dropped] = ["kept", "dropped"].map(|item| {
        let started = client.call("map", map_of(vec![item], json!({"background": true})));
        assert_eq!(started["status"], "running");
        started["run"].clone()
    });
    assert_eq!(client.call("cancel", json!({"run": dropped}))["status"], "cancelled");
    assert_eq!(client.call("status", json!({"run": kept, "wait_seconds": 0}))["status"], "running");
    gate.open();
    assert_eq!(client.wait(&kept)["status"], "ok");
    assert_eq!(client.call("results", json!({"run": kept}))["rows"][0]["output"], "kept");
}

#[test]
fn its_runs_end_with_it_and_can_be_resumed() {
    for (signal, background) in [(None, true), (None, false), (Some(Signal::TERM), false)] {
        let server = Server::replies([Response::hang(), Response::text("at last")]);
        let project = Project::new(&server);
        let mut client = Client::start(&project, "");
        client.begin("map", map_of(vec!["a"], json!({"background": background})));
        server.wait_for(1);
        // Only once this is answered is the run sure to be among the server's.
        while client.call("status", json!({}))["runs"] == json!([]) {}
        assert_eq!(client.leave(signal), Some(0));
        assert_eq!(project.latest()["status"], "cancelled");
        project.run("resume").exits(0).prints("at last");
    }
}

#[test]
fn the_manuals_examples_work() {
    let [settings, call] = &blocks(MANUAL, "json")[..] else { panic!("two examples") };
    let [settings, call] = [settings, call].map(|it| serde_json::from_str::<Value>(it).unwrap());
    let project = Project::new(&Server::replies([Response::text(r#"{"kind": "bug"}"#)]));
    let words = settings["mcpServers"]["callsheet"]["args"].as_array().unwrap();
    let flags: Vec<&str> = words[1..].iter().map(|word| word.as_str().unwrap()).collect();
    let mapped = Client::start(&project, &flags.join(" ")).call("map", call);
    assert_eq!(mapped["rows"][1]["output"]["kind"], "bug");
}
