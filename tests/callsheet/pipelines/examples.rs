//! The pipelines in `examples/`.

use serde_json::json;

use super::*;
use crate::docs::with_examples;
use crate::sandbox::{Bench, COMMIT};

fn run(name: &str, script: fn(&str) -> String) -> (Server, Project, Finished) {
    let server = Server::start(move |call| Response::text(&script(call.prompt())));
    let project = with_examples(Project::new(&server));
    project.shell(&format!("{COMMIT}; echo t11,More >> examples/tickets.csv")).exits(0);
    let done = project.run(&format!("run examples/pipelines/{name}.yaml")).exits(0);
    project.replays();
    (server, project, done)
}

#[test]
fn triage() {
    let (_, project, done) = run("triage", |prompt| match prompt.starts_with("Classify") {
        true => json!({"kind": "fault", "urgent": prompt.contains("kettle"), "title": "A title"})
            .to_string(),
        false => prompt.lines().last().unwrap().to_owned(),
    });
    assert_eq!(done.prints("My kettle").column("output").len(), 1);
    assert!(
        project.read("triaged.csv").starts_with("id,text,kind,urgent,title,status,error\nt01,")
    );
}

#[test]
fn summarise() {
    let (_, project, _) = run("summarise", |prompt| match prompt.split_once("its path, ") {
        Some((_, rest)) => rest.lines().next().unwrap().to_owned(),
        None => prompt.to_owned(),
    });
    assert!(project.read("report.md").contains("examples/own_tool.rs.\n\nexamples/pipeline.rs"));
}

#[test]
fn write_and_review() {
    let (server, _, done) = run("write-and-review", |prompt| match prompt.starts_with("Approve") {
        true => json!({"approved": prompt.contains("Short"), "changes": "cut it"}).to_string(),
        false => {
            if prompt.contains("cut it") && prompt.contains("3 March") { "Short" } else { "Long" }
                .into()
        }
    });
    assert_eq!((done.out.as_str(), server.count()), ("Short\n", 4));
}

#[test]
fn best_of_five() {
    let (_, _, done) = run("best-of-five", |prompt| match prompt.split_once("Make it ") {
        Some((_, tone)) => tone[..4].to_owned(),
        None => json!({"reason": "It is", "best": 3}).to_string(),
    });
    assert_eq!(done.out, "warm\n");
}

#[test]
fn review_diff() {
    let (_, project, _) = run("review-diff", |prompt| {
        let found = prompt.contains("security") && prompt.contains("+t11,More");
        json!({"findings": Vec::from_iter(found.then(|| json!({"file": "f", "line": 12, "problem": "p"})))}).to_string()
    });
    assert_eq!(
        project.read("findings.csv"),
        "item,file,line,problem,status,error\nsecurity,f,12,p,ok,\n"
    );
}

#[test]
fn fix_tests() {
    let Some(Bench { server, project }) = Bench::sandboxed() else { return };
    let examples = repository("examples/pipelines").display().to_string();
    project.shell(&format!("cp -r '{examples}'/calculator/* . && {COMMIT}")).exits(0);
    server.rescript(|call| {
        let (old, new) =
            if call.prompt().contains("add") { ("$1 - $2", "$1 + $2") } else { ("* 3", "* 2") };
        match call.turn() {
            0 => Response::tool(
                "edit_file",
                json!({"path": "calculator.sh", "old": old, "new": new}),
            ),
            _ => Response::text("Mend the sum"),
        }
    });
    assert_eq!(
        project.run(&format!("run '{examples}/fix-tests.yaml'")).exits(0).column("status"),
        ["ok", "ok"]
    );
    project
        .shell("set -e; for test in tests/*; do sh $test; done; git log")
        .exits(0)
        .prints("fix: Mend the sum");
}
