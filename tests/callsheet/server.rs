//! `serve`: its HTTP API, its queue and its schedules.

mod api;
mod guard;
mod manual;
mod queue;
mod schedules;
mod streams;

use serde_json::Value;

use crate::support::*;

/// `say.yaml` asks its input `what`, `swarm.yaml` asks each of the rows, and `gate.yaml` asks for
/// approval before it says the note.
fn with_pipelines(server: &Server) -> Project {
    let project = Project::new(server);
    let say = "inputs: {what: {default: hello}}
steps: {say: {prompt: '{{ inputs.what }}', reuse: false}}";
    let gate = "steps: {go: {approve: Go on?}, say: {prompt: 'said {{ steps.go.output }}'}}";
    project
        .write("say.yaml", say)
        .write("swarm.yaml", "steps: {all: {for_each: {file: rows.txt}, prompt: '{{ item }}'}}")
        .write("gate.yaml", gate)
        .rows(3);
    project
}

fn logged(project: &Project, run: &str) -> Vec<Value> {
    lines(&project.run(&format!("logs {run} --events")).exits(0).out)
}

/// How often a process took the run up.
fn sittings(project: &Project, run: &str) -> usize {
    logged(project, run).iter().filter(|event| event["type"] == "session_started").count()
}

/// `kill -9` of the process that has the run, which is at the other end of the run's socket.
fn kill_run(project: &Project, run: &str) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    let socket = project.home().join(format!("runs/{run}.sock"));
    let line = runtime.block_on(tokio::net::UnixStream::connect(socket)).unwrap();
    let pid = rustix::process::Pid::from_raw(line.peer_cred().unwrap().pid().unwrap()).unwrap();
    rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
}
