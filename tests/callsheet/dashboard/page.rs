//! The page in Chromium, used as a person would.

use serde_json::json;

use super::chromium::{ARROW_DOWN, Chromium, ENTER, ESCAPE};
use super::{TWO_STEPS, delegate, refuse_sevens};
use crate::support::*;

/// Starts a daemon, and opens the address that it prints at `place`.
fn open(project: &Project, place: &str) -> (Daemon, Chromium) {
    let daemon = Daemon::start(project, "");
    let page = Chromium::open(&format!("{}#{place}", daemon.url));
    (daemon, page)
}

#[test]
#[ignore = "needs Chromium"]
fn a_live_run_is_watched_to_its_end_without_disturbing_the_reader() {
    let (server, gate) = Server::gated();
    let project = Project::new(&server);
    let (_daemon, page) = open(&project, "/");
    page.shows("main", "No runs yet");
    assert_eq!(page.evaluate("location.search"), "");

    project.rows(60).write("p.yaml", TWO_STEPS).detach("run p.yaml --concurrency 3");
    page.shows("#runs td", "Two steps").click("#runs td a");
    page.shows(".step.running", "each").shows(".step.pending", "sum").has(3, ".bar.running");
    page.click(".send textarea").press("half a thou");
    page.evaluate("scrollTo(0, 40)");

    gate.open();
    page.has(2, ".step.ok").shows(".titles", "ok").shows("#output", "60 answers");
    page.shows("#cost tbody", "priced").shows("#cost .top", "$0.9").has(61, ".bar.ok");
    page.press("ght");
    assert_eq!(page.evaluate("document.activeElement.value"), "half a thought");
    assert_eq!(page.evaluate("scrollY > 0"), true);
    page.has_behaved();
}

#[test]
#[ignore = "needs Chromium"]
fn a_failed_row_is_found_opened_downloaded_and_retried() {
    let server = Server::start(refuse_sevens);
    let project = Project::new(&server);
    project.rows(30).map("").exits(1);
    let run = project.latest_id();
    let (_daemon, page) = open(&project, &format!("/runs/{run}"));
    page.has(25, "#results tbody tr").click(".pager a:last-child").has(5, "#results tbody tr");
    page.click("#results .tabs a:last-child").has(3, "#results tbody tr");
    page.click("#results tbody tr:nth-child(2) td.bad");
    page.shows("dialog .user", "row 17").shows("dialog .failure", "no sevens here");
    page.click("dialog header button").has(0, "dialog");

    page.click("[aria-label='Download jsonl']");
    assert_eq!(lines(&page.download(&format!("{run}-map.jsonl"))).len(), 30);

    server.rescript(|call| Response::text(call.prompt()));
    page.click("#resume").shows(".titles", "ok").shows("#results", "Nothing has failed");
    page.has_behaved();
}

#[test]
#[ignore = "needs Chromium"]
fn the_inbox_shows_what_would_run_and_takes_answers_by_keyboard() {
    let project = Project::new(&Server::start(|call| match (call.prompt(), call.turn()) {
        ("edit", 0) => Response::tool("write_file", json!({"path": "a.txt", "content": "new\n"})),
        (_, 0) => Response::tool("shell", json!({"command": "echo \u{202e}olleh"})),
        _ => call.repeat_results(),
    }));
    project.write("a.txt", "old\n").run("ask edit --tools write_file").exits(3);
    let edit = project.latest_id();
    project.run("ask command --tools shell").exits(3);
    let command = project.latest_id();

    let (_daemon, page) = open(&project, "/");
    page.shows(".count", "2").tab_to("[href='#/inbox']").press(ENTER);
    page.shows(".diff .removed", "-old").shows(".diff .added", "+new");
    page.shows(".request", "echo ‹U+202E›olleh");

    page.tab_to(&format!("#run-{command} input")).press("not today").press(ENTER);
    page.tab_to(&format!("#run-{command} [value=deny]")).press(ENTER).has(1, ".approval");
    page.tab_to(&format!("#run-{edit} [value=approve]")).press(ENTER);
    page.shows("main", "Nothing waits for you");
    page.tab_to("[href='#/']").press(ENTER).has(2, "#runs .badge.ok");
    assert_eq!(project.read("a.txt"), "new\n");
    project.run(&format!("wait {command}")).exits(0).prints("not today");
    page.has_behaved();
}

#[test]
#[ignore = "needs Chromium"]
fn a_message_reaches_the_agent_and_the_run_can_be_cancelled() {
    let server = Server::start(|_| Response::hang());
    let project = Project::new(&server);
    let run = project.detach("ask wait");
    server.wait_for(1);
    let (_daemon, page) = open(&project, &format!("/runs/{run}"));
    page.click(".send [name=now]").click(".send textarea").press("try the cellar").press(ENTER);
    page.shows("#conversation .user", "try the cellar");
    server.wait_for(2);
    assert!(server.calls()[1].body.to_string().contains("try the cellar"));
    page.until("document.activeElement.value === ''");

    page.click("#cancel").shows(".titles", "cancelled").has(1, "#resume");
    project.run(&format!("wait {run}")).exits(130);
    page.has_behaved();
}

#[test]
#[ignore = "needs Chromium"]
fn html_in_rows_prompts_and_replies_is_shown_as_text() {
    const HTML: &str = "<b class=evil>x</b><img class=evil src=//example.invalid/a \
        onerror=alert(1)><script class=evil>alert(2)</script>&amp;";
    let project = Project::new(&Server::echo());
    project
        .write("rows.txt", HTML)
        .run("map rows.txt --prompt '<i class=evil>{{ item }}'")
        .exits(0);
    let (_daemon, page) = open(&project, "/");
    page.shows("#runs a", "<i class=evil>").has(0, ".evil").click("#runs a");
    page.shows("h1", "<i class=evil>").shows("#results td", HTML).click("#results td a");
    page.shows("dialog .user", HTML).shows("dialog .assistant", HTML).has(0, ".evil");
    page.has_behaved();
}

#[test]
#[ignore = "needs Chromium"]
fn a_child_is_reached_by_keyboard_and_the_focus_comes_back() {
    let project = Project::new(&Server::start(delegate));
    project.run("ask lead --tools agent").exits(0);
    let (_daemon, page) = open(&project, "/");
    page.tab_to("#runs a").press(ENTER).shows("#conversation .below", "a1 · scout");
    page.tab_to(".lanes a").press(ARROW_DOWN).press(ENTER).shows("dialog .assistant", "found it");
    page.tab_to("dialog a").press(ENTER).shows("dialog .assistant", "all done");
    page.press(ESCAPE).has(0, "dialog");
    page.until("document.activeElement.title.startsWith('a1 · scout')");

    page.tab_to("#theme").press(ENTER).press(ENTER);
    page.until("getComputedStyle(document.documentElement).colorScheme === 'dark'");
    page.has_behaved();
}

#[test]
#[ignore = "needs Chromium"]
fn a_wrong_token_a_missing_run_and_a_stopped_daemon_are_explained() {
    let project = Project::bare();
    let daemon = Daemon::start(&project, "");
    let page = Chromium::open(&format!("http://{}/?token=wrong#/runs/none", daemon.address));
    page.shows(".sign-in", "did not accept").click(".sign-in input");
    page.press(&daemon.url).press(ENTER).shows("main", "there is no run `none`");
    page.click("main a").shows("main", "No runs yet");
    drop(daemon);
    page.shows(".problem", "The daemon does not answer");
}
