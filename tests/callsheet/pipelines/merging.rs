//! Worktrees, and the queue in which their work lands.

use std::sync::Barrier;

use rustix::process::Signal;
use serde_json::json;

use super::*;
use crate::ladders::{ladder, model};
use crate::sandbox::{Bench, COMMIT};

fn write(path: &str, content: &str) -> Response {
    Response::tool("write_file", json!({"path": path, "content": content}))
}

fn has_just_used_a_tool(call: &Request) -> bool {
    call.body["messages"].as_array().unwrap().last().unwrap()["role"] == "tool"
}

/// `left` and `right` write the same line. `big` and `heavy` each fit a limit, but not together.
fn fixer(call: &Request, title: &str) -> Response {
    let told = call.said_by("user").pop().unwrap();
    match title {
        _ if has_just_used_a_tool(call) => Response::text(&format!("Fixed {title}")),
        "hard" if model(call) == "cheap" => {
            write("tests/hard.rs", "#[test] fn hard() { panic!() }")
        }
        "left" | "right" if told.contains("notes") => write("notes", "left\nright\n"),
        "left" | "right" => write("notes", &format!("{title}\n")),
        "big" | "heavy" => write(&format!("loads/{title}"), ""),
        _ => write(&format!("tests/{title}.rs"), "#[test] fn fixed() {}"),
    }
}

#[test]
fn the_manuals_pipeline_takes_tickets_to_tested_merged_fixes() {
    let Some(Bench { server, project }) = Bench::sandboxed().map(Bench::with_rust) else { return };
    let project = ladder(project);
    let settings = std::fs::read_to_string(project.home().join("config.toml")).unwrap();
    project.write("../home/config.toml", settings.replace("000,", ",").replace("000 }", " }"));
    let bugs = ["a", "b", "c", "hard", "left", "right", "big", "heavy"];
    project.write("fix.yaml", &crate::docs::blocks("docs/pipelines.md", "yaml")[0]);
    project.write("tickets.csv", format!("id,text\n0,refund\n1,{}\n", bugs.join("\n1,")));
    project
        .write("Cargo.toml", "[package]\nname = 'small'\nedition = '2021'\n[lib]\ndoctest = false");
    project.write(
        "src/lib.rs",
        "#[test] fn light() { assert!(std::fs::read_dir(\"loads\").unwrap().count() < 3) }",
    );
    project
        .write("loads/base", "")
        .write("notes", "none\n")
        .write("mine", "old")
        .write(".gitignore", "target\n");
    project.shell(&format!("cargo fetch && {COMMIT}")).exits(0);
    project.write("mine", "not committed");

    let together = Barrier::new(bugs.len());
    server.rescript(move |call| {
        let (task, title) = call.prompt().split_once(": ").unwrap();
        let title = title.lines().next().unwrap();
        if task == "Classify this ticket" {
            let kind = if title == "refund" { "billing" } else { "bug" };
            return Response::text(
                &json!({"kind": kind, "urgent": false, "title": title}).to_string(),
            );
        }
        (call.turn() == 0).then(|| together.wait());
        fixer(call, title)
    });
    project.run("run fix.yaml").exits(3).says("Fix 8 bugs?");
    let id = project.latest_id();
    project.run(&format!("approve {id}")).exits(0);
    let done = project
        .run(&format!("wait {id}"))
        .exits(1)
        .says("test light ... FAILED")
        .says("work that has not landed");

    assert!(
        server.calls().iter().any(|call| call.body.to_string().contains("other work has landed"))
    );
    let rows = lines(&done.out);
    let of = |field: &str| rows.iter().map(|row| row[field].as_str().unwrap()).collect::<Vec<_>>();
    assert_eq!(
        (&of("status")[..6], &of("model")[..4]),
        (&["ok"; 6][..], &["cheap", "cheap", "cheap", "strong"][..])
    );
    let landed = ["big", "heavy"].map(|load| project.path(&format!("loads/{load}")).exists());
    assert!(landed[0] != landed[1] && landed == [of("status")[6] == "ok", of("status")[7] == "ok"]);
    assert_eq!(
        (project.read("notes"), project.read("mine")),
        ("left\nright\n".into(), "not committed".into())
    );
    let git = "git rev-list --count HEAD; git status --short; git branch | wc -l; git worktree list | wc -l";
    assert_eq!(
        project.shell(git).out.split_whitespace().collect::<Vec<_>>(),
        ["8", "M", "mine", "??", "triaged.csv", "2", "1"]
    );
    project.shell("cargo test").exits(0);
    project.replays();
}

#[test]
fn a_kill_after_any_event_lands_each_item_once() {
    let yaml = "steps: {fix: {for_each: [a, b], prompt: '{{ item }}', tools: write_file, worktree: true, merge: true}}";
    let moments = [
        ("agent_started", 1),
        ("tool_finished", 1),
        ("turn_done", 3),
        ("turn_done", 4),
        ("checked", 1),
        ("checked", 2),
        ("agent_finished", 3),
    ];
    for (event, count) in moments {
        let (server, project) = with_pipeline(yaml);
        server.rescript(|call| match call.said_by("tool").pop() {
            Some(result) if !result.contains("interrupted") => Response::text("Done"),
            _ => write(call.prompt(), "text"),
        });
        project.shell(COMMIT).exits(0);
        let mut running = project.start("run p.yaml --events");
        (0..count).for_each(|_| drop(running.event(event)));
        running.signal(Signal::KILL);
        project.run(&format!("resume {}", project.latest_id())).exits(0);
        let git = "git rev-list --count HEAD; git status --short; git ls-files; git branch | wc -l; git worktree list | wc -l";
        assert_eq!(
            project.shell(git).out.split_whitespace().collect::<Vec<_>>(),
            ["3", "a", "b", "p.yaml", "1", "1"],
            "{event} {count}"
        );
    }
}

#[test]
fn a_groups_steps_share_a_checkout_and_unmerged_work_stays_on_its_branch() {
    let (_, project) = with_pipeline(
        "steps:
           each:
             for_each: [a, b]
             worktree: {setup: 'echo {{ item }} > prepared', branch: 'try/{{ item }}'}
             steps:
               make: {run: cp prepared made}
               show: {for_each: {glob: made}, run: 'cat {{ item.path }}', needs: make}
             output: '{{ steps.show.output[0] }}'",
    );
    project.shell(COMMIT).exits(0);
    assert_eq!(
        project.run("run p.yaml").exits(0).says("git branch try/a").column("output"),
        ["a", "b"]
    );
    let git =
        project.shell("git status --short; git show try/b:made; git ls-tree --name-only try/b");
    assert_eq!(git.out, "b\nmade\np.yaml\n");
}

#[test]
fn gc_keeps_the_work_of_a_killed_run() {
    let (_, project) = with_pipeline(
        "steps: {a: {worktree: {branch: kept}, run: 'echo x > made; echo > $BEGAN; sleep 600'}}",
    );
    let began = project.home().join("began").display().to_string();
    let project = project.with("BEGAN", &began);
    project.shell(&format!("mkfifo $BEGAN; {COMMIT}")).exits(0);
    let running = project.start("run p.yaml");
    project.read(&began);
    running.signal(Signal::KILL);
    project.run("gc --older-than 0s --unfinished").exits(0);
    assert_eq!(
        project.shell("git show kept:made; git worktree list | wc -l").out.replace(' ', ""),
        "x\n1\n"
    );
}
