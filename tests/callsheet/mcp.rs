//! The MCP client, against scripted servers and, in the ignored tests, against real ones.
//! `.ci/run` puts those, with `node` and the conformance suite, in the folder `TEST_PROGRAMS`.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// Notes each start in `starts`, and each message in `heard`.
const SCRIPT: &str = r#"
echo started >>starts
reply() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$1"; }
say() { reply "{\"content\":[{\"type\":\"text\",\"text\":\"$1\"}]}"; }
tools() { for name; do printf '{"name":"%s","inputSchema":{}},' "$name"; done | sed 's/,$//'; }
while read -r line; do
  printf '%s\n' "$line" >>heard
  id=${line#*\"id\":}; id=${id%%,*}
  case $line in
    *'"initialize"'*) reply '{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"sh","version":"1"}}' ;;
    *'"page-2"'*) reply "{\"tools\":[$(tools crash env.vars)]}" ;;
    *tools/list*) reply "{\"tools\":[$(tools meet hang)],\"nextCursor\":\"page-2\"}" ;;
    *'"env.vars"'*) say "key=$OPENAI_API_KEY token=$TOKEN home=${HOME##*/}" ;;
    *'"crash"'*) echo "bad token $TOKEN" >&2; exit 7 ;;
    *'"meet"'*) set -- "$@" "$id"; [ $# = 20 ] && for id; do say "met $id"; done ;;
  esac
done
"#;

fn scripted(model: &Server, script: &str) -> Project {
    let project = Project::new(model).with("MY_TOKEN", "dummy-token");
    project.write("server.sh", script);
    project
        .configure("[mcp.sh]\ncommand = ['sh', 'server.sh']\nenv = { TOKEN = 'my-${MY_TOKEN}' }");
    project
}

/// What the model is told when it makes these calls to `server`'s tools, one a turn.
fn results(
    project: &Project,
    model: &Server,
    server: &str,
    calls: &[(&str, Value)],
) -> Vec<String> {
    let call = |(tool, arguments): &(_, Value)| {
        Response::tool(&format!("{server}__{tool}"), arguments.clone())
    };
    let calls: Vec<_> = calls.iter().map(call).collect();
    model.rescript(move |request| {
        let results = request.said_by("tool");
        calls.get(results.len()).cloned().unwrap_or(Response::text(&json!(results).to_string()))
    });
    let run = project.run(&format!("ask go --permissions auto --tools {server}")).exits(0);
    serde_json::from_str(&run.out).unwrap()
}

#[test]
fn every_page_of_tools_is_offered_and_the_server_gets_no_key_but_its_own() {
    let model = Server::echo();
    let results = results(&scripted(&model, SCRIPT), &model, "sh", &[("env_vars", json!({}))]);
    assert_eq!(results, ["key= token=my-dummy-token home=home"]);
    let request = &model.calls()[0];
    assert_eq!(request.tools(), ["sh__crash", "sh__env_vars", "sh__hang", "sh__meet"]);
    assert_eq!(request.body["tools"][0]["function"]["parameters"]["type"], "object");
}

#[test]
fn a_swarm_shares_one_process_and_calls_it_at_once() {
    let model = Server::start(|request| match request.said_by("tool").first() {
        None => Response::tool("sh__meet", json!({})),
        Some(result) => Response::text(result),
    });
    let project = scripted(&model, SCRIPT);
    let outputs =
        project.rows(20).map("--tools sh__meet --permissions auto").exits(0).column("output");
    let met: std::collections::HashSet<_> =
        outputs.iter().filter_map(|output| output.as_str()?.strip_prefix("met ")).collect();
    assert_eq!(met.len(), 20, "{outputs:?}");
    assert_eq!(project.read("starts"), "started\n");
}

#[test]
fn a_server_that_crashes_is_started_again_but_not_for_ever() {
    let model = Server::echo();
    let project = scripted(&model, SCRIPT);
    let calls = ["crash", "env_vars", "crash", "crash", "crash", "crash", "env_vars"];
    let results = results(&project, &model, "sh", &calls.map(|tool| (tool, json!({}))));

    assert!(results[0].starts_with("Error: The MCP server `sh` failed"), "{results:#?}");
    assert!(results[0].contains("(exit status: 7). Its stderr ends:\nbad token [hidden]\n"));
    assert!(results[1].starts_with("key="), "{results:#?}");
    assert!(results[6].contains("still fails after 3 restarts"), "{results:#?}");
    assert_eq!(project.read("heard").matches("\"crash\"").count(), 5);
    assert_eq!(project.read("starts").lines().count(), 5);
}

#[test]
fn a_call_that_hangs_is_cancelled_and_the_server_is_kept() {
    let model = Server::echo();
    let project = scripted(&model, SCRIPT).with("CALLSHEET_TOOLS__TIMEOUT", "2s");
    let results = results(&project, &model, "sh", &[("hang", json!({})), ("env_vars", json!({}))]);
    assert_eq!(results[0], "Error: It was stopped after 2s.");
    assert!(results[1].starts_with("key="));

    let heard = lines(&project.read("heard"));
    let hung = heard.iter().find(|message| message["params"]["name"] == "hang").unwrap();
    let cancel = heard.iter().find(|message| message["method"] == "notifications/cancelled");
    assert_eq!(cancel.unwrap()["params"]["requestId"], hung["id"]);
    assert_eq!(project.read("starts"), "started\n");
}

#[test]
fn a_server_that_will_not_leave_is_ended_however_the_run_ends() {
    let endings = [
        ("sh", Response::text("done"), 0),
        ("sh", Response::error(400, "no"), 1),
        ("sh,sh__unknown", Response::hang(), 2),
        ("sh", Response::hang(), 130),
    ];
    for (tools, reply, code) in endings {
        let model = Server::replies([reply]);
        let stubborn = format!("exec 3>alive; trap '' TERM INT HUP\n{SCRIPT}\nexec sleep 100");
        let project = scripted(&model, &stubborn);
        project.shell("mkfifo alive").exits(0);
        // It ends once no process holds the pipe.
        let (watcher, began) = (project.spawn("exec cat alive"), Instant::now());
        let mut run = project.start(&format!("ask go --tools {tools}"));
        if code == 130 {
            model.wait_for(1);
            run.send(Signal::INT);
        }
        run.finish().exits(code);
        watcher.finish().exits(0);
        assert!(began.elapsed() < Duration::from_secs(100), "exit {code} left the server running");
    }
}

#[test]
fn a_server_that_cannot_work_is_refused_before_the_run() {
    let model = Server::echo();
    let project = Project::new(&model).with("CALLSHEET_TOOLS__TIMEOUT", "1s");
    let elsewhere = Server::echo();
    let moved = Response::error(307, "moved").header("location", &elsewhere.url);
    let locked = Response::error(401, "no").header("www-authenticate", "Bearer");
    let (moved, locked) = (Server::replies([moved]), Server::replies([locked]));
    let echoing = Server::start(|request| {
        Response::error(400, &format!("{} {}", request.path, request.headers))
    });
    let http = |server: &Server| {
        format!("url = '{}/?k=dummy-token-1'\nheaders = {{ X-Key = 'dummy-token-2' }}", server.url)
    };
    let cases = [
        ("s", "command = ['no-such-program']", "no-such-program"),
        ("s", "command = ['sh', '-c', 'echo no licence >&2; exit 3']", "no licence"),
        ("s", "command = ['sleep', '100']", "[mcp.s]: it did not answer within 1s"),
        ("s", "command = []", "`command` is empty"),
        ("s", "env = {}", "exactly one of"),
        ("s", &format!("command = ['sh']\nurl = '{}'", moved.url), "exactly one of"),
        ("s", "url = 'nowhere'", "not an http or https URL"),
        ("s", "command = ['sh']\nenv = { A = '${UNSET}' }", "UNSET is not set"),
        ("s", "command = ['sh']\nenv = 'A=dummy-token'", "expected { NAME"),
        ("s_", "command = ['sh']", "cannot be a server's name"),
        ("search", "command = ['sh']", "a built-in tool has this name"),
        ("s", &http(&moved), "307"),
        ("s", &http(&locked), "put a token in `headers`"),
        ("s", &http(&echoing), "x-key: [hidden]"),
    ];
    for (name, settings, why) in cases {
        project.configure(&format!("[mcp.{name}]\n{settings}"));
        let run = project.run(&format!("ask go --tools {name}")).exits(2).says(why);
        assert!(!run.err.contains("dummy-token"), "{}", run.err);
    }
    assert_eq!((model.count(), elsewhere.count()), (0, 0));
}

/// Its tool `give` returns its arguments as the result, and `drop` breaks the connection.
fn http_server() -> Server {
    Server::start(|request| {
        let (message, tool) = (&request.body, |name| json!({"name": name, "inputSchema": {}}));
        let result = match message["method"].as_str() {
            None => return Response::error(405, "only POST"),
            Some("initialize") => json!({
                "protocolVersion": "2025-11-25", "capabilities": {"tools": {}},
                "serverInfo": {"name": "http", "version": "1"},
            }),
            Some("tools/list") => json!({"tools": [tool("give"), tool("drop")]}),
            Some("tools/call") if message["params"]["name"] == "drop" => {
                let cut = Response { then: "drop".into(), ..Response::stream([]) };
                return cut.header("content-type", "text/event-stream");
            }
            Some("tools/call") => message["params"]["arguments"].clone(),
            Some(_) => return Response { status: 202, ..Response::stream([]) },
        };
        Response::json(200, json!({"jsonrpc": "2.0", "id": message["id"], "result": result}))
            .header("content-type", "application/json")
    })
}

#[test]
fn results_of_every_kind_come_over_http() {
    let (model, server) = (Server::echo(), http_server());
    let project = Project::new(&model).with("MY_TOKEN", "dummy-token");
    let headers = "headers = { Authorization = 'Bearer ${MY_TOKEN}' }";
    project.configure(&format!("[mcp.web]\nurl = '{}'\n{headers}", server.url));
    let text = |text: &str| json!({"type": "text", "text": text});
    let mixed = json!([
        text("words"),
        {"type": "image", "mimeType": "image/png", "data": "AAAAAA=="},
        {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"},
        {"type": "resource", "resource": {"uri": "a:b", "text": "inner"}},
        {"type": "resource", "resource": {"uri": "a:c", "blob": "AAAA"}},
        {"type": "resource_link", "uri": "a:d", "name": "more"},
    ]);
    let calls = [
        ("drop", json!({})),
        ("give", json!({"content": mixed, "structuredContent": {"data": "AAAA"}})),
        ("give", json!({"content": [], "structuredContent": {"sum": 3}})),
        ("give", json!({"content": [text("dummy-token is stale")], "isError": true})),
        ("give", json!({"content": [text(&format!("head{}tail", "x".repeat(90_000)))]})),
    ];
    let results = results(&project, &model, "web", &calls);

    assert!(results[0].starts_with("Error: The MCP server `web` failed"), "{}", results[0]);
    let mixed = "words\n[image/png, 4 bytes, not shown]\n[audio/wav, 3 bytes, not shown]\n\
                 [a:b]\ninner\n[a:c, 3 bytes, not shown]\n[more: a:d]";
    assert_eq!(results[1..4], [mixed, r#"{"sum":3}"#, "Error: [hidden] is stale"]);
    assert!(
        results[4].starts_with("head") && results[4].ends_with("tail") && results[4].len() < 50_100
    );
    let heard = server.calls();
    assert!(heard.iter().all(|call| call.headers.contains("authorization: bearer dummy-token")));
    assert_eq!(heard.iter().filter(|call| call.body["params"]["name"] == "drop").count(), 1);
}

fn with_real_programs(model: &Server) -> Project {
    let programs = std::env::var("TEST_PROGRAMS").expect("TEST_PROGRAMS is not set; run .ci/run");
    Project::new(model).with("PATH", &format!("{programs}:{}", std::env::var("PATH").unwrap()))
}

#[test]
#[ignore = "needs server-filesystem"]
fn the_real_filesystem_server_writes_and_reads() {
    let model = Server::echo();
    let project = with_real_programs(&model);
    project
        .write("../outside", "")
        .configure("[mcp.files]\ncommand = ['mcp-server-filesystem', '.']");
    let calls = [
        ("write_file", json!({"path": "a.txt", "content": "marigold"})),
        ("read_text_file", json!({"path": "a.txt"})),
        ("read_text_file", json!({"path": "../outside"})),
        ("read_text_file", json!({})),
    ];
    let results = results(&project, &model, "files", &calls);
    assert_eq!([&project.read("a.txt"), &results[1]], ["marigold"; 2]);
    assert!(results[2..].iter().all(|result| result.starts_with("Error: ")), "{results:#?}");
}

#[test]
#[ignore = "needs server-everything"]
fn the_real_everything_server_answers_in_every_form() {
    let model = Server::echo();
    let project = with_real_programs(&model);
    project.configure(
        "[mcp.all]\ncommand = ['mcp-server-everything', 'stdio']\nenv = { Mine = 'yes' }",
    );
    let cases = [
        ("get-sum", json!({"a": 2, "b": 3}), "is 5"),
        ("get-env", json!({}), r#""Mine": "yes""#),
        ("get-tiny-image", json!({}), "[image/png, "),
        ("get-structured-content", json!({"location": "Chicago"}), "temperature"),
        ("get-resource-reference", json!({}), "[demo://resource/"),
        ("get-resource-links", json!({"count": 1}), ": demo://resource/"),
        ("trigger-long-running-operation", json!({"duration": 0.1, "steps": 2}), "completed"),
        ("get-sum", json!({"a": "two"}), "Error: "),
    ];
    let calls = cases.clone().map(|(tool, arguments, _)| (tool, arguments));
    for (result, (tool, _, expected)) in results(&project, &model, "all", &calls).iter().zip(cases)
    {
        assert!(result.contains(expected) && !result.contains(KEY), "{tool}: {result}");
    }
}

#[test]
#[ignore = "needs the MCP conformance suite"]
fn every_conformance_scenario_without_oauth_passes() {
    let model =
        Server::start(|request| match (&request.tools()[..], &request.said_by("tool")[..]) {
            ([tool, ..], []) => Response::tool(tool, json!({"a": 2, "b": 3})),
            (_, [result]) if result.starts_with("Error: ") => Response::error(400, result),
            _ => Response::text("done"),
        });
    let project = with_real_programs(&model);
    let client = "export CALLSHEET_MCP__SUITE__URL=$1 CALLSHEET_MCP__SUITE__ACCEPT_DEFAULTS=true\n\
                  exec callsheet ask go --permissions auto --tools suite </dev/null";
    let listing =
        project.write("client.sh", client).shell("conformance list --client").exits(0).out;
    let all: Vec<_> =
        listing.lines().filter_map(|line| line.strip_prefix("  - ")?.split(' ').next()).collect();
    let ours: Vec<_> = all.iter().filter(|scenario| !scenario.starts_with("auth/")).collect();
    for scenario in &ours {
        let run = project.shell(&format!(
            "conformance client --command 'sh client.sh' --scenario {scenario} 2>&1"
        ));
        assert!(!run.out.contains("Passed: 0/"), "{scenario} checked nothing: {}", run.out);
        run.exits(0).prints("OVERALL: PASSED");
    }
    let manual = std::fs::read_to_string(repository("docs/mcp.md")).unwrap();
    let count = format!("passes {} of the {} client scenarios", ours.len(), all.len());
    assert!(manual.contains(&count), "docs/mcp.md should say that callsheet {count}");
}

#[test]
fn a_resume_finds_its_server_in_the_same_settings_file_unless_that_has_changed() {
    let model = Server::start(|request| match request.turn() {
        0 => Response::tool("sh__env_vars", json!({})),
        _ => request.repeat_results(),
    });
    let (project, settings) = (
        Project::new(&model),
        "[mcp.sh]\ncommand = ['sh', 'server.sh']\nenv.TOKEN = 'dummy-token'",
    );
    project.write("server.sh", SCRIPT).write("own.toml", settings);
    project.run("ask go --tools sh --config own.toml").exits(3).says("sh__env_vars wants approval");
    project.shell("! grep -r dummy-token $CALLSHEET_HOME").exits(0);
    project.write("own.toml", settings.replace("server.sh", "other.sh"));
    project.run("resume").exits(2).says("own.toml has changed");
    let run = project.write("own.toml", settings).latest_id();
    project.run(&format!("approve {run}")).exits(0);
    project.run(&format!("wait {run}")).exits(0).prints("token=dummy-token");
}
