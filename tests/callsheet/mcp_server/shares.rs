//! One budget and one concurrency for all of a server's runs.

use serde_json::json;

use super::{Client, map_of};
use crate::support::*;

/// Each call of its default model reserves a cent, and costs half of that.
fn metered(server: &Server) -> Project {
    let project = Project::new(server).with("CALLSHEET_MODEL", "cent");
    project.configure(
        "[models.cent]\nprovider = 'openai'\nmodel = 'test'\nmax_output_tokens = 10\n\
         price = { input = 0, output = 1000 }",
    );
    project
}

#[test]
fn calls_at_once_spend_one_budget_between_them() {
    let server = Server::start(|call| Response::text(call.prompt()).using(10, 10));
    let project = metered(&server);
    let mut client = Client::start(&project, "--budget 0.05");
    let calls = ["a", "b", "c"].map(|name| {
        client.begin("map", map_of(vec![name; 4], json!({"budget_usd": 0.03, "concurrency": 2})))
    });
    calls.into_iter().for_each(|id| drop(client.answer(id)));
    assert_eq!(server.count(), 5);
    client.is_refused("ask", json!({"prompt": "go", "budget_usd": 9}), "larger --budget");
}

#[test]
fn a_pipeline_cannot_raise_the_budget_of_the_settings() {
    let server = Server::echo();
    let project = metered(&server).with("CALLSHEET_BUDGET", "0.01");
    project.write("p.yaml", "budget: 100\nsteps: {a: {for_each: [a, b, c], prompt: '{{ item }}'}}");
    let ran = Client::start(&project, "").call("run", json!({"pipeline": "p.yaml"}));
    assert_eq!((&ran["status"], server.count()), (&json!("paused"), 1));
}

#[test]
fn a_cost_that_never_became_known_counts_in_full() {
    let server = Server::replies([Response::unmetered(json!({"content": "hi"}), "stop")]);
    let asked =
        Client::start(&metered(&server), "--budget 0.05").call("ask", json!({"prompt": "go"}));
    assert_eq!(asked["budget_free_usd"], 0.04);
}

#[test]
fn a_run_that_waits_for_the_user_keeps_its_share() {
    let server = Server::start(|call| match call.turn() {
        0 => Response::tool("write_file", json!({"path": "note.txt", "content": "hi"})),
        _ => Response::text("written"),
    });
    let project = metered(&server);
    let mut client = Client::start(&project, "--budget 0.05 --tools write_file");
    let waiting = client.call("ask", json!({"prompt": "go"}));
    let run = waiting["run"].as_str().unwrap();
    assert_eq!((&waiting["status"], &waiting["budget_free_usd"]), (&json!("waiting"), &json!(0.0)));
    assert!(waiting["next"].as_str().unwrap().contains(&format!("callsheet approve {run}")));
    client.is_refused("ask", json!({"prompt": "go"}), &format!("run {run} keeps its part"));
    assert!(!project.path("note.txt").exists());

    project.run(&format!("approve {run}")).exits(0);
    let done = client.wait(&waiting["run"]);
    assert_eq!((&done["status"], &done["budget_free_usd"]), (&json!("ok"), &json!(0.04)));
    assert_eq!(project.read("note.txt"), "hi");

    let another = client.call("ask", json!({"prompt": "go"}));
    let cancelled = client.call("cancel", json!({"run": another["run"]}));
    assert_eq!(
        (&cancelled["status"], &cancelled["budget_free_usd"]),
        (&json!("cancelled"), &json!(0.035))
    );
    project.run(&format!("approve {}", another["run"])).exits(2).says("waits for no approval");
}

#[test]
fn runs_take_turns_when_no_agent_is_free() {
    let (server, gate) = Server::gated();
    let project = Project::new(&server);
    let mut client = Client::start(&project, "--concurrency 2");
    let wide =
        client.call("map", map_of(echoes(5), json!({"background": true, "concurrency": 50})));
    server.wait_for(2);
    let in_line = client.begin("ask", json!({"prompt": "last"}));
    let holder = wide["run"].as_str().unwrap();
    client.is_refused("ask", json!({"prompt": "now", "background": true}), holder);
    assert_eq!(server.count(), 2);
    gate.open();
    assert_eq!(client.finish(in_line)["output"], "last");
    assert_eq!(server.calls()[5].prompt(), "last");
}
