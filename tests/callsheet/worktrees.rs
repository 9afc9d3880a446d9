//! Children in worktrees, on the default settings.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::sandbox::{Bench, COMMIT};
use crate::support::*;

const ASK: &str = "ask go --tools agent,write_file,edit_file,shell";

fn isolated<const N: usize>(tasks: [&str; N]) -> Response {
    Response::tools(tasks.map(|task| ("agent", json!({"prompt": task, "worktree": true}))))
}

fn write(path: &str, content: &str) -> (&'static str, Value) {
    ("write_file", json!({"path": path, "content": content}))
}

fn repository(server: &Server) -> Project {
    let project = Project::new(server);
    project.write("notes", "first\n").shell(COMMIT).exits(0);
    project
}

#[track_caller]
fn has_no_checkout_left(project: &Project) {
    let left = project.shell("git worktree list | wc -l; ls $CALLSHEET_HOME/worktrees");
    assert_eq!(left.out.trim(), "1");
}

#[test]
fn a_child_builds_and_tests_a_cargo_project_in_the_sandbox_with_nobody_asked() {
    let Some(Bench { server, project }) = Bench::sandboxed().map(Bench::with_rust) else { return };
    project.write("Cargo.toml", "[package]\nname = 'small'\nedition = '2021'");
    project.write("src/lib.rs", "pub fn two() -> u8 { 1 }\n").write(".gitignore", "target\n");
    project.shell(COMMIT).exits(0);
    project.write("tests/two.rs", "#[test] fn two() { assert_eq!(small::two(), 2) }");
    server.rescript(|call| {
        let test = ("shell", json!({"command": "cargo test 2>&1 | grep -m1 'test two'"}));
        let mend = ("edit_file", json!({"path": "src/lib.rs", "old": "{ 1 }", "new": "{ 2 }"}));
        match (call.prompt(), call.turn()) {
            ("go", 0) => isolated(["mend it"]),
            ("mend it", 0) => Response::tools([test.clone(), mend, test]),
            _ => call.repeat_results(),
        }
    });
    let done =
        project.run(ASK).exits(0).prints("test two ... FAILED\n|").prints("|test two ... ok");
    done.prints("Its changes were applied to: Cargo.lock, src/lib.rs");
    assert_eq!(project.read("src/lib.rs"), "pub fn two() -> u8 { 2 }\n");
    assert!(!project.path("target").exists());
    has_no_checkout_left(&project);
    project.replays();
}

#[test]
fn of_two_children_that_clash_one_lands_and_the_other_fails_its_call() {
    let together = std::sync::Barrier::new(2);
    let server = Server::start(move |call| match (call.prompt(), call.turn()) {
        ("go", 0) => isolated(["one", "two"]),
        ("go", _) => call.repeat_results(),
        (task, 0) => {
            together.wait();
            Response::tools([write("notes", task)])
        }
        _ => Response::text("done"),
    });
    let project = repository(&server);
    let report = project.run(&format!("{ASK} --json")).exits(0).json();
    let said = report["output"].as_str().unwrap();
    assert!(
        said.contains("applied to: notes") && said.contains("None of its changes were applied"),
        "{said}"
    );
    let kept = project.shell(&format!("git show {}:notes", report["branches"][0])).out;
    let mut both = [project.read("notes"), kept];
    both.sort();
    assert_eq!(both, ["one", "two"]);

    project.run(&format!("gc {}", report["run"])).exits(0).says("is kept on the git branch");
    has_no_checkout_left(&project);
}

#[test]
fn work_survives_a_failure_a_cancel_and_a_kill() {
    let script = |last: Response| {
        move |call: &Request| match (call.prompt(), call.turn()) {
            ("go", 0) => isolated(["task"]),
            ("go", _) => call.repeat_results(),
            (_, 0) => Response::tools([write("new", "half done")]),
            _ => last.clone(),
        }
    };
    let server = Server::start(script(Response::error(400, "no")));
    let project = repository(&server);
    let report = project.run(&format!("{ASK} --json")).exits(0).json();
    let branch = report["branches"][0].as_str().unwrap();
    assert!(report["output"].as_str().unwrap().contains(branch));
    assert_eq!(project.shell(&format!("git show {branch}:new")).out, "half done");

    for signal in [Signal::INT, Signal::KILL] {
        server.rescript(script(Response::hang()));
        let (project, before) = (repository(&server), server.count());
        let running = project.start(ASK);
        server.wait_for(before + 3);
        let stopped = running.signal(signal);
        if signal == Signal::INT {
            stopped.exits(130).says("work that has not landed: git branch callsheet/");
            has_no_checkout_left(&project);
        }
        assert!(!project.path("new").exists());
        server.rescript(script(Response::text("done")));
        project.run("resume").exits(0).prints("applied to: new");
        assert_eq!(
            (project.read("new").as_str(), project.shell("git branch | wc -l").out.trim()),
            ("half done", "1")
        );
        has_no_checkout_left(&project);
    }
}

#[test]
fn outside_a_repository_the_call_fails_before_it_costs_anything() {
    let server = Server::start(|call| match call.turn() {
        0 => isolated(["task"]),
        _ => call.repeat_results(),
    });
    Project::new(&server).run(ASK).exits(0).prints("a worktree needs a git repository");
    assert_eq!(server.prompts(), ["go", "go"]);
}
