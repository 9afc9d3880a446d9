//! `ps`, `show`, `replay`, `fork` and `gc`, and run files of released formats.

use serde_json::json;

use crate::support::*;

fn edit(file: &std::path::Path, sql: &str) {
    rusqlite::Connection::open(file).unwrap().execute_batch(sql).unwrap();
}

/// The run has tools, a ladder, a summary, faults, a timeout and a cancel, and lacks only row 4.
#[test]
fn a_run_of_format_1_opens_replays_and_resumes() {
    let (server, stored) =
        (Server::start(|_| Response::text(r#"{"n": 4}"#)), repository("tests/data/format-1.db"));
    let project = Project::new(&server);
    let replayed = project.run(&format!("replay {} --json", stored.display())).exits(0).json();
    assert_eq!(
        replayed,
        json!({"fingerprint": "cc203d63af2da3bada89", "deterministic": true, "matches_recording": true})
    );

    let id = project.run(&format!("show {} --json", stored.display())).exits(0).json()["run"]
        .as_str()
        .unwrap()
        .to_owned();
    let copy = project.home().join(format!("runs/{id}.db"));
    project.write(&format!("../home/runs/{id}.db"), std::fs::read(stored).unwrap());
    edit(
        &copy,
        &format!(
            "UPDATE entries SET fact = replace(fact, 'http://127.0.0.1:18471', '{}') WHERE seq = 1",
            server.url
        ),
    );
    edit(
        &copy,
        "UPDATE entries SET fact = json_set(fact, '$.planned.dir', '.', '$.planned.steps[0].timeout', null) WHERE seq = 1",
    );
    let resumed = project.run(&format!("resume {id} --budget 100")).exits(0);
    assert_eq!(resumed.column("output"), [0, 1, 2, 3, 4].map(|n| json!({"n": n})));
    assert_eq!(server.count(), 1);
}

#[test]
fn replay_notices_an_edit_and_says_what_is_wrong_with_a_file() {
    let project = Project::new(&Server::echo());
    project.rows(2).map("").exits(0);
    let original =
        std::fs::read(project.home().join(format!("runs/{}.db", project.latest_id()))).unwrap();
    let after = |sql| {
        edit(&project.write("copy.db", &original).path("copy.db"), sql);
        project.run("replay copy.db --json")
    };
    assert_eq!(after("").exits(0).json()["matches_recording"], true);
    for field in [
        "UPDATE entries SET fact = replace(fact, 'row 1', 'row 9') WHERE fact LIKE '%replied%'",
        "UPDATE entries SET fact = replace(fact, ':10,', ':11,') WHERE fact LIKE '%replied%'",
    ] {
        assert_eq!(after(field).exits(1).json()["matches_recording"], false);
    }
    after("DELETE FROM entries WHERE fact LIKE '%\"started\"%'").exits(1).says("does not fit");
    after("UPDATE entries SET fact = '{' WHERE seq = 2").exits(1).says("is damaged");
    after("DELETE FROM outcomes WHERE place = 0").exits(1).says("do not agree");
    after("UPDATE outcomes SET seq = (SELECT max(seq) FROM outcomes)")
        .exits(1)
        .says("do not agree");
    after("PRAGMA user_version = 99").exits(1).says("newer callsheet");
    project
        .write("cut.db", &original[..original.len() / 2])
        .run("replay cut.db")
        .exits(1)
        .says("is damaged");
    project.run("replay rows.txt").exits(1).says("not a callsheet run file");
}

#[test]
fn a_fork_keeps_what_came_before_and_asks_the_rest_anew() {
    let server = Server::start(|call| Response::text(&format!("answer {}", call.number)));
    let project = Project::new(&server);
    let events = lines(&project.rows(3).map("-j 1 --events -o out.jsonl").exits(0).out);
    let (id, output) = (project.latest_id(), project.read("out.jsonl"));
    let first_done = &events.iter().find(|event| event["type"] == "agent_finished").unwrap()["seq"];
    let forked = project.run(&format!("fork {} --at {first_done}", &id[..6])).exits(0);
    assert_eq!(forked.column("output"), ["answer 0", "answer 3", "answer 4"]);
    assert_eq!(project.read("out.jsonl"), output);
    assert_ne!(project.latest_id(), id);
    project.run(&format!("replay {}", project.latest_id())).exits(0);
    project.run(&format!("fork {id} --at 999")).exits(2).says("not 999");
}

#[test]
fn gc_removes_only_old_finished_runs_unless_told_otherwise() {
    let server =
        Server::replies([Response::text("hi"), Response::error(400, "No"), Response::hang()]);
    let project = Project::new(&server);
    project.run("ask one").exits(0);
    project.run("ask two").exits(1);
    let _running = project.start("ask three");
    server.wait_for(3);
    let left_after = |gc| {
        project.run(gc).exits(0);
        project
            .run("ps --json")
            .json()
            .as_array()
            .unwrap()
            .iter()
            .map(|run| run["status"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(left_after("gc"), ["running", "failed", "ok"]);
    assert_eq!(left_after("gc --older-than 0s --dry-run"), ["running", "failed", "ok"]);
    assert_eq!(left_after("gc --older-than 0s"), ["running", "failed"]);
    assert_eq!(left_after("gc --older-than 0s --unfinished"), ["running"]);
    project.run("show zzzz").exits(2).says("there is no run");
}
