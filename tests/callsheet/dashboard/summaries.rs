//! The page's files, and what it reads under `/api/dashboard`.

use serde_json::{Value, json};

use super::{TWO_STEPS, delegate, refuse_sevens};
use crate::support::*;

fn read(daemon: &Daemon, path: &str) -> Value {
    daemon.get(&format!("/api/dashboard/runs{path}")).json()
}

fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|one| one[field].clone()).collect()
}

#[test]
fn every_file_of_the_page_is_served_under_a_strict_policy_and_only_the_data_needs_the_token() {
    let project = Project::bare();
    let daemon = Daemon::start(&project, "");
    let without_token =
        |path: &str| daemon.request(&format!("GET {path}"), &[("Authorization", "")], "");
    let files = std::fs::read_dir(repository("src/server/dashboard/assets")).unwrap();
    for file in files.map(Result::unwrap).filter(|file| file.file_name() != "types.d.ts") {
        let path = format!("/assets/{}", file.file_name().display());
        let answer = without_token(&path.replace("assets/index.html", ""));
        assert!(answer.head.contains("content-security-policy: default-src 'none';"), "{path}");
        assert_eq!(answer.text(), std::fs::read_to_string(file.path()).unwrap());
    }
    without_token("/api/dashboard/runs").refuses(401, "token");
    assert_eq!(read(&daemon, ""), json!({"runs": [], "total": 0}));
}

#[test]
fn records_come_a_page_at_a_time_and_lead_to_their_conversations() {
    let project = Project::new(&Server::start(refuse_sevens));
    project.rows(120).map("").exits(1);
    let (daemon, run) = (Daemon::start(&project, ""), project.latest_id());
    let records = |query: &str| read(&daemon, &format!("/{run}/records?step=0&{query}"));
    assert_eq!(each(&records("skip=6&limit=2"), "status"), json!(["ok", "failed"]));
    assert_eq!(records("limit=5000").as_array().unwrap().len(), 100);
    assert_eq!(records(&format!("skip={}", u64::MAX)), json!([]));
    let failed = records("failed=true&skip=1&limit=2");
    assert_eq!(each(&failed, "index"), json!([17, 27]));

    let agent = format!("/{run}/agents/{}", failed[0]["agent"].as_str().unwrap());
    let events = &read(&daemon, &agent)["events"];
    assert_eq!(events[1]["text"], "row 17");
    let later = read(&daemon, &format!("{agent}?after={}", events[1]["seq"]));
    assert_eq!(each(&later["events"], "type"), json!(["error", "agent_finished"]));

    daemon
        .get(&format!("/api/dashboard/runs/{run}/records?step=1"))
        .refuses(400, "no top-level step");
    daemon.get("/api/dashboard/runs/none/records?step=0").refuses(404, "no run");
}

#[test]
fn a_long_cell_is_cut_short() {
    let project = Project::new(&Server::echo());
    project.write("rows.txt", "é".repeat(50_000)).map("").exits(0);
    let daemon = Daemon::start(&project, "");
    let rows = read(&daemon, &format!("/{}/records?step=0", project.latest_id()));
    assert_eq!(rows[0]["output"], "é".repeat(2048));
}

#[test]
fn looking_at_a_live_run_again_and_again_adds_up_to_its_report() {
    let (server, gate) = Server::gated();
    let project = Project::new(&server);
    let run = project.rows(300).write("p.yaml", TWO_STEPS).detach("run p.yaml --concurrency 4");
    let daemon = Daemon::start(&project, "");
    let look = || (read(&daemon, &format!("/{run}")), read(&daemon, &format!("/{run}/activity")));
    server.wait_for(4);
    let (overview, activity) = look();
    assert_eq!(each(&overview["steps"], "status"), json!(["started", "pending"]));
    assert_eq!(each(&overview["steps"], "needs"), json!([[], [0]]));
    assert_eq!(each(&activity["spans"], "status"), json!([null, null, null, null]));
    let listed = &read(&daemon, "")["runs"];
    assert_eq!(
        (&listed[0]["title"], &listed[0]["status"]),
        (&json!("Two steps"), &json!("running"))
    );

    gate.open();
    server.wait_for(150);
    look();
    let report = project.run(&format!("wait {run} --json")).exits(0).json();
    let (overview, activity) =
        std::iter::repeat_with(look).find(|it| it.1["is_partial"] == false).unwrap();
    assert_eq!(overview["report"], report);
    let slices = activity["slices"].as_array().unwrap().iter();
    let spent: f64 = slices.filter_map(|slice| slice["usd"][0].as_f64()).sum();
    assert!((spent - report["cost_usd"].as_f64().unwrap()).abs() < 1e-6, "{spent}");
    assert_eq!(activity["all_spans"], 301);
    assert_eq!(activity["spans"].as_array().unwrap().len(), 200);
}

#[test]
fn any_top_level_step_can_be_downloaded() {
    let project = Project::new(&Server::echo());
    project.rows(3).write("p.yaml", TWO_STEPS).run("run p.yaml").exits(0);
    let (daemon, run) = (Daemon::start(&project, ""), project.latest_id());
    let download = |step| daemon.get(&format!("/api/runs/{run}/results?step={step}"));
    assert_eq!(column(&download("each").text(), "output"), echoes(3));
    download("eech").refuses(400, "did you mean `each`");
}

#[test]
fn a_conversation_names_its_children() {
    let project = Project::new(&Server::start(delegate));
    project.run("ask lead --tools agent").exits(0);
    let (daemon, run) = (Daemon::start(&project, ""), project.latest_id());
    let talk = |agent: &Value| read(&daemon, &format!("/{run}/agents/{}", agent.as_str().unwrap()));
    let below = &talk(&read(&daemon, &format!("/{run}/records?step=0"))[0]["agent"])["below"];
    assert_eq!(each(below, "type"), json!(["agent_started", "agent_finished"]));
    assert_eq!(below[0]["description"], "scout");
    assert_eq!(talk(&below[0]["agent"])["events"][2]["text"], "found it");
}

#[test]
fn an_item_of_a_group_names_its_own_steps_in_every_round() {
    let project = Project::new(&Server::echo());
    let pipeline = "
steps:
  both:
    for_each: [a, b]
    repeat: { until: round == 2, max: 2 }
    steps:
      say: { prompt: '{{ item }}{{ round }}' }
";
    project.write("p.yaml", pipeline).run("run p.yaml").exits(0);
    let (daemon, run) = (Daemon::start(&project, ""), project.latest_id());
    let steps = &read(&daemon, &format!("/{run}"))["steps"];
    assert_eq!(each(steps, "name"), json!(["both", "both.say"]));
    assert_eq!(each(steps, "within"), json!([null, 0]));
    let agent = &read(&daemon, &format!("/{run}/records?step=0"))[1]["agent"];
    let talk = read(&daemon, &format!("/{run}/agents/{}", agent.as_str().unwrap()));
    assert_eq!(each(&talk["below"], "output"), json!(["b1", "b2"]));
}
