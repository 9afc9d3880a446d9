//! Servers and workers that are not as they should be.

use std::io::Write;

use rustix::process::Signal;
use serde_json::json;

use super::*;

fn impatient(project: Project) -> Project {
    project.with("CALLSHEET_CLUSTER__WAIT_FOR_WORKERS", "2s")
}

#[test]
fn an_unreachable_server_is_named_and_nothing_is_stored() {
    let project = Project::new(&Server::echo());
    // A port of our own, at which nothing listens.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    for command in [MAP, "worker"] {
        let refused = project.rows(1).run(&format!("{command} --nats nats://me:secret@{address}"));
        let refused = refused.exits(2).says(&format!("cannot connect to NATS at nats://{address}"));
        assert!(!refused.err.contains("secret"));
    }
    project.map("--nats http://").exits(2).says("is no NATS URL");
    project.map("--runs-on 'a.>'").exits(2).says("cannot be a label");
    assert_eq!(project.run("ps --json").json(), json!([]));
}

#[test]
#[ignore = "needs nats-server"]
fn a_server_without_jetstream_is_refused() {
    let (nats, project) = (Nats::with(""), Project::new(&Server::echo()));
    for command in [MAP, "worker"] {
        project
            .rows(1)
            .run(&format!("{command} --nats {}", nats.url))
            .exits(2)
            .says("has no JetStream");
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_missing_label_and_another_protocol_are_named() {
    let site = Site::new(Server::echo(), 1, "");
    let project = impatient(site.project);
    project
        .rows(1)
        .map("--nats $NATS --runs-on gpu")
        .exits(2)
        .says("no worker with the label `gpu`");

    let mut future = std::net::TcpStream::connect(&site.nats.url["nats://".len()..]).unwrap();
    future
        .write_all(b"CONNECT {\"verbose\":false}\r\nSUB callsheet.roll-call 1\r\nPING\r\n")
        .unwrap();
    let mut heard = BufReader::new(future.try_clone().unwrap()).lines().map(Result::unwrap);
    heard.find(|line| line == "PONG");
    let run = project.start(&format!("{MAP} --nats $NATS --runs-on gpu"));
    heard.find(|line| line.starts_with("MSG"));
    let presence =
        json!({"worker": "w", "protocol": 99, "version": "9.0.0", "labels": ["gpu"]}).to_string();
    write!(future, "PUB callsheet.present {}\r\n{presence}\r\n", presence.len()).unwrap();
    run.finish().exits(2).says("callsheet 9.0.0 speaks protocol 99");
}

#[test]
#[ignore = "needs nats-server"]
fn a_run_whose_workers_have_all_gone_pauses_and_can_go_on_without() {
    let (server, gate) = Server::gated();
    let mut site = Site::new(server, 1, "--concurrency 1");
    let project = impatient(site.project);
    let run = project.rows(3).start(&format!("{MAP} --nats $NATS --model priced"));
    site.server.wait_for(1);
    site.workers[0].process.send(Signal::TERM);
    site.workers[0].process.said();
    gate.open();
    run.finish().exits(3).says("there is no worker at").says("1 of 3");
    assert_eq!(project.latest()["unconfirmed_usd"], 0.0);
    assert_eq!(project.run("resume --nats none").exits(0).column("output"), echoes(3));
    assert_eq!(site.server.count(), 3);
}

#[test]
#[ignore = "needs nats-server"]
fn credentials_and_tls_are_used_and_never_stored() {
    let (server, keys) = (Server::echo(), Project::bare());
    let make = "new='openssl req -x509 -newkey rsa:2048 -nodes -days 2'
        $new -subj /CN=authority -keyout ca.key -out ca.pem &&
        $new -subj /CN=hub -keyout hub.key -out hub.pem -CA ca.pem -CAkey ca.key \
          -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    keys.shell(make).exits(0);
    let [ca, certificate, key] =
        ["ca.pem", "hub.pem", "hub.key"].map(|it| keys.path(it).display().to_string());
    let tls = format!("--tlsverify --tlscacert {ca} --tlscert {certificate} --tlskey {key}");
    let nats = Nats::with(&format!("-js --user me --pass p@ssword {tls}"));
    let secure = |it: Project| {
        it.with("NATS_CA", &ca).with("NATS_CERT", &certificate).with("NATS_KEY", &key)
    };
    let home =
        secure(machine(&server, 0)).with("NATS_USER", "me").with("NATS_PASSWORD", "p@ssword");
    let _worker = nats.worker(home, "");

    let project = Project::new(&server);
    project.rows(2).map(&format!("--nats {}", nats.url)).exits(2).says("NATS_CA");
    let project = secure(project);
    project.map(&format!("--nats {}", nats.url)).exits(2).says("NATS_PASSWORD");
    project
        .map(&format!("--nats {}", nats.url.replace("nats://", "tls://me:p%40ssword@")))
        .exits(0);
    project.shell("grep -r ssword ~/runs").exits(1);
}
