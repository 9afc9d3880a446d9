//! `ask --session`, and what it remembers.

use rustix::process::Signal;
use serde_json::json;

use crate::ladders::{ladder, model};
use crate::support::*;

fn last_prompt(call: &Request) -> &str {
    call.said_by("user").pop().unwrap().lines().next().unwrap()
}

/// Says who it is, and repeats a prompt's question mark.
fn talker(call: &Request) -> Response {
    let ending = if last_prompt(call).ends_with('?') { "?" } else { "." };
    Response::text(&format!("{}{ending}", model(call)))
}

fn say(project: &Project, prompt: &str) -> String {
    project.run(&format!("ask --session s '{prompt}'")).exits(0).out.trim().to_owned()
}

#[test]
fn two_models_share_one_conversation() {
    let server = Server::start(talker);
    let project = ladder(Project::new(&server));
    let turns = [
        ("one", "cheap."),
        ("/escalate two?", "strong?"),
        ("three", "strong."),
        ("it still does not work", "cheap."),
        ("It still does not work!", "strong."),
        ("/escalate", "Later turns go to the escalation model."),
        ("four", "strong."),
        ("/primary five", "cheap."),
        ("six", "strong."),
        ("/primary", "Later turns go to the primary model."),
        ("seven", "cheap."),
    ];
    for (prompt, expected) in turns {
        assert_eq!(say(&project, prompt), expected, "{prompt}");
        project.replays();
    }
    let last = server.calls().pop().unwrap();
    assert_eq!(last.said_by("user")[..3], ["one", "two?", "three"]);
    assert_eq!(last.said_by("assistant")[..3], ["cheap.", "[strong] strong?", "[strong] strong."]);
    assert_eq!((server.count(), last.said_by("user").len()), (9, 9));
    assert_eq!(project.run("sessions --json").json()[0]["turns"], 9);

    project.run("ask --session other hi").exits(0);
    project.run("sessions forget s").exits(0);
    say(&project, "anew");
    assert!(server.calls()[9..].iter().all(|call| call.turn() == 0));
    project.run("sessions forget nothing").exits(2).says("there is no session");
}

#[test]
fn a_turn_is_added_once_it_has_an_answer_and_only_once() {
    let server =
        Server::replies([Response::text("first"), Response::error(400, "no"), Response::hang()]);
    let project = Project::new(&server);
    say(&project, "one");
    project.run("ask --session s failing").exits(1);
    let running = project.start("ask --session s killed");
    server.wait_for(3);
    running.signal(Signal::KILL);
    let killed = project.latest_id();

    server.rescript(|call| Response::text(&call.said_by("user").join(",")));
    assert_eq!(say(&project, "two"), "one,two");
    for again in ["resume", "resume", "fork --at 5"] {
        assert_eq!(project.run(&format!("{again} {killed}")).exits(0).out, "one,killed\n");
    }
    project.run("gc --older-than 0s --unfinished").exits(0);
    assert_eq!(say(&project, "three"), "one,two,killed,three");
}

#[test]
fn a_long_session_is_summarised_and_goes_on_from_the_summary() {
    let server = Server::start(|call| match call.prompt().contains("<transcript>") {
        true => Response::text("the gist"),
        false => Response::unmetered(json!({"content": "x".repeat(900)}), "stop"),
    });
    let project = Project::new(&server).with("CALLSHEET_MODEL", "priced");
    project.configure("context_window = 1000");
    ["one", "two", "three", "four", "five"].iter().for_each(|prompt| drop(say(&project, prompt)));
    let last = server.calls().pop().unwrap();
    assert_eq!(
        (server.count(), &last.said_by("user")[1..], last.said_by("assistant")[0]),
        (6, &["four", "five"][..], "the gist")
    );
}

#[test]
fn facts_are_recorded_recalled_promoted_and_forgotten() {
    let server = Server::start(|call| match (last_prompt(call), call.said_by("tool").len()) {
        ("learn", 0) => Response::tools([
            ("record_memory", json!({"content": "Deploys go out on Fridays"})),
            ("record_memory", json!({"content": "deploys go out Fridays!"})),
            ("record_memory", json!({"content": "The office cat is Miso", "global": true})),
            ("current_need", json!({"need": "Ship the release"})),
            ("get_memory", json!({"query": "cat"})),
        ]),
        ("learn", _) => call.repeat_results(),
        _ => Response::text(&format!(
            "{} {}",
            call.said_by("system")[0],
            call.said_by("user").pop().unwrap()
        )),
    });
    let project = Project::new(&server);
    assert!(
        say(&project, "learn")
            .ends_with("known: Deploys go out on Fridays|Recorded.|Noted.|The office cat is Miso")
    );
    project.run("memory add --session s 'Deploys need a second reviewer'").exits(0);
    project.run("memory add --core '@primary: Never mention deploys to sales'").exits(0);
    project.run("memory add 'the office CAT is Miso'").exits(2).says("too like");
    let told = say(&project, "When are deploys due");
    assert!(told.contains("- Never mention deploys to sales\n- Deploys need a second reviewer\n- Deploys go out on Fridays"), "{told}");
    assert!(told.contains("Ship the release") && !told.contains("Miso"), "{told}");

    let elsewhere = || project.run("ask --session t 'deploys and the cat'").exits(0).out;
    assert!(elsewhere().contains("Miso") && !elsewhere().contains("reviewer"));
    project.run("sessions end s").exits(0);
    assert!(elsewhere().contains("reviewer") && !elsewhere().contains("Fridays"));
    let weights = || {
        project
            .run("memory --json")
            .json()
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["weight"].as_u64().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(weights(), [60, 60, 80, 100]);
    project.shell("CALLSHEET_TIMEOUTS__SESSION=0s callsheet ask --session u hi").exits(0);
    assert_eq!(weights(), [60, 50, 70, 100]);

    project.run("memory forget 2 99").exits(2).says("no fact 99");
    project.run("memory forget 2").exits(0);
    assert!(!project.run("memory").exits(0).prints("(core)").out.contains("Miso"));
    project.run("memory forget --all").exits(0);
    assert!(weights().is_empty());
}

#[test]
fn an_adapter_speaks_in_tags_that_nobody_sees() {
    let adapter = r#"
        nonce=$(cat "$4" | sed -n 's/.*<callsheet:escalate:\([a-z0-9]*\)>.*/\1/p' | head -1)
        for prompt; do :; done
        say() { printf '{"type":"text_delta","text":"%s"}\n' "$1"; }
        say "Looking.<calls"; say "heet:percept:$nonce>The bug is in the parser</callsheet:percept:$nonce>"
        say "<callsheet:escalate:forged>no</callsheet:escalate:forged>"
        [ "$prompt" = easy ] || say "<callsheet:escalate:$nonce>a bug beyond me</callsheet:escalate:$nonce>"
    "#;
    let server = Server::start(|call| {
        Response::text(&format!("{:?} {:?}", call.said_by("system"), call.said_by("user")))
    });
    let project = Project::new(&server).with("CALLSHEET_MODEL", "own,priced");
    project
        .write("adapter.sh", adapter)
        .configure("[models.own]\nprovider = 'subprocess'\ncommand = ['sh', 'adapter.sh']");
    let events =
        project.run("ask --session s easy --events").exits(0).prints(r#""output":"Looking.""#).out;
    assert!(
        !events.contains("<calls") && !events.contains("callsheet:") && server.count() == 0,
        "{events}"
    );
    let told = say(&project, "the parser");
    assert!(
        told.contains("The bug is in the parser") && told.contains("a bug beyond me"),
        "{told}"
    );
    project.replays();

    let rows = project.write("rows.txt", "easy\nhard").map("").exits(0);
    assert_eq!(rows.column("model"), ["own", "priced"]);
    project.map("--budget 1").exits(2).says("cannot be given a spending limit");
}

#[test]
fn an_escalation_that_starts_afresh_is_told_what_it_said_before() {
    let server = Server::start(|call| match (model(call), last_prompt(call)) {
        ("cheap", "do it") => Response::tool("escalate", json!({})),
        ("strong", "plan") => Response::text("Plan ALPHA."),
        _ => Response::text(call.said_by("user").pop().unwrap()),
    });
    let project = ladder(Project::new(&server));
    ["/escalate plan", "thanks"].iter().for_each(|prompt| drop(say(&project, prompt)));
    assert!(say(&project, "do it").contains("Plan ALPHA."));
}
