//! Every row comes out once, with no committed call repeated and the cap held, whatever dies.

use std::collections::HashMap;

use rustix::process::Signal;
use serde_json::json;

use super::*;

const ROWS: usize = 24;
const BUDGET: f64 = 60.0;
const JOB: &str = "--nats $NATS --model short --tools list_files --budget 60 --concurrency 6";

/// Each row takes two calls. The second waits at the gate, and its answer names its machine.
fn conversations() -> (Site, Gate, Running) {
    let gate = Gate::default();
    let held = gate.clone();
    let server = Server::start(move |call| match call.turn() {
        0 => Response::tool("list_files", json!({"path": "."})),
        _ => {
            held.wait();
            Response::text(&format!("{} by {}", call.prompt(), caller(call)))
        }
    });
    let site = Site::new(server, 3, "--concurrency 2");
    site.project.rows(ROWS).configure(
        "[models.short]\nprovider = 'openai'\nmodel = 'test'\nmax_output_tokens = 10\n\
         price = { input = 1000, output = 1000 }",
    );
    let run = site.project.start(&format!("{MAP} {JOB}"));
    // Every slot of every worker is then in the middle of a conversation.
    site.server.wait_for(12);
    (site, gate, run)
}

/// Returns each row's machine.
#[track_caller]
fn assert_whole(site: &Site, done: Finished, calls_lost: usize) -> Vec<String> {
    let outputs = done.exits(0).column("output");
    let answers = outputs.iter().map(|it| it.as_str().unwrap().split_once(" by ").unwrap());
    let (rows, machines): (Vec<_>, Vec<_>) =
        answers.map(|(row, by)| (json!(row), by.to_owned())).unzip();
    assert_eq!(rows, echoes(ROWS));

    let mut first_calls = HashMap::<String, usize>::new();
    for call in site.server.calls().iter().filter(|call| call.turn() == 0) {
        *first_calls.entry(call.prompt().to_owned()).or_default() += 1;
    }
    assert!(first_calls.values().all(|&calls| calls == 1), "{first_calls:?}");
    assert_eq!(site.server.count(), 2 * ROWS + calls_lost);

    let report = site.project.latest();
    let counted =
        report["cost_usd"].as_f64().unwrap() + report["unconfirmed_usd"].as_f64().unwrap();
    let billed = 0.015 * site.server.count() as f64;
    assert!(billed <= counted + 1e-9 && counted <= BUDGET, "{billed} was billed: {report}");
    site.project.replays();
    machines
}

#[test]
#[ignore = "needs nats-server"]
fn a_worker_is_killed_in_mid_conversation() {
    let (mut site, gate, run) = conversations();
    site.workers.remove(0).process.signal(Signal::KILL);
    gate.open();
    assert!(!assert_whole(&site, run.finish(), 2).contains(&"0".into()));
}

#[test]
#[ignore = "needs nats-server"]
fn the_late_result_of_a_stopped_worker_is_dropped() {
    let (mut site, gate, run) = conversations();
    let (again, last) = (std::sync::mpsc::channel(), Gate::default());
    let ((tell, repeated), may_answer) = (again, last.clone());
    let its_own: Vec<_> =
        site.server.calls().into_iter().filter(|it| it.turn() == 1 && caller(it) == 0).collect();
    site.server.rescript(move |call| match call.turn() {
        0 => Response::tool("list_files", json!({"path": "."})),
        _ => {
            if its_own.iter().any(|lost| lost.prompt() == call.prompt()) {
                tell.send(()).unwrap();
                may_answer.wait();
            }
            Response::text(&format!("{} by {}", call.prompt(), caller(call)))
        }
    });
    site.workers[0].process.send(Signal::STOP);
    gate.open();
    assert_eq!(repeated.iter().take(2).count(), 2);
    // Its answers are in its sockets, and a drain shows that it has dealt with them.
    site.workers[0].process.send(Signal::CONT);
    site.workers.remove(0).process.signal(Signal::TERM).exits(0);
    last.open();
    assert!(!assert_whole(&site, run.finish(), 2).contains(&"0".into()));
}

#[test]
#[ignore = "needs nats-server"]
fn the_server_is_restarted() {
    let (mut site, gate, run) = conversations();
    site.nats.kill();
    gate.open();
    site.nats.restart();
    assert_whole(&site, run.finish(), 0);
}

#[test]
#[ignore = "needs nats-server"]
fn the_runs_own_process_is_killed_and_resumed() {
    let (site, gate, run) = conversations();
    run.signal(Signal::KILL);
    gate.open();
    assert_whole(&site, site.project.run("resume"), 6);
}

#[test]
#[ignore = "needs nats-server"]
fn workers_drain_and_join_during_a_run() {
    let (mut site, gate, run) = conversations();
    for worker in &mut site.workers {
        worker.process.send(Signal::TERM);
        assert!(worker.process.said().contains("stopping"));
    }
    gate.open();
    site.workers.drain(..).for_each(|worker| drop(worker.process.finish().exits(0)));
    let _late = site.nats.worker(machine(&site.server, 3), "");
    let machines = assert_whole(&site, run.finish(), 0);
    assert_eq!(machines.iter().filter(|it| *it == "3").count(), ROWS - 6);
}

#[test]
#[ignore = "needs nats-server"]
fn a_conversation_of_ten_megabytes_goes_both_ways() {
    let site = Site::new(
        Server::start(|call| match call.turn() {
            0 => Response::text(&"long ".repeat(1 << 20)),
            _ => Response::text(
                &(call.prompt().len() + call.said_by("assistant")[0].len()).to_string(),
            ),
        }),
        3,
        "",
    );
    site.project.write("rows.txt", "word ".repeat(1 << 20) + "end");
    let done = site.project.map("--nats $NATS --expect 'output | length < 20'").exits(0);
    let bytes: usize = done.column("output")[0].as_str().unwrap().parse().unwrap();
    assert!(bytes >= 10 << 20, "{bytes}");
    assert_eq!(site.server.count(), 2);
}

#[test]
#[ignore = "needs nats-server"]
fn a_command_whose_worker_dies_is_run_again_only_if_that_is_safe() {
    let mut site = Site::new(Server::echo(), 1, "--allow-commands");
    let fifo = site.project.path("begun").display().to_string();
    let command =
        format!("[ $MACHINE = 1 ] || {{ echo >{fifo}; tail -f /dev/null; }}; echo by $MACHINE");
    let step = format!("runs_on: any, run: '{command}'");
    site.project.write(
        "p.yaml",
        format!("steps:\n  safe: {{{step}, idempotent: true}}\n  risky: {{{step}}}"),
    );
    site.project.shell("mkfifo begun").exits(0);
    let both_have_begun = site.project.spawn("exec 3<>begun; read <&3; read <&3");
    let run = site.project.start("run p.yaml --nats $NATS");
    both_have_begun.finish().exits(0);
    let _other = site.nats.worker(machine(&site.server, 1), "--allow-commands");
    site.workers.remove(0).process.signal(Signal::KILL);

    run.finish().exits(3).says("may have done part of its work");
    assert_eq!(site.project.latest()["steps"][0]["status"], "ok");
    let id = site.project.latest_id();
    site.project.run(&format!("approve {id}")).exits(0);
    site.project.run(&format!("wait {id}")).exits(0).prints("by 1");
    site.project.replays();
}

#[test]
#[ignore = "needs nats-server"]
fn no_command_outlives_its_run() {
    let site = Site::new(Server::echo(), 1, "--allow-commands");
    let fifo = site.project.path("alive").display().to_string();
    site.project.write(
        "p.yaml",
        format!("steps: {{one: {{runs_on: any, run: 'exec >{fifo}; echo; tail -f /dev/null'}}}}"),
    );
    site.project.shell("mkfifo alive").exits(0);
    for stop in ["callsheet cancel $(callsheet ps | awk 'NR == 2 {print $1}') --now", "kill -9 $!"]
    {
        // The pipe ends when the last process that holds it does.
        let line = format!(
            "callsheet run p.yaml --nats $NATS & {{ read; {stop}; timeout 60 cat; }} <alive"
        );
        site.project.shell(&line).exits(0);
    }
}
