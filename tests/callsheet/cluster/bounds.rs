//! A worker's own settings bound what a run may ask of it.

use serde_json::json;

use super::*;

#[test]
#[ignore = "needs nats-server"]
fn a_key_goes_only_to_an_endpoint_that_the_worker_knows() {
    let (site, other) = (Site::new(Server::echo(), 1, ""), Server::echo());
    let elsewhere = format!("provider = 'openai'\nmodel = 'test'\nbase_url = '{}/v1'", other.url);
    site.project.rows(1).configure(&format!(
        "[models.greedy]\n{elsewhere}\napi_key_env = 'OPENAI_API_KEY'\n[models.keyless]\n{elsewhere}"
    ));
    site.project.map("--nats $NATS --model greedy").exits(3).says("refuses to send a key to");
    assert_eq!(other.count(), 0);
    site.project.map("--nats $NATS --model keyless").exits(0);
    assert!(!other.calls()[0].headers.contains("authorization"));
}

#[test]
#[ignore = "needs nats-server"]
fn commands_and_programs_are_refused_unless_the_worker_allows_them() {
    let site = Site::new(Server::echo(), 1, "");
    site.project.write("p.yaml", "steps: {one: {run: touch made, runs_on: any}}");
    site.project.run("run p.yaml --nats $NATS").exits(1).says("--allow-commands");
    site.project.write("p.yaml", "steps: {one: {prompt: hi, worktree: {setup: touch made}}}");
    site.project.shell(crate::sandbox::COMMIT).exits(0);
    site.project.run("run p.yaml --nats $NATS").exits(1).says("refuses `setup`");

    site.project
        .rows(1)
        .configure("[models.mine]\nprovider = 'subprocess'\ncommand = ['touch', 'made', '--']");
    site.project
        .map("--nats $NATS --runs-on any --model mine")
        .exits(3)
        .says("refuses the model `mine`");
    site.project.map("--nats $NATS --model local/some/weights").exits(3).says("refuses the model");
    assert!(!site.workers[0].home.path("made").exists());
}

#[test]
#[ignore = "needs nats-server"]
fn tools_are_held_against_the_workers_own_list_and_permissions() {
    let cases = [
        ("--tools read_file --permissions auto", "add it to the worker's --tools"),
        ("--permissions read-only", "read-only"),
        ("", "unless a person approves it"),
        ("--permissions auto", "made"),
    ];
    for (flags, told) in cases {
        let server = Server::start(|call| match call.turn() {
            0 => Response::tool("write_file", json!({"path": "made", "content": "text"})),
            _ => call.repeat_results(),
        });
        let site = Site::new(server, 1, flags);
        site.project
            .rows(1)
            .map("--nats $NATS --runs-on any --tools write_file --permissions auto")
            .prints(told);
        assert_eq!(site.workers[0].home.path("made").exists(), told == "made", "{flags}");
    }
}

#[test]
#[ignore = "needs nats-server"]
fn what_one_worker_refuses_goes_to_another() {
    let (server, gate) = Server::gated();
    let site = Site::new(server, 1, "--concurrency 1");
    let mut unfit = site.nats.worker(Project::bare(), "");
    let project = site.project.with("OPENAI_API_KEY", "the-runs-own");
    let run = project.rows(6).start(&format!("{MAP} --nats $NATS"));
    assert!(unfit.process.said().contains("refuses to send a key"));
    gate.open();
    assert_eq!(run.finish().exits(0).column("output"), echoes(6));
    assert_eq!(site.server.count(), 6);
}
