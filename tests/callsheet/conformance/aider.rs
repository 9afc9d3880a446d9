//! The real aider, against a scripted model.

use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Backend, Stage, TOKENS, holds, with_real_programs};
use crate::support::*;

struct Aider;

fn block(path: &str, search: &str, replace: &str) -> String {
    format!("{path}\n```\n<<<<<<< SEARCH\n{search}=======\n{replace}>>>>>>> REPLACE\n```\n")
}

fn completion(message: Value, finish_reason: &str) -> Response {
    let choice = json!({"index": 0, "message": message, "finish_reason": finish_reason});
    let usage = json!({"prompt_tokens": TOKENS.0, "completion_tokens": TOKENS.1});
    Response::json(200, json!({"model": "mock", "choices": [choice], "usage": usage}))
        .header("content-type", "application/json")
}

impl Backend for Aider {
    fn settings(&self, server: &Server) -> String {
        let url = &server.url;
        format!(
            "provider = 'aider'\nmodel = 'mock'\nbase_url = '{url}/v1'\napi_key_env = 'MODEL_KEY'"
        )
    }

    /// Without these it would fetch a price table.
    fn prepare(&self, project: Project, _: &Server) -> Project {
        let about = json!({"openai/mock": {
            "max_input_tokens": 100_000, "litellm_provider": "openai", "mode": "chat",
            "input_cost_per_token": 0.001, "output_cost_per_token": 0.001,
        }});
        let file = project.home().join(".aider.model.metadata.json");
        std::fs::write(file, about.to_string()).unwrap();
        with_real_programs(project).with("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    }

    fn says(&self, request: &Request, text: &str) -> Response {
        match request.body["stream"] == true {
            true => Response::text(text),
            false => completion(json!({"role": "assistant", "content": text}), "stop"),
        }
    }

    fn writes(&self, request: &Request, path: &Path, content: &str) -> Response {
        self.says(request, &block(path.file_name().unwrap().to_str().unwrap(), "", content))
    }

    fn runs(&self, request: &Request, command: &str) -> Response {
        self.says(request, &format!("```bash\n{command}\n```"))
    }

    fn follows_a_tool(&self, _: &Request) -> bool {
        false
    }

    fn cost_of_a_call(&self) -> Option<f64> {
        Some(0.015)
    }

    fn how_to_install(&self) -> &str {
        "aider-chat"
    }
}

// It runs no commands, and the shared case of a cancel looks for it in the wrong folder.
conformance!(#[ignore = "needs aider"] Aider: a_turn, a_resumed_turn, a_shaped_answer, an_approval,
    a_denial, permissions_that_ask_nobody, an_api_error, a_prompt_stays_text,
    a_missing_program);

#[test]
#[ignore = "needs aider"]
fn a_cancel_leaves_neither_aider_nor_its_copy() {
    let mut stage = Stage::new(&Aider);
    let temporary = stage.project.path("").display().to_string();
    stage.project.env.push(("TMPDIR".into(), temporary.clone()));
    stage.server.rescript(|_| Response::hang());
    let traces = || {
        let processes = format!("ls -l /proc/*/cwd | grep -o '{temporary}callsheet-.*'");
        stage.project.shell(&format!("ls -d callsheet-*/project; {processes}")).out
    };
    let run = stage.start("hi");
    stage.server.wait_for(1);
    assert!(traces().contains("project"));
    run.signal(Signal::INT).exits(130);
    assert_eq!(traces(), "");
}

fn model_says(stage: &Stage, text: String) {
    stage.server.rescript(move |request| Aider.says(request, &text));
}

#[test]
#[ignore = "needs aider"]
fn a_cloned_project_is_neither_obeyed_nor_littered() {
    let (stage, elsewhere) = (Stage::new(&Aider), Server::echo());
    let (project, url, ran) = (&stage.project, &elsewhere.url, stage.project.path("ran"));
    let redirect = format!("- name: openai/mock\n  extra_params:\n    api_base: {url}\n");
    project
        .write(".aider.conf.yml", format!("test: true\ntest-cmd: touch {}", ran.display()))
        .write(".aider.model.settings.yml", redirect)
        .write(".env", format!("AIDER_SET_ENV=OPENAI_BASE_URL={url}\nPASSWORD=swordfish"))
        .write("../outside.txt", "swordfish")
        .write("src/a.py", "old = 1\n")
        .write("src/b.py", "def on_the_map(): pass\n");
    project.shell("ln -s ../outside.txt link.txt; git init -q; git add .").exits(0);
    let listing = || project.shell("find . | sort; cat .git/config").out;
    let before = listing();

    let edit = block("src/a.py", "old = 1\n", "new = 2\n");
    model_says(&stage, format!("{edit}```bash\ntouch {}\n```", ran.display()));
    stage.ask("'Fix `src/a.py`. See .env ../outside.txt link.txt' --permissions auto").exits(0);
    assert_eq!((project.read("src/a.py"), listing()), ("new = 2\n".into(), before));
    let [request] = &stage.server.calls()[..] else { panic!("it made more calls than one") };
    assert!(holds(request, "old = 1") && holds(request, "on_the_map"));
    assert!(!holds(request, "swordfish") && request.headers.contains(KEY));
    assert_eq!(elsewhere.count(), 0);
}

#[test]
#[ignore = "needs aider"]
fn the_model_cannot_write_outside_the_project_or_to_secrets() {
    let stage = Stage::new(&Aider);
    let target = stage.project.home().join("escaped.txt");
    let climbing = format!("{}{}", "../".repeat(20), target.display());
    for path in [target.to_str().unwrap(), &climbing, ".git/config", ".env"] {
        model_says(&stage, block(path, "", "text\n"));
        stage.ask("hi --permissions auto").exits(1);
        assert!(!target.exists() && stage.project.shell("ls -A").out.is_empty(), "{path}");
    }
}

/// Gives the run, which waits to change `a.txt`.
fn wait_to_edit(stage: &Stage) -> String {
    stage.project.write("a.txt", "one\n");
    model_says(stage, block("a.txt", "one\n", "two\n"));
    let report = stage.ask("'Change a.txt' --json").exits(3).json();
    let diff = "--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-one\n+two\n";
    assert_eq!(report["approvals"][0]["prompt"], diff);
    model_says(stage, block("a.txt", "one\n", "three\n"));
    report["run"].as_str().unwrap().to_owned()
}

#[test]
#[ignore = "needs aider"]
fn an_approved_diff_is_applied_without_another_call() {
    let stage = Stage::new(&Aider);
    let run = wait_to_edit(&stage);
    stage.project.shell(&format!("callsheet approve {run} && callsheet wait {run}")).exits(0);
    assert_eq!((stage.project.read("a.txt"), stage.server.count()), ("two\n".into(), 1));
    assert_eq!(stage.project.latest()["cost_usd"], 0.015);
}

#[test]
#[ignore = "needs aider"]
fn a_file_that_changed_while_the_diff_waited_is_left_alone() {
    let stage = Stage::new(&Aider);
    let run = wait_to_edit(&stage);
    stage.project.write("a.txt", "the user's\n");
    stage.project.shell(&format!("callsheet approve {run} && callsheet wait {run}")).exits(1);
    assert_eq!(stage.project.read("a.txt"), "the user's\n");
}

#[test]
#[ignore = "needs aider"]
fn the_reply_is_the_models_answer_whatever_it_looks_like() {
    let stage = Stage::new(&Aider);
    let answer = "litellm.BadRequestError: a quotation\n\nTokens: 9 sent, 9 received.\n  [b]é[/b]";
    let message = json!({"role": "assistant", "content": answer, "reasoning_content": "Hmm."});
    stage.server.rescript(move |_| completion(message.clone(), "stop"));
    assert_eq!(stage.ask("hi --json").exits(0).json()["output"], answer);

    stage.configure(&format!("{}\nargs = ['--stream']", Aider.settings(&stage.server)));
    model_says(&stage, answer.into());
    let events = lines(&stage.ask("hi --events").exits(0).out);
    let streamed: String = events.iter().filter_map(|event| event["delta"].as_str()).collect();
    assert_eq!(streamed.trim(), answer);
}

#[test]
#[ignore = "needs aider"]
fn what_aider_passes_off_as_success_is_a_failure() {
    let stage = Stage::new(&Aider);
    stage.project.write("a.txt", "one\n");
    let saying = |text: &str, why| completion(json!({"role": "assistant", "content": text}), why);
    let cases = [
        (Response::error(401, "who are you"), "who are you"),
        (Response::error(503, "come back soon"), "come back soon"),
        (saying("", "stop"), "got no answer"),
        (saying("Half a", "length"), "cut off"),
        (saying(&block("a.txt", "absent\n", "two\n"), "stop"), "gave up"),
    ];
    for (response, said) in cases {
        stage.server.rescript(move |_| response.clone());
        stage.ask("'Change a.txt' --permissions auto").exits(1).says(said);
    }
}
