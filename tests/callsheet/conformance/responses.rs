//! OpenAI's Responses API, which Codex's model speaks too.

use std::path::Path;

use serde_json::{Value, json};

use super::{Backend, Stage, TOKENS, holds};
use crate::support::*;

fn item_done(item: &Value) -> Value {
    json!({"type": "response.output_item.done", "item": item})
}

fn text_delta(text: &str) -> Value {
    json!({"type": "response.output_text.delta", "delta": text})
}

fn usage(input: u64, cached: u64, output: u64) -> Value {
    json!({"input_tokens": input, "input_tokens_details": {"cached_tokens": cached},
        "output_tokens": output, "total_tokens": input + output})
}

/// A stream of these items, with each message's text sent word by word.
pub fn stream_using(items: &[Value], (input, cached, output): (u64, u64, u64)) -> Response {
    let mut events = vec![json!({"type": "response.created", "response": {"id": "resp"}})];
    for item in items {
        if let Some(text) = item["content"][0]["text"].as_str() {
            events.push(json!({"type": "response.output_item.added", "item": message("")}));
            events.extend(text.split_inclusive(' ').map(text_delta));
        }
        events.push(item_done(item));
    }
    events.push(json!({"type": "response.completed", "response":
        {"id": "resp", "status": "completed", "usage": usage(input, cached, output)}}));
    Response::stream(events).header("content-type", "text/event-stream")
}

pub fn stream(items: &[Value]) -> Response {
    stream_using(items, (TOKENS.0, 0, TOKENS.1))
}

pub fn message(text: &str) -> Value {
    json!({"type": "message", "id": "msg", "role": "assistant",
        "content": [{"type": "output_text", "text": text}]})
}

pub fn call(id: &str, name: &str, arguments: Value) -> Value {
    json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments.to_string()})
}

pub fn tool(request: &Request, name: &str, arguments: Value) -> Response {
    stream(&[call(&format!("call_{}", request.number), name, arguments)])
}

pub fn input(request: &Request) -> &[Value] {
    request.body["input"].as_array().unwrap()
}

pub fn is_a_result(item: &Value) -> bool {
    item["type"].as_str().is_some_and(|kind| kind.ends_with("_call_output"))
}

struct Responses;

impl Backend for Responses {
    fn settings(&self, server: &Server) -> String {
        format!(
            "provider = 'openai-responses'\nmodel = 'test'\nbase_url = '{}/v1'\n\
             api_key_env = 'MODEL_KEY'\nprice = {{ input = 1000, output = 1000 }}",
            server.url
        )
    }

    fn says(&self, _: &Request, text: &str) -> Response {
        stream(&[message(text)])
    }

    fn writes(&self, request: &Request, path: &Path, content: &str) -> Response {
        tool(request, "write_file", json!({"path": path, "content": content}))
    }

    fn runs(&self, request: &Request, command: &str) -> Response {
        tool(request, "shell", json!({"command": command}))
    }

    fn follows_a_tool(&self, request: &Request) -> bool {
        input(request).last().is_some_and(is_a_result)
    }

    fn cost_of_a_call(&self) -> Option<f64> {
        Some(0.015)
    }

    fn flags(&self) -> &str {
        "--tools read_file,write_file,shell"
    }
}

conformance!(Responses: a_turn, a_resumed_turn, a_shaped_answer, an_approval, a_denial,
    permissions_that_ask_nobody, an_api_error, a_cancelled_call, a_cancelled_command,
    a_prompt_stays_text);

fn answering(response: Response) -> Stage {
    let stage = Stage::new(&Responses);
    stage.server.rescript(move |_| response.clone());
    stage
}

fn reasoning(secret: Option<&str>) -> Value {
    json!({"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": secret})
}

fn reads(id: &str) -> Value {
    call(id, "read_file", json!({"path": id}))
}

#[test]
fn reasoning_goes_back_in_its_place_among_parallel_calls() {
    let stage = Stage::new(&Responses);
    stage.project.write("a", "apple").write("b", "birch");
    let mut aside = message("Looking.");
    aside["phase"] = "commentary".into();
    let [first, second, bare] = [Some("one"), Some("two"), None].map(reasoning);
    let items = [first, aside, reads("a"), second, bare, reads("b")];
    stage.calls_a_tool(move |_| stream(&items));
    stage.ask("go").exits(0).prints("Done.");

    let request = stage.server.calls().pop().unwrap();
    assert_eq!(request.path, "/v1/responses");
    assert_eq!(request.body["store"], false);
    assert_eq!(request.body["include"], json!(["reasoning.encrypted_content"]));
    assert_eq!(request.body["tools"][0]["strict"], false);
    let [.., _, apple, birch] = input(&request) else { panic!("too few items") };
    assert!(apple["call_id"] == "a" && apple["output"].to_string().contains("apple"));
    assert!(birch["call_id"] == "b" && birch["output"].to_string().contains("birch"));
    let kept = |secret| json!({"type": "reasoning", "summary": [], "encrypted_content": secret});
    let aside = json!({"role": "assistant", "content": "Looking.", "phase": "commentary"});
    let echoed = input(&request).iter().skip_while(|item| item["type"] != "reasoning").take(5);
    assert!(
        echoed.eq(&[kept("one"), aside, reads("a"), kept("two"), reads("b")]),
        "{}",
        request.body
    );
}

#[test]
fn encrypted_reasoning_is_left_out_once_it_is_refused() {
    let stage = Stage::new(&Responses);
    stage.server.rescript(|request| match input(request).last().is_some_and(is_a_result) {
        false => stream(&[reasoning(Some("one")), reads("a")]),
        true if holds(request, "encrypted") => {
            Response::error(400, "The encrypted content could not be verified.")
        }
        true => stream(&[message("Done.")]),
    });
    stage.ask("go").exits(0).prints("Done.");
    assert_eq!(stage.server.count(), 3);
}

#[test]
fn a_refused_format_steps_down_and_the_users_own_settings_stay() {
    let stage = Stage::new(&Responses);
    let own = "max_output_tokens = 77\nparams = { text = { verbosity = 'low' } }";
    stage.configure(&format!("{}\n{own}", Responses.settings(&stage.server)));
    stage.server.rescript(|request| match request.body["text"]["format"] {
        Value::Null => stream(&[message(r#"{"n": 1}"#)]),
        _ => Response::error(400, "Invalid parameter: 'text.format' is not supported."),
    });
    assert_eq!(
        stage.project.run("ask go --tools none --returns '{n: integer}'").exits(0).json(),
        json!({"n": 1})
    );
    let bodies: Vec<Value> = stage.server.calls().into_iter().map(|call| call.body).collect();
    let formats: Value = bodies.iter().map(|body| body["text"]["format"]["type"].clone()).collect();
    assert_eq!(formats, json!(["json_schema", "json_object", null]));
    assert_eq!(bodies[0]["text"]["format"]["strict"], true);
    assert_eq!(bodies[0]["text"]["verbosity"], "low");
    assert_eq!(bodies[0]["max_output_tokens"], 77);
}

#[test]
fn a_whole_body_is_read_with_its_cached_tokens_and_without_its_commentary() {
    let [mut aside, mut answer] = ["Let me see.", "Four."].map(message);
    (aside["phase"], answer["phase"]) = ("commentary".into(), "final_answer".into());
    let body = json!({"status": "completed", "error": null, "output": [aside, answer],
        "usage": usage(100, 60, 7)});
    let stage = answering(Response::json(200, body));
    let report = stage.ask("go --json").exits(0).json();
    assert_eq!(report["output"], "Four.");
    let counts = ["input_tokens", "cache_read_tokens", "output_tokens"];
    assert_eq!(counts.map(|name| &report["usage"][name]), [40, 60, 7]);
}

#[test]
fn summaries_of_reasoning_are_streamed() {
    let mut response = stream(&[message("Hi.")]);
    let summary = json!({"type": "response.reasoning_summary_text.delta", "delta": "Hm."});
    response.chunks.splice(1..1, Response::stream([summary]).chunks);
    let events = lines(&answering(response).ask("go --events").exits(0).out);
    assert!(events.iter().any(|event| event["type"] == "reasoning" && event["delta"] == "Hm."));
}

#[test]
fn a_reply_that_did_not_end_well_is_no_answer() {
    let ended =
        |kind: &str, response| json!({"type": format!("response.{kind}"), "response": response});
    let failed =
        |code| ended("failed", json!({"error": {"code": code, "message": "it went wrong"}}));
    let incomplete = |why| ended("incomplete", json!({"incomplete_details": {"reason": why}}));
    let refusal = json!({"type": "message", "content": [{"type": "refusal", "refusal": "No."}]});
    let error = json!({"type": "error", "code": "server_error", "message": "it broke"});
    // The last event, what the error says, and how many calls are made.
    let cases = [
        (text_delta("cut"), "before it was complete", 2),
        (error, "it broke", 2),
        (failed("server_error"), "it went wrong", 2),
        (failed("invalid_prompt"), "it went wrong", 1),
        (incomplete("max_output_tokens"), "cut off", 1),
        (incomplete("content_filter"), "refused", 1),
        (ended("completed", json!({"output": [refusal]})), "refused", 1),
    ];
    for (last, words, calls) in cases {
        let stage = answering(Response::stream([text_delta("Half "), last.clone()]));
        let report = stage.ask("go --json").exits(1).json();
        assert!(report["error"].as_str().unwrap().contains(words), "{last}: {report}");
        assert_eq!(stage.server.count(), calls, "{last}");
    }
}

#[test]
fn another_providers_replies_are_sent_without_their_echo() {
    let stage = Stage::new(&Responses);
    let responses = Responses.settings(&stage.server);
    stage.configure(&responses.replace("openai-responses", "openai"));
    let thought = json!({"choices": [{"delta": {"reasoning_content": "private"}}]});
    let call = Response::tool("read_file", json!({"path": "a"})).and(thought);
    stage.server.rescript(move |request| match request.turn() {
        0 => call.clone(),
        _ => Response::text("Read it."),
    });
    stage.ask("first --session talk").exits(0);

    stage.configure(&responses);
    stage.server.rescript(|_| stream(&[message("Done.")]));
    stage.ask("second --session talk").exits(0);
    let request = stage.server.calls().pop().unwrap();
    assert!(input(&request).contains(&json!({"role": "assistant", "content": "Read it."})));
    assert!(!holds(&request, "private"));
}
