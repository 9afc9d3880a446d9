//! What the real Claude Code cannot be made to do, from a shell script that stands in for it.

use serde_json::{Value, json};

use crate::support::*;
use crate::terminal::Terminal;

/// The script runs these lines of shell once it has read the prompt.
fn stand_in(script: &[&str]) -> Project {
    let project = Project::bare()
        .with("CALLSHEET_MODEL", "fake")
        .with("CALLSHEET_RETRY__INITIAL_DELAY", "1ms")
        .with("CALLSHEET_RETRY__MAX_ATTEMPTS", "2");
    project.configure("[models.fake]\nprovider = 'claude-code'\ncommand = ['sh', 'claude.sh']");
    let start = "[ \"$1\" = --version ] && exit; read -r prompt; echo >>starts";
    project.write("claude.sh", format!("{start}\n{}", script.join("\n")));
    project
}

fn print(line: Value) -> String {
    format!("echo '{line}'")
}

fn says(block: Value) -> String {
    print(json!({"type": "assistant", "session_id": "one", "message": {"content": [block]}}))
}

fn calls_bash() -> String {
    says(json!({"type": "tool_use", "id": "call", "name": "Bash", "input": {"command": "make"}}))
}

fn asks() -> String {
    print(json!({"type": "control_request", "request_id": "1", "request": {
        "subtype": "can_use_tool", "tool_name": "Bash", "tool_use_id": "call",
        "input": {"command": "make"},
    }}))
}

/// `total` is both the input tokens and the dollars of the session so far.
fn ends(total: u64) -> String {
    print(json!({"type": "result", "subtype": "success", "result": "done",
        "modelUsage": {"any": {"inputTokens": total, "costUSD": total}},
        "permission_denials": [{"tool_name": "Bash", "tool_use_id": "call"}]}))
}

#[test]
fn the_system_prompt_is_private_and_deleted_and_an_outer_session_is_not_passed_on() {
    let find = "while [ \"$1\" != --append-system-prompt-file ]; do shift; done";
    let record = "echo \"$2\" >name; ls -l \"$2\" >mode; cat \"$2\" >text; env >env";
    let project = stand_in(&[find, record, "echo not JSON", &ends(1)])
        .with("CLAUDE_CODE_SESSION_ID", "outer")
        .with("CLAUDE_CODE_ENTRYPOINT", "outer")
        .with("THE_USERS_OWN", "kept");
    project.run("ask hi --system 'Be brief'").exits(0).prints("done");
    assert!(project.read("mode").starts_with("-rw-------"));
    assert!(project.read("text").contains("Be brief"));
    assert!(!std::path::Path::new(project.read("name").trim()).exists());
    assert!(project.read("env").contains("=kept") && !project.read("env").contains("=outer"));
}

#[test]
fn a_turn_costs_what_the_sessions_totals_have_risen_by() {
    let speaks = says(json!({"type": "text", "text": "done"}));
    let project = stand_in(&[&speaks, ". ./ending"]);
    for (total, expected) in [(3, 3), (7, 4), (2, 2)] {
        project.write("ending", ends(total));
        let report =
            project.run(&format!("ask 'say {total}' --session talk --json")).exits(0).json();
        assert_eq!(report["usage"]["input_tokens"], expected);
        assert_eq!(report["cost_usd"], f64::from(expected));
    }
}

#[test]
fn silence_is_a_fault_unless_a_tool_runs() {
    let with_little_patience = |script| stand_in(script).with("CALLSHEET_TIMEOUTS__IDLE", "500ms");
    let silent = with_little_patience(&["read -r never"]);
    silent.run("ask hi").exits(1).says("silent for 500ms");
    assert_eq!(silent.read("starts"), "\n\n");
    with_little_patience(&[&calls_bash(), "sleep 1", &ends(1)]).run("ask hi").exits(0);
}

#[test]
fn a_program_that_dies_is_tried_again_only_if_it_had_begun() {
    let refuses = stand_in(&["echo unknown option >&2; exit 1"]);
    refuses.run("ask hi").exits(1).says("unknown option").says("claude update");
    assert_eq!(refuses.read("starts"), "\n");

    let resumed = format!("case \"$*\" in *--resume?one*) {}; exit; esac", ends(1));
    stand_in(&[&resumed, &calls_bash(), "kill -9 $$"]).run("ask hi").exits(0).prints("done");
}

#[test]
fn a_request_that_never_reached_us_is_no_success() {
    let result = json!({"type": "tool_result", "tool_use_id": "call", "is_error": true,
        "content": "Stream closed"});
    let closed = print(json!({"type": "user", "message": {"content": [result]}}));
    let unheard = stand_in(&[&calls_bash(), &closed, &ends(1)]);
    unheard.run("ask hi --permissions auto").exits(1).says("could not ask whether it may use Bash");
    let heard = stand_in(&[&calls_bash(), &asks(), "read -r answer", &closed, &ends(1)]);
    heard.run("ask hi --permissions auto").exits(0);
}

#[test]
fn its_output_is_read_while_a_request_is_open() {
    let flood = "yes \"$(printf %01000d 0)\" | head -n 1000; echo >flooded";
    let answered = "read -r answer; echo \"$answer\" >answer";
    let project = stand_in(&[&calls_bash(), &asks(), flood, answered, &ends(1)]);
    project.shell("mkfifo flooded").exits(0);
    let mut terminal = Terminal::start(&project, "ask hi");
    terminal.until("Allow?");
    project.shell("read -t 60 <>flooded").exits(0);
    terminal.type_line("y");
    terminal.until("done");
    terminal.running.finish().exits(0);
    assert!(project.read("answer").contains(r#""behavior":"allow""#));
}
