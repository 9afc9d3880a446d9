//! The `agent` tool and the supervisor.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const ASK: &str = "ask go --tools agent,read_file,write_file";

fn children(tasks: impl IntoIterator<Item = Value>) -> Response {
    Response::tools(tasks.into_iter().map(|task| ("agent", task)))
}

fn numbered(count: usize) -> Response {
    children((0..count).map(|number| json!({"prompt": format!("child {number}")})))
}

/// A parent that makes these calls and then repeats their results. `child` plays everyone else.
fn family(
    calls: Response,
    child: impl Fn(&Request) -> Response + Send + Sync + 'static,
) -> impl Fn(&Request) -> Response + Send + Sync + 'static {
    move |call| match (call.prompt(), call.turn()) {
        ("go", 0) => calls.clone(),
        ("go", _) => call.repeat_results(),
        _ => child(call),
    }
}

#[test]
fn a_hundred_children_work_at_once_and_report_in_order() {
    let together = Barrier::new(100);
    let server = Server::start(family(numbered(100), move |call| {
        together.wait();
        assert_eq!(
            call.body["messages"].as_array().unwrap().len(),
            2,
            "a system prompt and a task"
        );
        Response::text(call.prompt())
    }));
    let project = Project::new(&server);
    let report = project.run(&format!("{ASK} -j 100 -m priced --json")).exits(0).json();
    let expected: Vec<_> = (0..100).map(|n| format!("child {n}\n\nagent_id: a{}", n + 1)).collect();
    assert_eq!(report["output"], expected.join("|"));
    assert_eq!(
        (&report["usage"]["output_tokens"], &report["items"]["total"]),
        (&json!(510), &json!(1))
    );

    let started = project.events("agent_started");
    assert_eq!(started[1]["parent"], started[0]["agent"]);
    assert_eq!(project.events("agent_finished").len(), 101);
    let shown = project.run(&format!("show {}", project.latest_id()));
    shown
        .prints("item 0 · ok · children: 100 ok · 1,530 tokens · $1.53")
        .prints("general: child 99 · ok");
    project.replays();
}

#[test]
fn families_share_the_slots_and_nest_three_deep() {
    let (working, most) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let seen = most.clone();
    let server = Server::start(move |call| {
        most.fetch_max(working.fetch_add(1, SeqCst) + 1, SeqCst);
        let task = json!({"prompt": format!("{}+", call.prompt())});
        let reply = match call.turn() == 0 && call.tools().contains(&"agent") {
            true => children([task.clone(), task]),
            false => Response::text("done"),
        };
        working.fetch_sub(1, SeqCst);
        reply
    });
    let project = Project::new(&server);
    project.rows(3).map("--tools agent -j 1").exits(0);
    assert_eq!((server.count(), seen.load(SeqCst)), (3 * (7 * 2 + 8), 1));
    let rows: Vec<_> = server.calls().iter().map(|call| call.prompt().replace('+', "")).collect();
    assert!(rows.is_sorted(), "a lent slot went to a new item: {rows:?}");
    project.replays();
}

#[test]
fn a_child_gains_no_tool_permission_or_model() {
    let tasks = [
        json!({"prompt": "same", "model": ""}),
        json!({"prompt": "explore", "type": "explore"}),
        json!({"prompt": "careful", "type": "careful"}),
        json!({"prompt": "few", "tools": ["read_file"], "type": "careful", "model": "openai/test"}),
        json!({"prompt": "more", "tools": ["shell"]}),
        json!({"prompt": "x", "model": "openai/dear"}),
        json!({"prompt": "x", "type": "wizard"}),
        json!({"prompt": "x", "agent_id": "a9"}),
        json!({"prompt": 7}),
        json!({}),
    ];
    let server = Server::start(family(children(tasks), |call| match call.turn() {
        0 => Response::tool("write_file", json!({"path": call.prompt(), "content": ""})),
        _ => Response::text(&format!(
            "{} {:?} {}",
            call.body["model"],
            call.tools(),
            call.said_by("tool")[0]
        )),
    }));
    let project = Project::new(&server);
    project.configure(
        "[models.other]\nprovider = 'openai'\nmodel = 'other'\n\
         [models.keyless]\nprovider = 'groq'\nmodel = 'm'\n\
         [agent.types.careful]\npermissions = 'read-only'\nmodel = 'other'\nsystem = 'Take care.'",
    );
    let out = project.run(&format!("{ASK} --permissions auto")).exits(0).out;
    let expected = [
        r#""test" ["read_file", "write_file", "agent"] "#,
        r#""test" ["read_file"] Error: There is no tool `write_file`"#,
        r#""other" ["read_file", "write_file", "agent"] Error: Your permissions are read-only"#,
        r#""test" ["read_file"] Error: There is no tool"#,
        "Error: There is no tool of yours called `shell`",
        "Error: There is no model `openai/dear`. Choose from: openai/test, keyless, other, priced",
        "Error: There is no type `wizard`. Choose from: careful, explore, general",
        "Error: You have no child `a9`",
        "Error: Bad arguments",
        "Error: Give the child its task",
    ];
    assert_eq!(out.split('|').count(), expected.len());
    out.split('|')
        .zip(expected)
        .for_each(|(told, start)| assert!(told.starts_with(start), "{told}"));
    assert_eq!(project.shell("ls").out, "same\n");
    assert!(server.calls().iter().any(|call| call.said_by("system") == ["Take care."]));
}

#[test]
fn a_child_that_fails_is_late_or_says_nothing_fails_alone() {
    let tasks = ["refused", "late", "mute", "fine"].map(|task| json!({"prompt": task}));
    let server = Server::start(family(children(tasks), |call| match call.prompt() {
        "refused" => Response::error(400, "not this one"),
        "late" => Response::hang(),
        "mute" => Response::text(" "),
        _ => Response::text("fine"),
    }));
    let project = Project::new(&server).with("CALLSHEET_AGENT__CHILD_TIMEOUT", "3s");
    let done =
        project.run(ASK).exits(0).prints("not this one").prints("a2 failed: timed out after 3s");
    done.prints("a3 failed: no acceptable answer: the reply was empty").prints("|fine");
    project.replays();
}

#[test]
fn a_parent_that_runs_out_of_time_takes_its_children_with_it() {
    let server = Server::start(family(numbered(2), |_| Response::hang()));
    let project = Project::new(&server);
    project.run(&format!("{ASK} --timeout 2s")).exits(1).says("timed out after 2s");
    assert_eq!(
        project.run("resume").exits(0).out.matches("continue it.\n\nagent_id: a").count(),
        2
    );
    project.replays();
}

#[test]
fn a_child_is_continued_with_its_own_past_across_a_crash() {
    let script = |hangs: bool| {
        move |call: &Request| match (call.prompt(), call.turn()) {
            ("go", 0) => children([json!({"prompt": "one"})]),
            ("go", 1) => {
                children(["two", "busy"].map(|task| json!({"prompt": task, "agent_id": "a1"})))
            }
            ("go", _) => call.repeat_results(),
            (_, 1) if hangs => Response::hang(),
            _ => Response::text(&call.said_by("user").join(" and ")),
        }
    };
    let server = Server::start(script(true));
    let project = Project::new(&server);
    let running = project.start(ASK);
    server.wait_for(4);
    running.signal(Signal::KILL);
    server.rescript(script(false));
    let done = project.run("resume").exits(0).prints("|one and two\n\nagent_id: a1|");
    done.prints("Error: a1 is still working");
    assert_eq!(server.count(), 6);
    project.replays();
}

#[test]
fn no_way_of_stopping_repeats_a_finished_child() {
    for (signal, code) in [(Signal::KILL, None), (Signal::INT, Some(130))] {
        let nested = |hangs: bool| {
            family(numbered(3), move |call| match (call.prompt(), call.turn()) {
                ("child 1", 0) => children([json!({"prompt": "grandchild"})]),
                ("child 1", _) => call.repeat_results(),
                ("grandchild", _) if hangs => Response::hang(),
                (task, _) => Response::text(task),
            })
        };
        let server = Server::start(nested(true));
        let project = Project::new(&server);
        let running = project.start(&format!("{ASK} -j 1"));
        server.wait_for(4);
        assert_eq!(running.signal(signal).code, code);
        server.rescript(nested(false));
        project
            .run("resume")
            .exits(0)
            .prints("child 0\n\nagent_id: a1|grandchild")
            .prints("|child 2");
        let asked =
            ["child 0", "child 1", "child 1", "child 2", "go", "go", "grandchild", "grandchild"];
        assert_eq!(server.prompts(), asked);
        project.replays();
    }
}

#[test]
fn children_draw_on_the_one_budget() {
    let server = Server::start(family(numbered(20), |_| Response::text("done").using(1000, 5)));
    let project = Project::new(&server);
    project.configure("max_output_tokens = 10");
    let report = project.run("ask go --tools agent -m priced --budget 12 --json").exits(3).json();
    assert_eq!((&report["status"], &report["lacks"]), (&json!("paused"), &json!("money")));
    assert!(report["cost_usd"].as_f64().unwrap() <= 12.0 && server.count() > 5, "{report}");
    assert_eq!(project.run("resume --budget 50").exits(0).out.matches("done").count(), 20);
    assert_eq!(server.count(), 22);
}

#[test]
fn background_children_report_later_or_are_stopped() {
    let gate = Barrier::new(2);
    let server = Server::start(move |call| match (call.prompt(), call.turn()) {
        ("go", 0) => {
            children(["slow", "endless"].map(|task| json!({"prompt": task, "background": true})))
        }
        ("go", 1) => children([json!({"agent_id": "a2", "stop": true})]),
        ("go", 2) => {
            gate.wait();
            Response::text("I will wait.")
        }
        ("go", _) => {
            Response::text(&format!("{}|{:?}", call.said_by("tool")[2], call.said_by("user")))
        }
        ("slow", _) => {
            gate.wait();
            Response::text("slow but sure")
        }
        _ => Response::hang(),
    });
    let project = Project::new(&server);
    let out = project.run(ASK).exits(0).prints("a2 was stopped.").prints("slow but sure").out;
    assert_eq!(out.matches("Your background child").count(), 1, "{out}");
    project.replays();
}

#[test]
fn subscribers_get_a_childs_progress_but_not_its_deltas() {
    let server = Server::start(family(numbered(1), |call| match call.turn() {
        0 => Response::tool("read_file", json!({"path": "missing"})),
        _ => Response::text("my report"),
    }));
    let events = lines(&Project::new(&server).run(&format!("{ASK} --events")).exits(0).out);
    let is_childs = |event: &&Value| event["agent"].as_str().is_some_and(|id| id.ends_with(".a1"));
    let unstored = events.iter().filter(is_childs).filter(|event| event["seq"].is_null());
    let activities: Vec<_> = unstored.map(|event| &event["activity"]).collect();
    assert_eq!(activities, ["tool_started", "tool_failed", "replying"]);
}

#[test]
fn waiting_for_reports_uses_up_no_turns() {
    let server = Server::start(|call| match (call.prompt(), call.turn()) {
        ("go", 0) => children((0..6).map(|_| json!({"prompt": "task", "background": true}))),
        _ => Response::text("done"),
    });
    Project::new(&server).run(&format!("{ASK} -j 1 --max-turns 2")).exits(0);
    assert_eq!(server.count(), 2 + 2 * 6);
}
