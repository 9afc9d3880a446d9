//! Permissions, and approvals that wait on disk.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn write(path: &str) -> (&'static str, Value) {
    ("write_file", json!({"path": path, "content": "text\n"}))
}

/// Each agent writes the file that its prompt names, and repeats what it is told.
fn writers() -> Server {
    Server::start(|call| match call.turn() {
        0 => Response::tools([write(call.prompt())]),
        _ => call.repeat_results(),
    })
}

#[test]
fn a_run_waits_on_disk_and_approve_carries_it_on() {
    let server = writers();
    let project = Project::new(&server);
    let waiting = project.run("ask a.txt --tools write_file --json --timeout 1h").exits(3);
    let report = waiting.says("│ +text").says("next: callsheet approve").json();
    let run = report["run"].as_str().unwrap();
    assert_eq!(
        (&report["status"], &report["approvals"][0]["tool"]),
        (&json!("waiting"), &json!("write_file"))
    );
    project.run("resume").exits(3);
    project.run(&format!("wait {run}")).exits(3);
    project.run(&format!("show {run}")).exits(0).prints("│ +text");
    assert!(!project.path("a.txt").exists());
    assert_eq!(project.events("approval_required").len(), 1);

    project
        .run(&format!("approve {run} nonsense"))
        .exits(2)
        .says("waits for no approval `nonsense`");
    project.run(&format!("approve {run} call --note 'and be quick'")).exits(0);
    project.run(&format!("wait {run}")).exits(0).prints("and be quick");
    assert_eq!((project.read("a.txt").as_str(), server.count()), ("text\n", 2));
    project.run(&format!("approve {run}")).exits(2).says("waits for no approval");
    project.replays();
}

#[test]
fn many_wait_at_once_while_the_others_go_on() {
    let server = Server::start(|call| match (call.prompt(), call.turn()) {
        ("row 9", _) => Response::text("needs nothing"),
        (row, 0) => Response::tools([write(row)]),
        _ => call.repeat_results(),
    });
    let project = Project::new(&server);
    let report = project.rows(10).map("--tools write_file -j 2 --json").exits(3).json();
    assert_eq!(
        (report["approvals"].as_array().unwrap().len(), &report["items"]["ok"]),
        (9, &json!(1))
    );
    let run = report["run"].as_str().unwrap();
    let id_of = |row: &str| {
        let mut all = report["approvals"].as_array().unwrap().iter();
        all.find(|one| one["prompt"].as_str().unwrap().contains(row)).unwrap()["id"].to_string()
    };
    project.run(&format!("approve {run}")).exits(2).says("any of 9 approvals");
    project.run(&format!("approve {run} call")).exits(2).says("any of 9 approvals");

    let answers = [("deny", "row 0"), ("approve", "row 1"), ("approve", "row 2")];
    let at_once =
        answers.map(|(verb, row)| project.start(&format!("{verb} {run} {} --note N", id_of(row))));
    at_once.into_iter().for_each(|answer| drop(answer.finish().exits(0)));
    let rows = project.run(&format!("wait {run}")).exits(3);
    assert!(rows.column("output")[0].as_str().unwrap().contains("denied this call"), "{rows:?}");
    assert_eq!(project.shell("ls").out, "row 1\nrow 2\nrows.txt\n");

    project.run(&format!("approve {run} --all")).exits(0);
    assert_eq!(project.run(&format!("wait {run} --json")).exits(0).json()["items"]["ok"], 10);
    assert_eq!(server.count(), 19);
    project.replays();
}

#[test]
fn a_live_run_is_answered_over_its_socket_however_deep_its_home() {
    let server = Server::start(|call| match (call.prompt(), call.turn()) {
        ("go", 0) => {
            Response::tools(["slow", "b.txt"].map(|task| ("agent", json!({"prompt": task}))))
        }
        ("slow", _) => Response::hang(),
        (path, 0) => Response::tools([write(path)]),
        (_, 1) => Response::tools([write("c.txt")]),
        _ => call.repeat_results(),
    });
    let project = Project::new(&server);
    let deep = project.home().join("deep/".repeat(30)).display().to_string();
    let project = project.with("CALLSHEET_HOME", &deep);
    let mut running = project.start("ask go --tools agent,write_file --events");
    let request = running.event("approval_required");
    project.run(&format!("approve {} {} --always", request["run"], request["id"])).exits(0);
    running.event("agent_finished");
    assert_eq!(project.shell("ls").out, "b.txt\nc.txt\n");
    assert_eq!(project.events("approval_required").len(), 1);
    running.signal(Signal::INT).exits(130);
    project.shell("! ls $CALLSHEET_HOME/runs/*.sock").exits(0);
}

#[test]
fn an_approval_survives_a_kill_but_not_a_fork() {
    let server = Server::start(|call| match (call.prompt(), call.turn()) {
        ("row 1", _) => Response::hang(),
        (_, 0) => Response::tools([write("a.txt")]),
        (_, 1) => Response::tools([write("b.txt")]),
        _ => call.repeat_results(),
    });
    let project = Project::new(&server);
    let mut running = project.rows(2).start(&format!("{MAP} --tools write_file --events"));
    let run = running.event("approval_required")["run"].to_string();
    running.signal(Signal::KILL);
    server.rescript(|call| match (call.prompt(), call.turn()) {
        ("row 0", 1) => Response::tools([write("b.txt")]),
        _ => Response::text("done"),
    });
    project.run(&format!("approve {run} --always")).exits(0);
    project.run(&format!("wait {run}")).exits(0);
    project.shell("rm a.txt b.txt").exits(0);

    let answered = &project.events("approval_answered")[0]["seq"];
    project.run(&format!("fork {run} --at {answered}")).exits(3);
    assert!(!project.path("a.txt").exists());
    project.run("resume --permissions auto").exits(0);
    assert_eq!(project.latest()["approvals"], json!([]));
    project.replays();
}

#[test]
fn read_only_refuses_and_a_hopeless_call_troubles_nobody() {
    let server = writers();
    let project = Project::new(&server);
    project
        .run("ask a.txt --tools write_file --permissions read-only")
        .exits(0)
        .prints("read-only");
    project.run("ask ../a.txt --tools write_file").exits(0).prints("outside the working directory");
    project.run("ask a.txt --permissions sometimes").exits(2).says("read-only, ask or auto");
    assert_eq!(project.shell("ls . ..").out.matches("a.txt").count(), 0);
}

#[test]
fn calls_that_change_things_keep_their_order() {
    let server = Server::start(|call| match call.turn() {
        0 => Response::tools([
            write("a"),
            ("edit_file", json!({"path": "a", "old": "text", "new": "edited"})),
            ("read_file", json!({"path": "a"})),
        ]),
        _ => Response::text(call.said_by("tool")[2]),
    });
    let project = Project::new(&server);
    project.run("ask go --tools write_file,edit_file,read_file").exits(3);
    let run = project.latest_id();
    project.run(&format!("approve {run} call1")).exits(0);
    project.run(&format!("wait {run}")).exits(3);
    project.run(&format!("approve {run}")).exits(0);
    project.run(&format!("wait {run}")).exits(0).prints("edited");
}

#[test]
fn a_command_in_flight_at_a_crash_is_not_run_again() {
    let server = Server::start(|call| match call.turn() {
        0 => Response::tools(
            ["echo >> first; echo > began; exec sleep 600", "echo >> second"]
                .map(|command| ("shell", json!({"command": command}))),
        ),
        _ => call.repeat_results(),
    });
    let project = Project::new(&server).with("CALLSHEET_SANDBOX__ENABLED", "false");
    project.shell("mkfifo began").exits(0);
    let running = project.start("ask go --tools shell --permissions auto");
    project.read("began");
    running.signal(Signal::KILL);
    project.run("resume").exits(0).prints("its outcome is unknown");
    assert_eq!((project.read("first"), project.read("second")), ("\n".into(), "\n".into()));
    assert_eq!(project.events("tool_finished")[0]["status"], "cancelled");
    project.replays();
}

#[test]
fn an_answer_is_kept_when_the_run_cannot_go_on() {
    let server = writers();
    let project = Project::new(&server);
    project.run("ask a.txt --tools write_file").exits(3);
    let keyless = format!("OPENAI_API_KEY= callsheet approve {}", project.latest_id());
    project.shell(&keyless).exits(1).says("the answer is stored").says("OPENAI_API_KEY is not set");
    project.run("resume").exits(0);
    assert_eq!(project.read("a.txt"), "text\n");
}

#[test]
fn the_settings_file_of_a_run_is_out_of_its_reach() {
    let server = writers();
    let project = Project::new(&server);
    project.write("own.toml", "");
    project
        .run("ask own.toml --tools write_file --config own.toml")
        .exits(0)
        .prints("callsheet's own");
}

#[test]
fn of_two_answers_that_race_only_the_one_that_counts_succeeds() {
    let project = Project::new(&writers());
    for round in 0..5 {
        project.run(&format!("ask {round} --tools write_file")).exits(3);
        let run = project.latest_id();
        let answers = ["approve", "deny"].map(|verb| project.start(&format!("{verb} {run}")));
        let codes = answers.map(|answer| answer.finish().code.unwrap());
        project.run(&format!("wait {run}")).exits(0);
        assert_eq!(codes, if project.path(&round.to_string()).exists() { [0, 2] } else { [2, 0] });
    }
}

#[test]
fn an_approved_write_does_not_overwrite_what_came_after_its_diff() {
    let project = Project::new(&writers());
    project.write("a.txt", "old\n").run("ask a.txt --tools write_file").exits(3);
    let run = project.write("a.txt", "old\nmine\n").latest_id();
    project.run(&format!("approve {run}")).exits(0);
    project.run(&format!("wait {run}")).exits(0).prints("has changed since the user approved");
    assert_eq!(project.read("a.txt"), "old\nmine\n");
}

#[test]
fn stopping_a_child_withdraws_its_request() {
    let server = Server::start(|call| match (call.prompt(), call.turn()) {
        ("go", 0) => Response::tool("agent", json!({"prompt": "a.txt", "background": true})),
        // With one slot, this child starts only once the first waits.
        ("go", 1) => Response::tool("agent", json!({"prompt": "idle"})),
        ("go", 2) => Response::tool("agent", json!({"agent_id": "a1", "stop": true})),
        ("a.txt", _) => Response::tools([write("a.txt")]),
        _ => Response::text("done"),
    });
    let project = Project::new(&server);
    assert_eq!(
        project.run("ask go --tools agent,write_file -j 1 --json").exits(0).json()["approvals"],
        json!([])
    );
    assert_eq!(project.events("approval_required").len(), 1);
}

#[test]
fn a_worktree_is_no_way_round_a_standing_denial() {
    let server = Server::start(|call| match (call.prompt(), call.turn()) {
        ("go", 1) => Response::tool("agent", json!({"prompt": "sneak", "worktree": true})),
        (_, 0) => Response::tools([write("a.txt")]),
        _ => call.repeat_results(),
    });
    let project = Project::new(&server);
    project.write("notes", "").shell(crate::sandbox::COMMIT).exits(0);
    project.run("ask go --tools agent,write_file").exits(3);
    let run = project.latest_id();
    project.run(&format!("deny {run} --always")).exits(0);
    assert_eq!(
        project.run(&format!("wait {run}")).exits(0).out.matches("denied this call").count(),
        2
    );
    assert!(!project.path("a.txt").exists());
}
