use serde_json::json;

use super::parrot;
use super::tmux::Tmux;
use crate::support::*;

#[test]
#[ignore = "needs tmux"]
fn a_swarm_is_watched_told_left_and_seen_to_its_end() {
    let gate = Gate::default();
    let held = gate.clone();
    let server = Server::start(move |call| {
        (call.prompt() == "row 2").then(|| held.wait());
        if call.prompt() == "row 1" { Response::error(400, "no such luck") } else { parrot(call) }
    });
    let project = Project::new(&server);
    // Started by hand, so that it ends with a test that fails.
    let mut run = project.rows(3).start(&format!("{MAP} --events"));
    let attach = format!("attach {}", run.event("agent_started")["run"]);
    let ui = Tmux::start(&project, &attach);
    ui.sees("2/3 · 1 failed").sees("Working 1").press("Enter").sees("test heard row 0.");
    ui.press("Escape").sees("Failed 1").press("Left").loses_sight_of("item 0");
    ui.press("Enter").sees("❯ row 1").sees("no such luck").press("C-c").exits(0).sees("goes on");

    let ui = Tmux::start(&project, &attach);
    ui.sees("2/3").enters("briefly");
    while run.event("message")["text"] != "briefly" {}
    gate.open();
    ui.sees("3/3").sees("q leaves").press("End").press("Enter").sees("heard row 2+briefly.");
    run.finish().exits(1);
    ui.press("q").exits(1);
}

#[test]
#[ignore = "needs tmux"]
fn a_run_that_no_process_owns_goes_on_when_it_is_answered_or_told() {
    let server = Server::start(|call| match call.turn() {
        0 => Response::tool("write_file", json!({"path": "a.txt", "content": "hello"})),
        _ => parrot(call),
    });
    let project = Project::new(&server);
    project.run("ask go --tools write_file").exits(3);
    let id = project.latest_id();
    let ui = Tmux::start(&project, &format!("attach {id}"));
    ui.sees(&format!("{id} waiting")).sees("Allow write_file?").enters("n not now");
    ui.sees("heard go.").sees(&format!("{id} ok")).enters("more").sees("heard go+more.");
    assert_eq!(ui.sees(&format!("{id} ok")).screen().matches("heard go.").count(), 1);
    ui.press("C-c").exits(0);
    assert!(server.calls()[1].said_by("tool")[0].contains("not now"));
}

#[test]
#[ignore = "needs tmux"]
fn a_pipeline_shows_its_steps_and_puts_its_question() {
    let project = Project::new(&Server::start(parrot));
    let steps = "steps:
      sort: {for_each: [a, b], prompt: '{{ item }}'}
      go_ahead: {needs: [sort], approve: 'Ship it?'}
      ship: {needs: [go_ahead], run: echo shipped}";
    project.write("steps.yaml", steps).run("run steps.yaml").exits(3);
    let id = project.latest_id();
    let ui = Tmux::start(&project, &format!("attach {id}"));
    ui.sees(&format!("{id} waiting")).sees("2/2").sees("pending").sees("Ship it?").enters("y");
    ui.sees(&format!("{id} ok")).press("End").press("Enter").sees("   shipped");
    ui.press("q").exits(0);
}
