//! `chat`, and `attach` on a terminal.

mod attach;
mod chat;
mod tmux;

use crate::support::*;

/// Says which model it is, and all that it has been told.
fn parrot(call: &Request) -> Response {
    let said = call.said_by("user");
    Response::text(&format!("{} heard {}.", call.body["model"].as_str().unwrap(), said.join("+")))
}

#[test]
fn chat_needs_a_terminal() {
    Project::new(&Server::echo()).run("chat").exits(2).says("needs a terminal");
}
