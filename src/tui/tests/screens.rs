//! Snapshots. `INSTA_UPDATE=always cargo test --bin callsheet` writes them anew.

use insta::assert_snapshot;

use super::*;

#[test]
fn a_new_chat_and_its_help() {
    let mut stage = Stage::chat();
    assert_snapshot!("new_chat", stage.types("/e").screen());
    assert_snapshot!("help", stage.press(KeyCode::Backspace).types("h\n").sized(80, 26));
}

#[test]
fn markdown_tools_and_an_escalation() {
    let mut stage = Stage::asked("Why does `total` overflow?");
    let (model, rule, reason) =
        ("strong".into(), "self_escalation".into(), Some("it is subtle".into()));
    stage.add(MAIN, EventKind::Routed { model, rung: 1, rule, reason });
    stage.call(
        MAIN,
        "edit_file",
        json!({"path": "sum.rs", "old": "fn total()\n-> u8", "new": "fn total()\n-> u64"}),
    );
    let reply = "## Fixed\n\n- The sum was a **byte**, which any basket of more than two hundred and \
        fifty-five things overflows.\n\n```rust\nlet n = total();\n```\n\n| was | is |\n|-|-|\n| u8 | u64 |";
    stage.result("edit_file", "Edited sum.rs.").reply(MAIN, reply, "stop").finish(MAIN, None, None);
    assert_snapshot!("conversation", stage.sized(80, 30));
}

#[test]
fn children_are_under_a_narrow_conversation_and_beside_a_wide_one() {
    assert_snapshot!("children", family().screen());
    assert_snapshot!("children_wide", family().sized(130, 20));
    assert_snapshot!("agents", family().types("/agents\n").press(KeyCode::Down).sized(80, 16));
}

#[test]
fn a_swarm_can_be_filtered_and_an_item_opened() {
    let mut stage = Stage::swarm(30);
    assert_snapshot!("swarm", stage.screen());
    stage.press(KeyCode::Left).press(KeyCode::End);
    assert_snapshot!("swarm_failures", stage.sized(80, 14));
    assert_eq!(stage.types("\n").requests(), [Request::Open("0-row28-0".into())]);
}

#[test]
fn all_of_a_long_question_can_be_read() {
    let lines: String = (0..40).map(|line| format!("+line {line}.\n")).collect();
    let mut stage = Stage::asked("Write it");
    let mut seen =
        stage.question("write_file", &format!("--- /dev/null\n+++ b/a.txt\n{lines}")).screen();
    assert_snapshot!("question", seen);
    seen.extend((0..3).map(|_| stage.press(KeyCode::PageDown).screen()));
    assert!(lines.lines().all(|line| seen.contains(line)), "{seen}");
}
