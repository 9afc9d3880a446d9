//! Who is let in.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::with_pipelines;
use crate::support::*;

#[test]
fn every_api_request_needs_the_token() {
    let project = with_pipelines(&Server::echo());
    let daemon = Daemon::start(&project, "");
    assert!(daemon.url.starts_with("http://127.0.0.1:"));
    let in_the_query = format!("GET /api/runs?token={}", daemon.token);
    let mut lines = vec!["GET /api/openapi.json".into(), "GET /api/nope".into(), in_the_query];
    for (path, methods) in daemon.get("/api/openapi.json").json()["paths"].as_object().unwrap() {
        let (path, methods) = (path.replace(['{', '}'], ""), methods.as_object().unwrap().keys());
        lines.extend(methods.map(|method| format!("{} {path}", method.to_uppercase())));
    }
    assert!(lines.len() > 12);
    for line in lines {
        for wrong in ["", "Bearer", &format!("Bearer {}", &daemon.token[1..]), &daemon.token] {
            daemon.request(&line, &[("Authorization", wrong)], "").refuses(401, "Bearer TOKEN");
        }
    }
}

#[test]
fn only_its_own_names_and_pages_are_served() {
    let project = with_pipelines(&Server::echo());
    project.configure("[server]\nhosts = ['team.example']");
    let daemon = Daemon::start(&project, "");
    let (own, own_page) = (&*daemon.address, &*format!("http://{}", daemon.address));
    for (host, origin, status) in [
        (own, own_page, 200),
        ("localhost:9000", "http://localhost:9000", 200),
        ("[::1]:9000", "", 200),
        ("team.example", "https://team.example", 200),
        (own, "https://team.example", 200),
        ("", "", 403),
        ("other.example", "", 403),
        ("localhost.other.example", "", 403),
        (own, "http://other.example", 403),
        (own, "http://127.0.0.1:1", 403),
        (own, "null", 403),
    ] {
        let answer = daemon.request("GET /api/runs", &[("Host", host), ("Origin", origin)], "");
        assert_eq!(answer.status, status, "{host} from {origin}");
    }
    daemon.request("GET /", &[("Host", "other.example")], "").refuses(403, "server.hosts");
}

#[test]
fn a_body_has_a_limit_and_a_run_is_never_a_path() {
    let project = with_pipelines(&Server::echo());
    let daemon = Daemon::start(&project, "");
    daemon.request("POST /api/runs", &[], &" ".repeat((2 << 20) + 1)).refuses(413, "2 MB");
    project
        .shell("callsheet ask hi && cp ../home/runs/*.db copy.db && callsheet show copy.db")
        .exits(0);
    for path in ["copy.db", ".%2Fcopy.db", "copy.db/results", "copy.db/events"] {
        daemon.get(&format!("/api/runs/{path}")).refuses(404, "there is no run");
    }
}

#[test]
fn the_token_is_private_and_outlasts_a_restart() {
    let project = with_pipelines(&Server::echo());
    let daemon = Daemon::start(project.write("env.yaml", "steps: {env: {run: env}}"), "");
    let (token, file) = (daemon.token.clone(), project.home().join("serve.token"));
    let environment = daemon.ends(&daemon.queue("env.yaml"), "ok")["output"].to_string();
    assert!(environment.contains("PATH=") && !environment.contains(&token));
    assert!(!daemon.stop().err.contains(&token));
    for name in ["serve.token", "serve.db"] {
        assert_eq!(project.home().join(name).metadata().unwrap().permissions().mode() & 0o77, 0);
    }
    assert_eq!(Daemon::start(&project, "").token, token);

    std::fs::write(&file, "a-token-of-the-users-own\n").unwrap();
    let daemon = Daemon::start(&project, "");
    assert_eq!(daemon.token, "a-token-of-the-users-own");
    assert_eq!(daemon.get("/api/runs?limit=0").json(), json!([]));
    daemon.stop();
    std::fs::write(&file, "").unwrap();
    project.run("serve --listen 127.0.0.1:0").exits(2).says("16 or more");
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o644)).unwrap();
    project.run("serve --listen 127.0.0.1:0").exits(2).says("chmod 600");
}

#[test]
fn a_home_and_an_address_have_one_daemon() {
    let project = with_pipelines(&Server::echo());
    let daemon = Daemon::start(&project, "");
    project.run("serve --listen 127.0.0.1:0").exits(2).says("another `callsheet serve`");
    let taken = Project::bare().run(&format!("serve --listen {}", daemon.address));
    assert_eq!(taken.exits(2).says("cannot listen").out, "");
}
