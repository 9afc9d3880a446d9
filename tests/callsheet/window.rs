//! Conversations that outgrow the model's context window.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use crate::support::*;

/// A model with a window of 2,000 tokens that reads a file twelve times before it answers.
fn long_reader() -> Server {
    let reads = AtomicUsize::new(0);
    Server::start(move |call| {
        let tokens = call.body.to_string().len() as u64 / 4;
        if tokens > 2000 {
            Response::error(400, "This model's maximum context length is 2000 tokens")
        } else if call.prompt().contains("<transcript>") {
            Response::text("NOTES").using(tokens, 5)
        } else if reads.fetch_add(1, SeqCst) < 12 {
            Response::tool("read_file", json!({"path": "page"})).using(tokens, 5)
        } else {
            Response::text(call.prompt()).using(tokens, 5)
        }
    })
}

#[test]
fn older_turns_are_summarised_before_the_window_or_when_the_server_says_so() {
    for (setting, is_known) in [("context_window = 2000", true), ("", false)] {
        let project = Project::new(&long_reader());
        project.write("page", "word ".repeat(300)).configure(setting);
        let asked =
            project.run("ask 'The task.' -m priced --json").exits(0).says("summaries made").json();
        let last_prompt = asked["output"].as_str().unwrap();
        assert!(
            last_prompt.starts_with("The task.") && last_prompt.ends_with("NOTES"),
            "{last_prompt}"
        );
        assert_eq!(asked["failed_calls"] == 0, is_known);
        project.run(&format!("replay {}", project.latest_id())).exits(0);
    }
}

#[test]
fn a_prompt_that_ollama_cut_is_never_ok() {
    // Its own count, whether it says which window it has, and whether the answer may stand.
    for (counted, tells_window, code) in
        [(4096, true, 1), (2050, true, 1), (300, false, 1), (4096, false, 1), (3000, true, 0)]
    {
        let server = Server::start(move |call| match call.path.as_str() {
            "/api/ps" if tells_window => Response::json(
                200,
                json!({"models": [{"name": "test:latest", "context_length": 4096}]}),
            ),
            "/api/ps" => Response::error(404, ""),
            _ => Response::text("Sure")
                .using(counted, 5)
                .and(json!({"system_fingerprint": "fp_ollama"})),
        });
        let project = Project::new(&server);
        project
            .write("prompt", "antidisestablishmentarian ".repeat(600))
            .run("ask --prompt-file prompt")
            .exits(code);
    }
}
