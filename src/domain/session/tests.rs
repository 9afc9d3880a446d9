use serde_json::json;

use super::context::Mode;
use super::*;
use crate::domain::conversation::{ToolCall, ToolResult};
use crate::domain::plan::Model;
use crate::settings::Settings;

const MODELS: [&str; 2] = ["cheap", "strong"];

fn rules() -> DispatchRules {
    static RULES: std::sync::LazyLock<DispatchRules> =
        std::sync::LazyLock::new(|| Settings::from_toml("").unwrap().dispatch);
    *RULES
}

fn enter(session: &mut Session, rung: usize, brief: Option<&str>) -> Context {
    let program = json!({"command": [], "args": []});
    let model = json!({"name": MODELS[rung], "api": "subprocess", "id": "", "params": {}, "program": program});
    let model: Model = serde_json::from_value(model).unwrap();
    session.seat(&model.name).nonce = format!("nonce{rung}");
    let (role, percepts) = (Role::of(rung), &["a fact"]);
    let who = Newcomer {
        model: &model,
        role,
        brief,
        percepts,
        has_memory: true,
        can_escalate: rung == 0,
    };
    session.enter(&who, &rules())
}

fn turn(rung: usize, prompt: &str, reply: &str) -> Turn {
    let (model, prompt, reply) = (MODELS[rung].into(), Text::new(prompt), Some(Text::new(reply)));
    Turn { at: 0, rung, model, prompt, work: Vec::new(), reply, handed_on: false }
}

/// `p` and `e` are turns of the primary and the escalation, `q` is one that ends in a question, `s`
/// one that pins, and `n` a change of need. `x` loses the backend sessions. `P`, `E` and `F` are a
/// bare `/primary`, `/escalate` and `/escalate fresh`.
fn after(script: &str) -> Session {
    let mut session = Session::default();
    for (at, letter) in script.char_indices() {
        let directive = |text| Directive::split(text).unwrap().0;
        match letter {
            'n' => session.set_need(&format!("need {at}")),
            'x' => session.forget_backend_sessions(),
            'P' => session.obey(directive("/primary"), true, &["strong"]),
            'E' => session.obey(directive("/escalate"), true, &["strong"]),
            'F' => session.obey(directive("/escalate fresh"), true, &["strong"]),
            _ => {
                let rung = usize::from(letter != 'p');
                enter(&mut session, rung, (rung == 1).then_some("the brief"));
                assert_eq!(session.state, [State::Local, State::Escalation][rung]);
                session.seat(&MODELS[rung].into()).session =
                    Some(BackendSession { id: "id".into(), carry: None });
                let reply = format!("reply {at}{}", if letter == 'q' { "? \n" } else { "." });
                session.record(
                    turn(rung, &format!("prompt {at}"), &reply),
                    letter == 's',
                    &rules(),
                );
            }
        }
    }
    session
}

#[test]
fn states_and_pins_follow_the_turns() {
    use Role::*;
    // The state, and what forces, awaits and pins an interactive turn.
    let cases = [
        ("", State::Routing, None, None, None),
        ("p", State::Routing, None, None, None),
        ("e", State::Routing, None, None, None),
        ("q", State::EscalationWaiting, None, Some(1), None),
        ("qq", State::EscalationWaiting, None, Some(1), None),
        ("qe", State::Routing, None, None, None),
        ("qp", State::Routing, None, None, None),
        ("se", State::Routing, None, None, Some(1)),
        ("sqP", State::Routing, Some(Primary), None, None),
        ("PEp", State::Routing, Some(Escalation), None, None),
        ("qF", State::Routing, Some(Escalation), None, None),
    ];
    for (script, state, forced, waiting, sticky) in cases {
        let session = after(script);
        let found = session.situation(Text::new(""), None, true);
        assert_eq!(
            (session.state, found.forced, found.waiting, found.sticky),
            (state, forced, waiting, sticky),
            "{script}"
        );
        assert_eq!(
            session.brief.is_some(),
            script.ends_with('q') || script == "qp" || script == "qF",
            "{script}"
        );
        assert_eq!(session.situation(Text::new(""), None, false).sticky, None);
    }
}

#[test]
fn each_context_mode_tells_what_it_should() {
    use Mode::*;
    // Whether it keeps its session, and its instructions (i), brief (b), need (n), and the
    // escalation's (E) and the primary's (P) bricks.
    let many = |letter: &str, times| format!("e{}", letter.repeat(times));
    let cases = [
        (0, String::new(), First, false, "i"),
        (0, "np".into(), Returning, true, "in"),
        (0, "pe".into(), Returning, true, "iE"),
        (0, "pex".into(), First, false, "iEP"),
        (1, "np".into(), First, false, "inP"),
        (1, "npe".into(), Continuation, true, ""),
        (1, "npq".into(), Resume, true, ""),
        (1, many("q", 18), Resume, true, ""),
        (1, many("q", 19), Resume, true, "i"),
        (1, many("e", 25), Continuation, true, ""),
        (1, "nep".into(), Returning, true, "inP"),
        (1, "qp".into(), Returning, true, "ibP"),
        (1, "ex".into(), Returning, false, "iE"),
        (1, "epnp".into(), First, false, "inEP"),
        (1, many("p", 7), Returning, true, "iP"),
        (1, many("p", 8), First, false, "iEP"),
        (1, "neF".into(), First, false, "iE"),
    ];
    for (rung, script, mode, keeps_id, told) in cases {
        let mut session = after(&script);
        assert_eq!(session.mode(Role::of(rung), MODELS[rung], &rules()), mode, "{script}");
        let Context { fixed, changing } = enter(&mut session, rung, None);
        let marks = [
            ("i", "a fact"),
            ("b", "the brief"),
            ("n", "user's goal\n"),
            ("n", "met already"),
            ("E", "escalation model"),
            ("P", "primary model"),
        ];
        let all = format!("{fixed}\n{changing}");
        let found: String =
            marks.iter().filter(|(_, words)| all.contains(words)).map(|(mark, _)| *mark).collect();
        let has_id = session.seat_of(MODELS[rung]).unwrap().session.is_some();
        assert_eq!((has_id, found.as_str()), (keeps_id, told), "{script}: {all}");
        assert!(fixed.starts_with("You are running inside callsheet"));
        assert_eq!(fixed.contains("<callsheet:escalate:nonce0>"), rung == 0);
    }
    let need_after = |script| enter(&mut after(script), 1, None).changing.contains("met already");
    assert_eq!(["np", "npp"].map(need_after), [false, true]);
}

#[test]
fn a_repeated_prompt_is_scored_by_its_distance() {
    let long = "Why does it fail?";
    let cases: [(&[&str], _, _); 7] = [
        (&["why does  it FAIL"], long, true),
        (&[long, "other"], long, false),
        (&[long, long, long, "other"], long, true),
        (&[long, long, "other"], long, false),
        (&[long, "/primary"], long, false),
        (&["go on"], "go on", false),
        (&["supercalifragilistic"], "supercalifragilistic", true),
    ];
    for (earlier, prompt, expected) in cases {
        let mut session = Session::default();
        for prompt in earlier {
            match Directive::split(prompt) {
                Some((directive, _)) => session.obey(directive, true, &[]),
                None => session.record(turn(0, prompt, "no idea"), false, &rules()),
            }
        }
        assert_eq!(session.is_repeated(prompt, &rules()), expected, "{earlier:?}");
    }
}

#[test]
fn a_brick_is_plain_short_and_of_one_stretch() {
    let used = |name: &str, result: String| {
        let call = ToolCall::new("id", name, &Default::default());
        let result = Message::Tool(ToolResult::of(&call, Ok(result)).into());
        [
            Message::Assistant(Reply { calls: vec![call], ..Reply::saying(Text::new("")) }.into()),
            result,
        ]
    };
    let work = [
        used("read", "a".into()),
        used("read", "\u{1b}[31mred\u{1b}[0m".into()),
        used("shell", "x".repeat(9000)),
    ];
    let mut session = after("pe");
    session.record(Turn { work: work.concat(), ..turn(0, "look", "seen") }, false, &rules());
    let brick = &session.primary_brick;
    assert!(
        brick.starts_with("User: look\n[read ×2, the last with {}] red\n[shell {}] xxx"),
        "{brick}"
    );
    assert!(brick.len() < 600 && brick.ends_with("cheap: seen\n"), "{brick}");

    (0..20).for_each(|at| {
        session.record(turn(0, &format!("number {at}"), &"y".repeat(1000)), false, &rules())
    });
    assert!(
        session.primary_brick.len() <= 12_000
            && session.primary_brick.starts_with("User: number 9\n")
    );

    let before = session.escalation_brick.clone();
    session.record(turn(1, "thanks", "Welcome."), false, &rules());
    assert_eq!(session.escalation_brick, before);
    session.record(turn(1, "more", &"z".repeat(200)), false, &rules());
    assert!(session.escalation_brick.starts_with("User: thanks"));
}

#[test]
fn history_labels_the_other_speaker_and_begins_after_a_fresh_start() {
    let shown = |session: &Session, rung: usize| -> Vec<String> {
        let text = |message: Message| match message {
            Message::Assistant(reply) => Some(reply.text.plain().into_owned()),
            _ => None,
        };
        session.history_for(Role::of(rung), MODELS[rung]).into_iter().filter_map(text).collect()
    };
    assert_eq!(shown(&after("pe"), 0), ["reply 0.", "[strong] reply 1."]);
    let mut session = after("penp");
    enter(&mut session, 1, None);
    assert_eq!(shown(&session, 1), ["[cheap] reply 3."]);
    session.summarise("only the latest", Role::Escalation);
    assert_eq!(shown(&session, 0).len(), 3);
    session.summarise("in short", Role::Primary);
    session.record(turn(0, "next", "later"), false, &rules());
    assert_eq!(shown(&session, 0), ["in short", "later"]);
}

#[test]
fn two_runs_that_began_alike_both_keep_their_turn() {
    let [first, second] = ["first", "second"].map(|prompt| {
        let mut session = after("p");
        session.record(turn(0, prompt, "done"), false, &rules());
        session
    });
    let merged = second.merged_into(first, &after("p"), &rules());
    let prompts: Vec<_> = merged.turns.iter().map(|turn| (turn.at, turn.prompt.plain())).collect();
    assert_eq!(prompts, [(0, "prompt 0".into()), (2, "first".into()), (4, "second".into())]);

    let stale = || after("ep");
    assert_eq!(stale().merged_into(after("eE"), &after("e"), &rules()).pin, Some(Role::Escalation));
    let forgotten = stale().merged_into(Session::default(), &after("e"), &rules());
    assert!(!serde_json::to_string(&forgotten).unwrap().contains("reply 0"));
}
