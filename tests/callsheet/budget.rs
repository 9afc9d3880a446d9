use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// A provider that always uses the whole output limit. Its tally is in tokens, a thousand to the dollar.
fn billing(hangs: fn(usize) -> bool) -> (Server, Arc<AtomicU64>) {
    let billed = Arc::new(AtomicU64::new(0));
    let tally = billed.clone();
    let server = Server::start(move |call| {
        let output = call.body["max_tokens"].as_u64().unwrap();
        tally.fetch_add(100 + output, SeqCst);
        if hangs(call.number) {
            Response::hang()
        } else {
            Response::text(call.prompt()).using(100, output)
        }
    });
    (server, billed)
}

#[test]
fn the_run_pauses_under_its_cap_and_goes_on_with_more() {
    let (server, billed) = billing(|_| false);
    let project = Project::new(&server);
    let report = project
        .rows(30)
        .map("-m priced --param max_tokens=900 --budget 10.5 --json")
        .exits(3)
        .says("--budget")
        .json();
    assert_eq!(
        (billed.load(SeqCst), &report["cost_usd"], &report["items"]["ok"]),
        (10_000, &json!(10.0), &json!(10))
    );
    project.run("resume").exits(3);
    assert_eq!(billed.load(SeqCst), 10_000);
    assert_eq!(project.run("resume --budget 31").exits(0).column("output"), echoes(30));
    assert_eq!(server.count(), 30);
    project
        .run(&format!("show {}", project.latest_id()))
        .prints("map   priced  primary  30     3,000  0       27,000  $30.00");
}

#[test]
fn calls_lost_in_a_crash_stay_counted() {
    let (server, billed) = billing(|number| number < 4);
    let project = Project::new(&server);
    let running =
        project.rows(30).start(&format!("{MAP} -m priced --param max_tokens=900 --budget 10 -j 4"));
    server.wait_for(4);
    running.signal(Signal::KILL);
    let report = project.run("resume --json").exits(3).says("unconfirmed").json();
    assert!(report["unconfirmed_usd"].as_f64().unwrap() >= 4.0, "{report}");
    assert_eq!((billed.load(SeqCst), &report["items"]["ok"]), (9_000, &json!(5)));
}

#[test]
fn a_refusal_costs_nothing_and_missing_usage_costs_the_reservation() {
    let silent = Response::unmetered(json!({"content": "hi"}), "stop");
    let server =
        Server::replies([Response::error(500, "Oops"), Response::error(500, "Oops"), silent]);
    let project = Project::new(&server);
    let report = project
        .rows(9)
        .map("-m priced --param max_tokens=800 --budget 2 -j 1 --json")
        .exits(3)
        .json();
    assert_eq!(
        (&report["items"]["ok"], &report["cost_usd"], server.count()),
        (&json!(2), &json!(null), 4)
    );
}

#[test]
fn a_reply_cut_off_by_the_default_limit_is_asked_again_with_more() {
    let server = Server::replies([
        Response::unmetered(json!({"content": "Ha"}), "length").using(9, 4096),
        Response::text("Whole"),
    ]);
    assert_eq!(Project::new(&server).run("ask hi -m priced --budget 50").exits(0).out, "Whole\n");
    assert_eq!(
        server.calls().iter().map(|call| call.body["max_tokens"].clone()).collect::<Vec<_>>(),
        [4096, 16_384]
    );
}

#[test]
fn a_proxy_that_adds_its_own_prompt_is_allowed_for_even_after_a_resume() {
    let server = Server::replies([Response::text("hi").using(2990, 10)]);
    let project = Project::new(&server);
    let report = project
        .rows(9)
        .map("-m priced --param max_tokens=10 --budget 10 -j 1 --json")
        .exits(3)
        .json();
    assert_eq!(
        (&report["cost_usd"], &project.run("resume --json").exits(3).json()["cost_usd"]),
        (&json!(9.0), &json!(9.0))
    );
    // A fork from before the first sitting has the budget too.
    project.run(&format!("fork {} --at 1", project.latest_id())).exits(3);
}
