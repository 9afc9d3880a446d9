//! `[schedule.NAME]`.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::with_pipelines;
use crate::support::*;

const EVERY_SECOND: &str = "[schedule.often]\ncron = '* * * * * *'";

fn schedule(daemon: &Daemon) -> Value {
    daemon.get("/api/queue").json()["schedules"][0].clone()
}

fn wait_for_trouble(daemon: &Daemon, text: &str) {
    eventually(text, || schedule(daemon)["error"].as_str()?.contains(text).then_some(()));
}

/// Lets the last run end, so that none outlives the test.
fn finish(project: &Project, daemon: Daemon) -> Vec<Value> {
    drop(daemon);
    project.configure("");
    let daemon = Daemon::start(project, "");
    let runs = daemon.get("/api/runs").json().as_array().unwrap().clone();
    eventually("the queue is empty", || {
        (daemon.get("/api/queue").json()["started"] == json!([])).then_some(())
    });
    runs
}

#[test]
fn a_schedule_fires_with_its_inputs_but_not_over_its_own_last_run() {
    let (server, gate) = Server::gated();
    let project = with_pipelines(&server).with("CALLSHEET_MODEL", "priced");
    project.write("other/p.yaml", project.read("say.yaml")).configure(&format!(
        "{EVERY_SECOND}\npipeline = 'p.yaml'\ndir = '{}'\ninputs = {{ what = 'Tick' }}
        budget = 9\npriority = 'low'\ntimezone = 'UTC'",
        project.path("other").display()
    ));
    let daemon = Daemon::start(&project, "");
    wait_for_trouble(&daemon, "has yet to end");
    let (queue, runs) = (daemon.get("/api/queue").json(), daemon.get("/api/runs").json());
    let started = json!([{"run": runs[0]["run"], "priority": "low", "schedule": "often"}]);
    assert_eq!((&queue["started"], &runs[0]["budget_usd"]), (&started, &json!(9.0)));
    assert!(runs[1].is_null());
    gate.open();
    server.wait_for(2);
    assert_eq!(server.prompts()[..2], ["Tick", "Tick"]);
    finish(&project, daemon);
}

#[test]
fn a_missed_time_is_caught_up_once_and_only_if_asked() {
    let server = Server::echo();
    let project = with_pipelines(&server);
    // Half a year off, so that the time does not really come during the test.
    let month = (jiff::ZonedDateTime::now().month() + 5) % 12 + 1;
    let yearly = |name: &str, more: &str| {
        let what = format!("pipeline = 'say.yaml'\ninputs = {{ what = '{name}' }}");
        format!("[schedule.{name}]\ncron = '0 0 1 {month} *'\n{what}\n{more}\n")
    };
    project.configure(&(yearly("keen", "catch_up = true") + &yearly("lax", "")));
    Daemon::start(&project, "").get("/api/queue").json();
    let db = rusqlite::Connection::open(project.home().join("serve.db")).unwrap();
    let three_years_ago = "UPDATE schedules SET fired_at = fired_at - 100000000";
    assert_eq!(db.execute(three_years_ago, []).unwrap(), 2);

    let daemon = Daemon::start(&project, "");
    server.wait_for(1);
    drop(daemon);
    let mut daemon = Daemon::start(&project, "");
    let log = std::io::BufReader::new(daemon.process.child().stderr.as_mut().unwrap());
    let log = std::io::BufRead::lines(log).map(Result::unwrap);
    let due: HashSet<_> = log
        .filter_map(|line| {
            line.split_once("is next due at ")?.1.parse::<jiff::ZonedDateTime>().ok()
        })
        .take(2)
        .collect();
    assert!(due.len() == 1 && due.iter().all(|due| *due > jiff::ZonedDateTime::now()), "{due:?}");
    assert_eq!((finish(&project, daemon).len(), server.prompts()), (1, vec!["keen".into()]));
}

#[test]
fn a_schedule_that_cannot_start_its_run_says_why_and_goes_on() {
    let server = Server::echo();
    let project = with_pipelines(&server);
    std::fs::remove_file(project.path("rows.txt")).unwrap();
    project.configure(&format!("{EVERY_SECOND}\npipeline = 'swarm.yaml'"));
    let daemon = Daemon::start(&project, "");
    wait_for_trouble(&daemon, "rows.txt");
    project.rows(1);
    server.wait_for(1);
    finish(&project, daemon);
}

#[test]
fn a_schedule_is_read_in_its_timezone() {
    let project = with_pipelines(&Server::echo());
    let zoned = "timezone = 'Asia/Kolkata'\npipeline = 'say.yaml'";
    project.configure(&format!("[schedule.leap]\ncron = '30 6 29 2 *'\n{zoned}"));
    if jiff::tz::TimeZone::get("Asia/Kolkata").is_err() {
        project.run("serve --listen 127.0.0.1:0").exits(2).says("knows no timezone");
        return;
    }
    let next = schedule(&Daemon::start(&project, ""))["next_at_ms"].as_i64().unwrap();
    let next = jiff::Timestamp::from_millisecond(next).unwrap().to_string();
    assert!(next.ends_with("-02-29T01:00:00Z"), "{next}");
}

#[test]
fn a_bad_schedule_is_refused_at_the_start() {
    let project = with_pipelines(&Server::echo());
    let good = "cron = '0 3 * * *'\npipeline = 'say.yaml'";
    for (schedule, cause) in [
        ("cron = 'often'\npipeline = 'say.yaml'", "cron `often`"),
        ("cron = '0 0 30 2 *'\npipeline = 'say.yaml'", "never comes"),
        ("cron = '0 3 * * *'\npipeline = 'nope.yaml'", "work/nope.yaml"),
        ("cron = '0 3 * * *'", "pipeline"),
        (&format!("{good}\ntimezone = 'Mars'"), "no timezone `Mars`"),
        (&format!("{good}\ndir = 'relative'"), "absolute"),
        (&format!("{good}\nbudget = -1"), "zero dollars or more"),
        (&format!("{good}\npriority = 'urgent'"), "urgent"),
        (&format!("{good}\nwhen = 1"), "unknown setting `when`"),
    ] {
        project.configure(&format!("[schedule.bad]\n{schedule}"));
        let refused = project.run("serve --listen 127.0.0.1:0").exits(2);
        assert_eq!(refused.says("schedule.bad").says(cause).out, "");
    }
}
