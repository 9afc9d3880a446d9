//! What a person sees, through a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use serde_json::json;

use crate::support::*;

pub struct Terminal {
    controller: File,
    shown: Vec<u8>,
    pub running: Running,
}

impl Terminal {
    pub fn start(project: &Project, arguments: &str) -> Self {
        let controller = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        grantpt(&controller).and_then(|()| unlockpt(&controller)).unwrap();
        let device = ptsname(&controller, Vec::new()).unwrap().into_string().unwrap();
        let running = project
            .spawn(&format!("TERM=xterm exec callsheet {arguments} <{device} >{device} 2>&1"));
        Self { controller: controller.into(), shown: Vec::new(), running }
    }

    /// All that it has shown since the last call, once `awaited` is among it.
    pub fn until(&mut self, awaited: &str) -> String {
        let mut piece = [0; 4096];
        while !String::from_utf8_lossy(&self.shown).contains(awaited) {
            let read = self.controller.read(&mut piece).unwrap_or(0);
            assert!(read > 0, "it ended after {}", String::from_utf8_lossy(&self.shown));
            self.shown.extend(&piece[..read]);
        }
        String::from_utf8_lossy(&std::mem::take(&mut self.shown)).into_owned()
    }

    pub fn type_line(&mut self, line: &str) {
        writeln!(self.controller, "{line}").unwrap();
    }
}

fn screen(project: Project, arguments: &str, awaited: &str) -> String {
    Terminal::start(&project, arguments).until(awaited)
}

#[test]
fn the_bar_shows_rate_time_left_and_cost() {
    let project = Project::new(&Server::replies([Response::text("hi"), Response::hang()]));
    project.rows(2);
    let shown = screen(project, &format!("{MAP} -m priced -j 1"), "left · cost $0.0150");
    assert!(
        shown.contains("░ 1/2 · ") && (shown.contains("/s") || shown.contains("/min")),
        "{shown}"
    );
}

#[test]
fn an_answer_is_shown_once_and_without_its_escape_sequences() {
    let project = Project::new(&Server::replies([Response::text("a\u{1b}[2Jb\u{9b}c")]));
    let shown = screen(project, "ask hi", "cost unknown");
    assert_eq!(shown.matches("a\u{fffd}[2Jb\u{fffd}c").count(), 1, "{shown}");
}

#[test]
fn a_person_sees_the_diff_or_the_command_and_answers_in_place() {
    let server = Server::start(|call| match call.turn() {
        0 => Response::tool("edit_file", json!({"path": "a.txt", "old": "old", "new": "new"})),
        1 => Response::tool("shell", json!({"command": "rm a.txt \u{1b}[2K"})),
        2 | 3 => Response::tool(
            "write_file",
            json!({"path": format!("{}.txt", call.turn()), "content": ""}),
        ),
        _ => call.repeat_results(),
    });
    let project = Project::new(&server);
    project.write("a.txt", "old\n");
    let mut terminal = Terminal::start(&project, "ask go --tools edit_file,write_file,shell");
    let shown = terminal.until("Allow?");
    assert!(shown.contains("│ -old") && shown.contains("│ +new"), "{shown}");
    terminal.type_line("a moment");
    terminal.until("Allow?");
    assert_eq!(project.read("a.txt"), "old\n");
    terminal.type_line("y");
    assert!(terminal.until("Allow?").contains("│ rm a.txt \u{fffd}[2K"));
    terminal.type_line("no, keep it");
    terminal.until("Allow?");
    terminal.type_line("a");
    let shown = terminal.until("cost unknown");
    assert!(shown.contains("They wrote: keep it") && !shown.contains("Allow?"), "{shown}");
    terminal.running.finish().exits(0);
    assert_eq!(project.read("a.txt") + &project.read("3.txt"), "new\n");
}

#[test]
fn the_tree_of_children_is_live() {
    let server = Server::start(|call| match call.prompt() {
        "go" => Response::tools(["quick", "slow"].map(|task| ("agent", json!({"prompt": task})))),
        "quick" => Response::text("the child's own words"),
        _ => Response::hang()
            .and(json!({"choices": [{"delta": {"reasoning_content": "Let me see."}}]})),
    });
    let project = Project::new(&server);
    let mut terminal = Terminal::start(&project, "ask go --tools agent");
    let mut shown = terminal.until("children: 1 under way, 1 ok");
    shown += &terminal.until("└ a2 general: slow · thinking, 3 tokens");
    assert!(!shown.contains("own words") && !shown.contains("Let me see"), "{shown}");
}
