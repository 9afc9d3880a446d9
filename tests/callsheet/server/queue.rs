//! Order, the limit on runs at once, and crashes of runs and of the daemon.

use serde_json::{Value, json};

use super::{kill_run, sittings, with_pipelines};
use crate::support::*;

fn say(daemon: &Daemon, what: &str, priority: &str) -> String {
    daemon
        .queue_with(json!({"pipeline": "say.yaml", "inputs": {"what": what}, "priority": priority}))
}

fn in_line(daemon: &Daemon, which: &str) -> Vec<Value> {
    let queue = daemon.get("/api/queue").json();
    queue[which].as_array().unwrap().iter().map(|entry| entry["run"].clone()).collect()
}

fn asked(server: &Server) -> Vec<String> {
    server.calls().iter().map(|call| call.prompt().to_owned()).collect()
}

#[test]
fn runs_start_by_priority_and_then_in_order_even_after_kill_9() {
    let (server, gate) = Server::gated();
    let project = with_pipelines(&server);
    let daemon = Daemon::start(&project, "--max-runs 1");
    let [first, low, one, high, two] =
        [("first", "low"), ("low", "low"), ("one", "normal"), ("high", "high"), ("two", "normal")]
            .map(|(what, priority)| say(&daemon, what, priority));
    server.wait_for(1);
    drop(daemon);

    let daemon = Daemon::start(&project, "--max-runs 1");
    assert_eq!(in_line(&daemon, "started"), [&*first]);
    assert_eq!(in_line(&daemon, "waiting"), [&*high, &*one, &*two, &*low]);
    assert_eq!(daemon.show(&high)["status"], "queued");
    gate.open();
    daemon.ends(&low, "ok");
    assert_eq!(asked(&server), ["first", "high", "one", "two", "low"]);
    assert!(in_line(&daemon, "started").is_empty());
}

#[test]
fn kill_9_at_any_point_loses_no_run_and_starts_none_twice() {
    let server = Server::echo();
    let project = with_pipelines(&server);
    let mut runs = Vec::new();
    for round in 0..12 {
        let daemon = Daemon::start(&project, "--max-runs 2");
        runs.extend((0..2).map(|n| say(&daemon, &format!("{round:02} {n}"), "normal")));
        // Each round's daemon gets a little further before it is killed.
        (0..round).for_each(|_| drop(daemon.show(&runs[0])));
    }
    let daemon = Daemon::start(&project, "--max-runs 2");
    let answers: Vec<_> = runs.iter().map(|run| daemon.ends(run, "ok")["output"].clone()).collect();
    assert_eq!(answers, server.prompts());
    runs.iter().for_each(|run| assert_eq!(sittings(&project, run), 1));
}

#[test]
fn stopping_the_daemon_stops_no_run() {
    let (server, gate) = Server::gated();
    let project = with_pipelines(&server);
    let daemon = Daemon::start(&project, "");
    let run = daemon.queue("say.yaml");
    server.wait_for(1);
    let _open_stream = daemon.events(&run);
    daemon.stop();
    gate.open();
    project.run(&format!("wait {run}")).exits(0).prints("hello");
    assert_eq!(sittings(&project, &run), 1);
}

#[test]
fn a_daemon_whose_program_was_replaced_still_starts_runs() {
    let project = with_pipelines(&Server::echo());
    let serve = "cp $(command -v callsheet) old && exec ./old serve --listen 127.0.0.1:0";
    let daemon = Daemon::of(project.spawn(serve));
    project.shell("ln -sf $(command -v callsheet) old").exits(0);
    daemon.ends(&daemon.queue("say.yaml"), "ok");
}

#[test]
fn a_run_is_revived_after_its_own_crash_and_after_the_daemons() {
    let server = Server::replies([Response::hang(), Response::hang(), Response::text("done")]);
    let project = with_pipelines(&server);
    let daemon = Daemon::start(&project, "");
    let run = daemon.queue("say.yaml");
    server.wait_for(1);
    kill_run(&project, &run);
    server.wait_for(2);
    drop(daemon);
    kill_run(&project, &run);
    assert_eq!(Daemon::start(&project, "").ends(&run, "ok")["output"], "done");
}

#[test]
fn a_run_that_keeps_dying_is_given_up_and_can_be_resumed() {
    let server = Server::start(|_| Response::hang());
    let project = with_pipelines(&server);
    let daemon = Daemon::start(&project, "");
    let run = daemon.queue("say.yaml");
    for call in 1..=4 {
        server.wait_for(call);
        kill_run(&project, &run);
    }
    assert!(daemon.ends(&run, "failed")["error"].to_string().contains("died 4 times"));
    project.replays();
    server.rescript(|_| Response::text("done"));
    daemon.tell(&run, "resume", json!({})).json();
    daemon.ends(&run, "ok");
}

#[test]
fn a_run_that_cannot_start_says_why_and_makes_way() {
    let (server, gate) = Server::gated();
    let project = with_pipelines(&server);
    project.write("gone/p.yaml", "steps: {look: {prompt: look, tools: [read_file]}}");
    let daemon = Daemon::start(&project, "--max-runs 1");
    daemon.queue("say.yaml");
    let doomed = daemon.queue_with(json!({"pipeline": "p.yaml", "dir": project.path("gone")}));
    let last = daemon.queue("say.yaml");
    std::fs::remove_dir_all(project.path("gone")).unwrap();
    gate.open();
    daemon.ends(&last, "ok");
    project.run(&format!("wait {doomed}")).exits(1).says("could not go on").says("gone");
}

#[test]
fn a_queued_run_that_is_cancelled_or_removed_never_starts() {
    let (server, gate) = Server::gated();
    let project = with_pipelines(&server);
    let daemon = Daemon::start(&project, "--max-runs 1");
    let [_, by_api, by_command, removed, last] =
        ["first", "api", "command", "removed", "last"].map(|what| say(&daemon, what, "normal"));
    daemon.tell(&by_api, "resume", json!({})).refuses(409, "in the queue");
    assert_eq!(daemon.tell(&by_api, "cancel", json!({})).json()["status"], "cancelled");
    daemon.ends(&by_api, "cancelled");
    project.run(&format!("cancel {by_command}")).exits(0);
    project.run(&format!("resume {by_command} --revive --detach")).exits(0);
    project.run(&format!("send {by_command} 'a remark'")).exits(0);
    project.run(&format!("gc {removed}")).exits(0);
    gate.open();
    daemon.ends(&last, "ok");
    assert_eq!(asked(&server), ["first", "last"]);
}

#[test]
fn a_run_that_goes_on_waits_for_a_place() {
    let (server, gate) = Server::gated();
    let project = with_pipelines(&server);
    let daemon = Daemon::start(&project, "--max-runs 1");
    let [approved, denied] = ["gate.yaml"; 2].map(|pipeline| daemon.queue(pipeline));
    daemon.ends(&denied, "waiting");
    daemon.tell(&denied, "deny", json!({})).json();
    daemon.ends(&denied, "failed");
    let [_, last] = ["first", "last"].map(|what| say(&daemon, what, "normal"));

    assert_eq!(
        daemon.tell(&approved, "approve", json!({"note": "yes"})).json()["status"],
        "queued"
    );
    assert_eq!(daemon.tell(&denied, "resume", json!({})).json()["status"], "queued");
    assert_eq!(daemon.tell(&denied, "cancel", json!({})).json()["status"], "failed");
    drop(daemon);
    let daemon = Daemon::start(&project, "--max-runs 1");
    let events = daemon.events(&approved);
    gate.open();
    assert_eq!(events.last().unwrap()["output"], "said yes");
    daemon.ends(&last, "ok");
    assert_eq!(asked(&server), ["first", "said yes", "last"]);
    assert_eq!(sittings(&project, &denied), 2);
}

#[test]
#[cfg(target_os = "linux")]
fn ended_runs_leave_no_zombies() {
    let project = with_pipelines(&Server::echo());
    let mut daemon = Daemon::start(&project, "");
    daemon.ends(&daemon.queue("say.yaml"), "ok");
    let own = format!("PPid:\t{}\n", daemon.process.child().id());
    let is_its_child = |process: std::fs::DirEntry| {
        std::fs::read_to_string(process.path().join("status")).is_ok_and(|it| it.contains(&own))
    };
    eventually("the run's process was reaped", || {
        (!std::fs::read_dir("/proc").unwrap().flatten().any(is_its_child)).then_some(())
    });
}

#[test]
fn a_queue_from_a_newer_release_is_left_alone() {
    let project = with_pipelines(&Server::echo());
    let db = rusqlite::Connection::open(project.home().join("serve.db")).unwrap();
    db.pragma_update(None, "user_version", 99).unwrap();
    project.run("serve --listen 127.0.0.1:0").exits(2).says("format 99").says("upgrade");
}

#[test]
fn a_queue_of_format_1_opens_whole() {
    let server = Server::echo();
    let project = with_pipelines(&server);
    let [queue, run] =
        ["serve-1.db", "format-2-queued.db"].map(|it| repository("tests/data").join(it));
    project.write("../home/serve.db", std::fs::read(queue).unwrap());
    let id = crate::stored::adopt(&project, &run, "http://127.0.0.1:18473", &server);
    assert_eq!(Daemon::start(&project, "").ends(&id, "ok")["output"], "second");
}
