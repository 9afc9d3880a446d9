//! Checks, climbing, failover, and the router in `ask`.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::sandbox::Bench;
use crate::support::*;

/// `cheap`, `middle` and `strong` on `server`, at 1, 5 and 10 dollars for 1,000 tokens, and `gone`,
/// which nothing answers for.
pub fn ladder(project: Project) -> Project {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let rung = |(name, price)| {
        format!(
            "[models.{name}]\nprovider = 'openai'\nmodel = '{name}'\nprice = {{ input = {price}000, output = {price}000 }}\n"
        )
    };
    let rungs = [("cheap", 1), ("middle", 5), ("strong", 10), ("gone", 1)].map(rung).concat();
    project.configure(&format!("{rungs}base_url = 'http://{closed}'"));
    project.with("CALLSHEET_MODEL", "cheap,strong")
}

pub fn model(call: &Request) -> &str {
    call.body["model"].as_str().unwrap()
}

fn by_name() -> Server {
    Server::start(|call| Response::text(model(call)))
}

fn rules(project: &Project) -> Vec<Value> {
    project.events("routed").iter().map(|event| event["rule"].clone()).collect()
}

#[test]
fn rows_climb_as_far_as_they_must_and_the_saving_is_told() {
    let server = Server::start(|call| Response::text(&json!({"by": model(call)}).to_string()));
    let project = ladder(Project::new(&server));
    let rows = ["cheap"; 8].into_iter().chain(["middle", "strong"]);
    project.write(
        "rows.csv",
        format!("Needs,n\n{}", rows.map(|row| format!("{row},1\n")).collect::<String>()),
    );
    let map = "map rows.csv --prompt '{{ index }}' --returns '{by: string}' -m cheap,middle,strong --attempts 1";
    let done = project.run(&format!("{map} --expect 'output.by == item.needs'")).exits(0);
    assert_eq!(done.column("model")[7..], ["cheap", "middle", "strong"]);
    // Nine answers of 15 tokens at the top's price, less ten cheap calls and two middling ones.
    done.says(
        "items by model: cheap 8, middle 1, strong 1 · saved about $1.05 against strong alone",
    );
    let last = server.calls().into_iter().find(|call| model(call) == "strong").unwrap();
    assert_eq!(last.said_by("assistant"), [r#"{"by":"middle"}"#]);
    assert!(last.said_by("user")[1].contains("`output.by == item.needs` is not true"));
    assert!(server.calls()[0].body["response_format"].is_object());
    project.replays();

    for (check, why) in [
        ("output.bi", "did you mean `by`"),
        ("item.need", "unknown column"),
        ("answer", "does not exist"),
        ("1 +", "syntax"),
        ("output.by | lenght", "unknown filter"),
    ] {
        project.run(&format!("{map} --expect '{check}'")).exits(2).says(why);
    }
    assert_eq!(server.count(), 13);
}

#[test]
fn a_command_gets_the_answer_and_its_output_goes_to_the_next_try() {
    for Bench { server, project } in Bench::with_and_without_the_sandbox() {
        let nasty = "it's \"$(touch ran)\" `touch ran`; *";
        server.rescript(|call| {
            Response::text(if call.turn() == 0 { "wrong" } else { call.prompt() })
        });
        project.write("rows.txt", nasty).write("check", r#"read -r it; echo "saw $it"; echo oops >&2; [ "$it" = {{ item }} ] && [ "$it" = "{{ item }}" ] && [ "$(printf %s "{{ output }}")" = '{{ item }}' ] && [ ! -e veto ]"#);
        let (map, before) = (|| project.map("--check \"$(cat check)\" --json"), server.count());
        map().exits(0);
        let feedback = server.calls()[before + 1].said_by("user")[1].to_owned();
        assert!(feedback.contains("exit code 1\nsaw wrong\noops"), "{feedback}");
        assert!(!project.path("ran").exists());
        project.replays();

        assert_eq!(
            (map().exits(0).json()["items"]["reused"].clone(), server.count() - before),
            (json!(1), 2)
        );
        project.replays();
        project.map("--check 'no-such-program --now'").exits(1).says("could not be checked");
        let before = before + 1;
        project.write("veto", "");
        assert_eq!(
            (map().exits(1).json()["items"]["reused"].clone(), server.count() - before),
            (json!(0), 4)
        );
    }
}

#[test]
fn a_judge_is_paid_from_the_run_and_never_asked_twice() {
    let judge = |hangs: bool| {
        move |call: &Request| match (model(call), call.prompt()) {
            ("middle", asked)
                if asked.contains("<answer>\nstrong") && asked.contains("Polite to row 0") =>
            {
                Response::text("**PASS**")
            }
            ("middle", _) => Response::text("FAIL\nToo curt."),
            ("strong", _) if hangs => Response::hang(),
            (name, _) => Response::text(name),
        }
    };
    let server = Server::start(judge(true));
    let project = ladder(Project::new(&server));
    let running = project.rows(1).start(&format!(
        "{MAP} --attempts 1 --judge 'Polite to {{{{ item }}}}' --judge-model middle"
    ));
    server.wait_for(3);
    running.signal(Signal::KILL);
    server.rescript(judge(false));
    let report = project.run("resume --json").exits(0).json();
    let calls = server.calls();
    assert_eq!(
        calls.iter().map(model).collect::<Vec<_>>(),
        ["cheap", "middle", "strong", "strong", "middle"]
    );
    assert!(calls[3].said_by("user")[1].contains("Too curt."));
    assert_eq!(
        (&report["output"], &report["costs"][1]["role"], &report["costs"][1]["calls"]),
        (&json!(["strong"]), &json!("judge"), &json!(2))
    );
    assert_eq!(column_of(&project.events("checked"), "passed"), [false, true]);
    project.replays();

    server.rescript(|_| Response::text("Hmm."));
    project.run("ask hi --judge Polite").exits(1).says("neither PASS nor FAIL");
}

fn column_of(events: &[Value], field: &str) -> Vec<Value> {
    events.iter().map(|event| event[field].clone()).collect()
}

#[test]
fn a_model_hands_a_task_up_with_its_reason_and_its_work() {
    let server = Server::start(|call| match (model(call), call.turn()) {
        ("cheap", 0) => Response::tool("read_file", json!({"path": "rows.txt"})),
        ("cheap", _) => Response::tool("escalate", json!({"reason": "too subtle"})),
        _ => Response::text(&format!("{:?} {}", call.tools(), call.prompt())),
    });
    let project = ladder(Project::new(&server));
    for command in [MAP, "ask 'row 0'"] {
        let out = project
            .rows(1)
            .run(&format!("{command} --tools read_file --json"))
            .exits(0)
            .json()["output"]
            .to_string();
        for expected in [r#"[\"read_file\"] row 0"#, "too subtle", r#"rows.txt\"}] row 0"#] {
            assert!(out.contains(expected), "{expected} in {out}");
        }
        assert_eq!(project.events("escalated")[0]["reason"], "too subtle");
        project.replays();
    }
    assert_eq!(server.calls()[0].tools(), ["read_file", "escalate"]);
}

#[test]
fn a_model_that_takes_no_tools_does_without_escalate() {
    let server = Server::start(|call| match call.tools().is_empty() {
        true => Response::text(model(call)),
        false => Response::error(400, "gemma does not support tools"),
    });
    assert_eq!(
        ladder(Project::new(&server)).rows(2).map("-j 1").exits(0).column("output"),
        ["cheap"; 2]
    );
    assert_eq!(server.count(), 3);
}

#[test]
fn an_outage_pauses_rows_unless_they_may_fail_over() {
    let server = by_name();
    let project = ladder(Project::new(&server));
    project.rows(4).map("-m gone,strong -j 1").exits(3);
    assert_eq!(server.count(), 0);
    assert_eq!(project.run("resume --failover").exits(0).column("output"), ["strong"; 4]);
    assert_eq!(
        rules(&project),
        ["first_rung", "unavailable", "unavailable", "unavailable", "unavailable"]
    );
    assert_eq!(
        project.events("error").len(),
        6,
        "only the first row tries it, once in each sitting"
    );
    project.replays();
}

#[test]
fn a_probe_brings_a_rung_back() {
    let (is_up, probed) = (Arc::new(AtomicBool::new(false)), Barrier::new(2));
    let server = Server::start(move |call| match call.body["model"].as_str() {
        None => {
            if !is_up.swap(true, SeqCst) {
                probed.wait();
            }
            Response::json(200, json!({}))
        }
        Some("cheap") if !is_up.load(SeqCst) => Response::error(503, "down"),
        Some(name) => {
            (call.prompt() == "row 0").then(|| probed.wait());
            Response::text(name)
        }
    });
    let project = ladder(Project::new(&server)).with("CALLSHEET_RETRY__PROBE_EVERY", "1ms");
    let outputs = project.rows(200).map("--failover -j 1").exits(0).column("output");
    assert_eq!([&outputs[0], &outputs[199]], ["strong", "cheap"]);
}

#[test]
fn ask_is_routed_by_its_prompt_and_falls_back_either_way() {
    let project = ladder(Project::new(&by_name()));
    let cases: [(_, _, &[&str]); 6] = [
        ("hello", "cheap", &["short_prompt"]),
        ("'refactor entire thing'", "strong", &["keyword"]),
        ("'/escalate hello'", "strong", &["forced_escalation"]),
        ("'/primary refactor entire thing'", "cheap", &["forced_primary"]),
        ("hello -m gone,strong", "strong", &["short_prompt", "unavailable"]),
        ("'/escalate hello' -m cheap,gone", "cheap", &["forced_escalation", "unavailable"]),
    ];
    for (arguments, by, expected) in cases {
        let done =
            project.run(&format!("ask {arguments}")).exits(0).says(&format!("answered by {by}"));
        assert_eq!(
            (done.out.trim(), rules(&project)),
            (by, expected.iter().map(|&rule| rule.into()).collect())
        );
        project.replays();
    }
    project.run("ask /escalate").exits(2).says("add --session");
    project.run("ask '/escalate this' -m cheap").exits(0);
    assert_eq!(project.events("message")[0]["text"], "/escalate this");
}

#[test]
fn the_primary_classifies_what_no_rule_settles() {
    let no_temperature = Response::error(400, "Unsupported value: 'temperature'");
    let cases = [
        (vec![Response::text("Escalate.")], "strong", "classifier"),
        (vec![Response::text("primary")], "cheap", "classifier"),
        (vec![Response::text("Eh?")], "cheap", "default"),
        (vec![Response::error(500, "oops")], "cheap", "default"),
        (vec![no_temperature, Response::text("escalate")], "strong", "classifier"),
    ];
    for (replies, by, rule) in cases {
        let server = Server::start(move |call| {
            replies.get(call.number).cloned().unwrap_or(Response::text(model(call)))
        });
        let project = ladder(Project::new(&server));
        let done = project.run(&format!("ask '{}'", "lorem ipsum ".repeat(11))).exits(0);
        assert_eq!((done.out.trim(), rules(&project)), (by, vec![rule.into()]));
        let first = &server.calls()[0];
        assert_eq!(
            (&first.body["temperature"], &first.body["stream"], first.tools()),
            (&json!(0), &json!(false), vec![])
        );
        assert_eq!(project.events("message").len(), 2);
        project.replays();
    }
}
