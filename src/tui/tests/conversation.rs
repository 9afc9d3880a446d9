//! The order of a conversation, long replies, and hostile text.

use super::*;

#[test]
fn a_queued_message_takes_its_place_after_the_reply() {
    let mut stage = Stage::asked("first");
    stage.add(MAIN, EventKind::Text { delta: "an ans".into() });
    stage.add(MAIN, EventKind::Message { role: "user", text: "second".into() });
    assert!(stage.screen().contains("queued: second"));
    let screen = stage.reply(MAIN, "an answer", "stop").screen();
    assert!(screen.contains("❯ first\n\n   an answer\n\n ❯ second\n"), "{screen}");
}

#[test]
fn an_interruption_parts_a_reply_from_the_one_to_a_queued_message() {
    let mut stage = Stage::asked("first");
    stage.add(MAIN, EventKind::Text { delta: "one".into() });
    stage.add(MAIN, EventKind::Message { role: "user", text: "second".into() });
    stage.add("", EventKind::Sent { action: "interrupt", to: Some(MAIN.into()), text: None });
    let screen = stage.add(MAIN, EventKind::Text { delta: "two".into() }).screen();
    assert!(screen.contains("   one\n\n   Interrupted.\n\n ❯ second\n\n   two\n"), "{screen}");
}

#[test]
fn a_long_reply_looks_the_same_streamed_as_stored() {
    let prose: String = (0..60).map(|line| format!("Paragraph {line}.\n\n")).collect();
    let reply = format!("{prose}```\n{}```\nEnd", "# code\n".repeat(200));
    let [mut streamed, mut stored] = [(); 2].map(|()| Stage::asked("Go"));
    for delta in reply.as_bytes().chunks(7) {
        streamed.0.on_event(
            Some(MAIN),
            &EventKind::Text { delta: String::from_utf8_lossy(delta).into() },
            None,
        );
    }
    stored.0.on_event(Some(MAIN), &EventKind::Message { role: "assistant", text: reply }, None);
    let screen = stored.sized(40, 340);
    assert_eq!(streamed.sized(40, 340).replace("replying", "working "), screen);
    assert_eq!(
        [screen.matches("│ # code\n").count(), screen.matches(".\n\n   Para").count()],
        [200, 59]
    );
}

#[test]
fn a_page_that_is_scrolled_back_stays_still() {
    let mut stage = Stage::asked("Go");
    stage.reply(MAIN, &(0..500).map(|line| format!("line {line}\n")).collect::<String>(), "stop");
    stage.screen();
    let page = |screen: String| screen.lines().skip(1).take(15).collect::<String>();
    let before = page(stage.press(KeyCode::PageUp).screen());
    assert_eq!(page(stage.reply(MAIN, "newest", "stop").screen()), before);
    assert!(stage.press(KeyCode::Home).screen().contains("line 0\n"));
    assert!(stage.press(KeyCode::End).screen().contains("newest"));
}

#[test]
fn no_escape_sequence_or_override_is_drawn_at_any_size() {
    let nasty = "a\x1b]0;title\x07 &#27;[2J \u{9b}31m \u{202e}b &#x202e;c 日本語\t👩‍👩‍👧";
    let mut stage = family();
    stage.start(&format!("{MAIN}.a3"), None, 0, nasty).reply(MAIN, nasty, "tool_calls");
    stage.call(MAIN, nasty, json!({"path": nasty, "content": nasty})).question(nasty, nasty);
    stage.0.on_input(Event::Paste(nasty.into()));
    for (width, height) in
        [0, 1, 2, 5, 9, 30, 80, 130].into_iter().flat_map(|it| [(it, 50), (80, it), (it, it)])
    {
        let screens = [(); 2].map(|()| stage.press(KeyCode::Tab).sized(width, height)).concat();
        assert!(!screens.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']), "{screens:?}");
    }
}
