//! `run` and `plan`.

mod crashes;
mod errors;
mod examples;
mod merging;
mod steps;

use crate::support::*;

/// Says back the prompt, or what follows `say ` in it. A prompt with `fail` in it is refused.
fn parrot(call: &Request) -> Response {
    match call.prompt() {
        prompt if prompt.contains("fail") => Response::error(400, "No"),
        prompt => Response::text(prompt.split_once("say ").map_or(prompt, |(_, said)| said)),
    }
}

fn with_pipeline(yaml: &str) -> (Server, Project) {
    let server = Server::start(parrot);
    let project = Project::new(&server);
    project.write("p.yaml", yaml);
    (server, project)
}

/// Of the calls after the first `count`, sorted.
fn prompts_after(server: &Server, count: usize) -> Vec<String> {
    let mut prompts: Vec<_> =
        server.calls()[count..].iter().map(|call| call.prompt().to_owned()).collect();
    prompts.sort();
    prompts
}
