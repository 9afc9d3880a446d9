//! Server-sent events.

use serde_json::Value;

use super::{kill_run, logged, with_pipelines};
use crate::support::*;

#[test]
fn early_late_and_stalled_streams_all_equal_the_log() {
    let gate = Gate::default();
    let held = gate.clone();
    let server = Server::start(move |call| {
        (call.number >= 200).then(|| held.wait());
        // In all, far more than a feed keeps or a socket holds.
        Response::text(&"long ".repeat(3000))
    });
    let project = with_pipelines(&server);
    let daemon = Daemon::start(project.rows(400), "");
    let run = daemon.queue("swarm.yaml");
    let (stalled, mut early) = (daemon.events(&run), daemon.events(&run));
    assert!(early.head.contains("content-type: text/event-stream"));
    let is_an_answer = |event: &Value| event["type"] == "agent_finished";
    let (mut seen, mut answers) = (Vec::new(), 0);
    while answers < 200 {
        seen.push(early.next().unwrap());
        answers += usize::from(seen.last().is_some_and(is_an_answer));
    }
    let late = daemon.events(&run);
    gate.open();
    seen.extend(early);
    let log = logged(&project, &run);
    assert_eq!(log.last().unwrap()["status"], "ok");
    for stream in [seen, late.collect(), stalled.collect(), daemon.events(&run).collect()] {
        assert!(stream == log, "{} events of {}", stream.len(), log.len());
    }
}

#[test]
fn a_stream_goes_on_after_any_event() {
    let project = with_pipelines(&Server::echo());
    let daemon = Daemon::start(&project, "");
    let run = daemon.queue("swarm.yaml");
    daemon.ends(&run, "ok");
    let (log, path) = (logged(&project, &run), format!("/api/runs/{run}/events"));
    let after =
        |id: &str| daemon.request(&format!("GET {path}?after=1"), &[("Last-Event-ID", id)], "");
    for (at, event) in log.iter().enumerate() {
        assert_eq!(after(&event["seq"].to_string()).collect::<Vec<_>>(), log[at + 1..]);
    }
    let by_query = daemon.get(&format!("{path}?after={}", log[2]["seq"]));
    assert_eq!(by_query.collect::<Vec<_>>(), log[3..]);
    assert_eq!(after(&u64::MAX.to_string()).text(), "");
    after("last").refuses(400, "Last-Event-ID");
}

#[test]
fn a_stream_lasts_through_a_revival() {
    let server = Server::replies([Response::hang(), Response::text("done")]);
    let project = with_pipelines(&server);
    let daemon = Daemon::start(&project, "");
    let run = daemon.queue("say.yaml");
    let stream = daemon.events(&run);
    server.wait_for(1);
    kill_run(&project, &run);
    let seen: Vec<_> = stream.collect();
    assert_eq!(seen.last().unwrap()["output"], "done");
    assert_eq!(seen, logged(&project, &run));
}
