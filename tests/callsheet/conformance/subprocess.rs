//! Adapters, written in shell.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use super::{Backend, Stage, TOKENS};
use crate::support::*;

/// Posts its history to the model, which answers with a line of shell that calls `say`, `run` or `fail`.
const ADAPTER: &str = r#"#!/bin/bash
[ "$1" = --help ] && exit
history=$HOME/$2 session=$2 calls=0
shift 2
while [ "$1" != -- ]; do cat "$2" >>"$history"; shift 2; done
echo "$2" >>"$history"

result() { echo "{\"type\":\"result\",\"input_tokens\":$((calls * 10)),\"output_tokens\":$((calls * 5)),\"total_cost_usd\":${calls}e-2$1}"; exit; }
say() { echo "$1" >>"$history"; echo "{\"type\":\"text_delta\",\"text\":$1}"; result; }
fail() { result ",\"is_error\":true,\"error\":$1"; }
run() {
    echo "{\"type\":\"permission_request\",\"tool\":\"sh\",\"what\":$1}"
    read -r verdict reason <"$ADAPTER_ANSWERS"
    case $verdict in allow) sh -c "$2" ;; later) result ;; esac
    echo "$reason TOOL-RESULT" >>"$history"
}

address=${ADAPTER_BASE_URL#http://}
while ((++calls)); do
    body="{\"session\":\"$session\",\"history\":\"$(tr -cd ' !#-[]-~' <"$history")\"}"
    exec 3<>"/dev/tcp/${address/://}"
    printf 'POST / HTTP/1.1\r\ncontent-length: %s\r\n\r\n%s' ${#body} "$body" >&3
    while read -r line <&3 && [[ $line != do\ * ]]; do :; done
    eval "${line#do }"
done
"#;

struct Adapter;

/// `verb` gets `text` as JSON, and then as it is.
fn order(verb: &str, text: &str) -> Response {
    let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let line = format!("do {verb} {} {}\n", quoted(&json!(text).to_string()), quoted(text));
    Response { chunks: vec![line.into()], ..Response::json(200, Value::Null) }
}

pub fn install(project: &Project, name: &str, script: &str) {
    project.write(name, script);
    std::fs::set_permissions(project.path(name), PermissionsExt::from_mode(0o755)).unwrap();
}

impl Backend for Adapter {
    fn settings(&self, server: &Server) -> String {
        format!("provider = 'subprocess'\ncommand = ['./adapter']\nbase_url = '{}'", server.url)
    }

    fn prepare(&self, project: Project, _: &Server) -> Project {
        assert_eq!(TOKENS, (10, 5), "the adapter reports these");
        install(&project, "adapter", ADAPTER);
        project
    }

    fn says(&self, _: &Request, text: &str) -> Response {
        order("say", text)
    }

    fn writes(&self, request: &Request, path: &Path, content: &str) -> Response {
        self.runs(request, &format!("printf {content:?} > {path:?}"))
    }

    fn runs(&self, _: &Request, command: &str) -> Response {
        order("run", command)
    }

    fn follows_a_tool(&self, request: &Request) -> bool {
        request.body["history"].as_str().unwrap().ends_with("TOOL-RESULT")
    }

    fn fails(&self, message: &str) -> Response {
        order("fail", message)
    }

    fn cost_of_a_call(&self) -> Option<f64> {
        Some(0.01)
    }

    fn session_of(&self, request: &Request) -> Option<String> {
        request.body["session"].as_str().map(str::to_owned)
    }

    fn how_to_install(&self) -> &str {
        "executable adapter"
    }
}

conformance!(Adapter);

/// A project whose model is an adapter with this body, which counts its turns in `turns`.
fn adapter_that(body: &str, settings: &str) -> Project {
    let stage = Stage::new(&Adapter);
    let head = "#!/bin/sh\n[ \"$1\" = --help ] && exit\necho >> turns";
    install(&stage.project, "adapter", &format!("{head}\n{body}"));
    stage.configure(&format!("provider = 'subprocess'\ncommand = ['./adapter']\n{settings}"));
    stage.project
}

const ANSWERS: &str = r#"echo '{"type":"final_answer","text":"ok"}'"#;

#[test]
fn arguments_come_in_order_and_the_adapter_may_rename_its_session() {
    let body = format!(
        r#"printf '%s\n' "$@" > arguments; ls -l "$5" > mode; cat "$5" > static; cat > input
        echo '{{"type":"system","session_id":"mine"}}'; {ANSWERS}"#
    );
    let project = adapter_that(&body, "args = ['--own']");
    project.shell("echo typed | callsheet ask --session s --system Frown -- -x").exits(0);
    let arguments = project.read("arguments");
    let arguments: Vec<_> = arguments.lines().collect();
    let ["--own", "--session-id", id, "--append-system-prompt-file", file, "--", "-x", ..] =
        arguments[..]
    else {
        panic!("{arguments:?}");
    };
    assert_eq!(id.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
    assert!(project.read("mode").starts_with("-rw-------") && !Path::new(file).exists());
    assert!(project.read("static").contains("Frown"));
    assert_eq!(project.read("input"), "");

    project.run("ask again --session s").exits(0);
    assert!(project.read("arguments").starts_with("--own\n--session-id\nmine\n"));
}

#[test]
fn steps_are_tools_and_other_lines_are_ignored() {
    let project = adapter_that(
        r#"printf '%s\n' '' 'banner' '[1]' '{"type":"new"}' '{"type":"text_delta"' \
        '{"type":"step","number":1,"thought":"hm","code":"1 + 1"}' \
        '{"type":"observation","content":"two"}' '{"type":"text_delta","text":"draft"}' \
        '{"type":"final_answer","text":"final"}' '{"type":"result","is_error":false}'"#,
        "",
    );
    let report = project.run("ask hi --json").exits(0).json();
    assert_eq!((&report["output"], &report["cost_usd"]), (&json!("final"), &Value::Null));
    assert!(project.events("tool_started")[0]["arguments"].to_string().contains("1 + 1"));
    assert_eq!(project.events("tool_finished")[0]["summary"], "two");
}

#[test]
fn a_line_may_have_a_mebibyte_and_no_more() {
    for (length, code) in [(1 << 20, 0), ((1 << 20) + 1, 1)] {
        let project = adapter_that("cat line", "");
        let frame = json!({"type": "final_answer", "text": ""}).to_string().len();
        let line = json!({"type": "final_answer", "text": "x".repeat(length - frame)});
        project.write("line", format!("{line}\n")).run("ask hi").exits(code);
    }
}

#[test]
fn a_failure_is_tried_again_only_if_it_is_an_apis() {
    let error =
        |text| format!("echo '{}'", json!({"type": "result", "is_error": true, "error": text}));
    let cases = [
        (format!("{ANSWERS}; echo broken >&2; exit 3"), "broken", 1),
        (format!("{ANSWERS}; {}", error("no luck")), "no luck", 1),
        ("echo chatter".into(), "printed no text_delta", 1),
        (error("HTTP 503"), "HTTP 503", 2),
    ];
    for (body, said, turns) in cases {
        let project = adapter_that(&body, "");
        project.run("ask hi").exits(1).says(said);
        assert_eq!(project.read("turns").len(), turns, "{body}");
    }
}

#[test]
fn a_failed_turn_is_paid_for() {
    let result = json!({"type": "result", "is_error": true, "total_cost_usd": 0.25});
    let project = adapter_that(&format!("echo '{result}'"), "");
    assert_eq!(project.run("ask hi --json").exits(1).json()["cost_usd"], 0.25);
}

#[test]
fn a_server_of_its_own_gets_only_its_own_key() {
    let settings = "model = 'm'\nbase_url = 'http://127.0.0.1:9'\napi_key_env = 'MODEL_KEY'";
    let body = format!("echo $ADAPTER_MODEL $ADAPTER_API_KEY $OPENAI_API_KEY > seen; {ANSWERS}");
    let project = adapter_that(&body, settings).with("OPENAI_API_KEY", "another");
    project.run("ask hi").exits(0);
    assert_eq!(project.read("seen"), format!("m {KEY}\n"));
}

#[test]
fn the_example_asks_and_keeps_a_session() {
    let project = adapter_that(&format!("exec {:?} \"$@\"", repository("examples/adapter.sh")), "");
    let run = project.run("ask hi --json").exits(3).json()["run"].as_str().unwrap().to_owned();
    project.run("ask hi --permissions read-only").exits(0).prints("Not logged.");
    assert!(!project.path("turns.log").exists());
    project.shell(&format!("callsheet approve {run} && callsheet wait {run}")).exits(0);

    project.run("ask one --session s --permissions auto").exits(0).prints("Turn 1: one");
    let awkward = project.run(r#"ask $'a "b"\n\\c' --session s --permissions auto"#);
    awkward.exits(0).prints("Turn 2: a \"b\"\n\\c");
}
