//! `ps`, `show`, `replay`, `fork` and `gc`, and run files of released formats.

use serde_json::json;

use crate::support::*;

fn edit(file: &std::path::Path, sql: &str) {
    rusqlite::Connection::open(file).unwrap().execute_batch(sql).unwrap();
}

/// Makes a stored run the project's own, with `server` in place of the one that it was made
/// with. Returns its id.
pub fn adopt(
    project: &Project,
    stored: &std::path::Path,
    made_with: &str,
    server: &Server,
) -> String {
    let report = project.run(&format!("show {} --json", stored.display())).exits(0).json();
    let id = report["run"].as_str().unwrap();
    let copy = format!("../home/runs/{id}.db");
    edit(
        &project.write(&copy, std::fs::read(stored).unwrap()).path(&copy),
        &format!(
            "UPDATE entries SET fact = json_set(replace(fact, '{made_with}', '{}'),
                '$.planned.dir', '{}', '$.planned.steps[0].timeout', null) WHERE seq = 1",
            server.url,
            project.path("").display()
        ),
    );
    id.to_owned()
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

    let id = adopt(&project, &stored, "http://127.0.0.1:18471", &server);
    let resumed = project.run(&format!("resume {id} --budget 100")).exits(0);
    assert_eq!(resumed.column("output"), [0, 1, 2, 3, 4].map(|n| json!({"n": n})));
    assert_eq!(server.count(), 1);
}

/// The run is a session's second turn. It has escalated, one child has answered, and the other
/// waits for leave to write a file.
#[test]
fn a_run_of_format_2_opens_replays_and_goes_on() {
    let (server, stored) =
        (Server::start(Request::repeat_results), repository("tests/data/format-2.db"));
    let project = Project::new(&server);
    let replayed = project.run(&format!("replay {} --json", stored.display())).exits(0).json();
    assert_eq!(
        replayed,
        json!({"fingerprint": "6ce4f367f4d8aca0fa97", "deterministic": true, "matches_recording": true})
    );

    let id = adopt(&project, &stored, "http://127.0.0.1:42789", &server);
    project.run(&format!("approve {id}")).exits(0);
    project.run(&format!("wait {id}")).exits(0).prints("There are three.");
    assert_eq!((project.read("notes.txt").as_str(), server.count()), ("Friday\n", 2));
}

/// It has a late listing, a skipped step, and a group in rounds, and waits for an answer.
#[test]
fn a_pipeline_of_format_2_opens_replays_and_goes_on() {
    let (server, stored) = (Server::echo(), repository("tests/data/format-2-pipeline.db"));
    let project = Project::new(&server);
    project.run(&format!("replay {}", stored.display())).exits(0).prints("326d7fecfb1adbb020b3");
    let id = adopt(&project, &stored, &server.url, &server);
    project.run(&format!("approve {id}")).exits(0);
    assert_eq!(project.run(&format!("wait {id}")).exits(0).out, "aa bb\n");
    assert!(!project.path("rounds").exists(), "finished commands were run again");
}

/// It has had two turns, one of them interrupted, and was cancelled with a message unread.
#[test]
fn a_conversation_of_format_2_opens_replays_and_goes_on() {
    let server = Server::start(|call| Response::text(&call.said_by("user").join("|")));
    let (project, stored) = (Project::new(&server), repository("tests/data/format-2-messages.db"));
    project.run(&format!("replay {}", stored.display())).exits(0).prints("6bc0a2b60dd15ddb5310");
    let id = adopt(&project, &stored, "http://127.0.0.1:18472", &server);
    project.run(&format!("resume {id}")).exits(0).prints("one|slow\n\ninstead|last\n\nqueued");
}

#[test]
fn a_memory_of_format_1_opens_whole() {
    let server = Server::start(|call| Response::text(&call.body["messages"].to_string()));
    let project = Project::new(&server);
    let stored = std::fs::read(repository("tests/data/memory-1.db")).unwrap();
    project.write("../home/memory.db", stored);
    project.run("memory").exits(0).prints("Answer in English").prints("Deploys go out on Fridays");
    let told = project.run("ask --session release deploys").exits(0);
    told.prints("Remember the day").prints("I will.").prints("Answer in English");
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
