//! What a person sees, through a real pseudo-terminal.

use std::fs::File;
use std::io::Read;

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use crate::support::*;

/// Runs `arguments` on a terminal, and returns all that it has shown once `awaited` is among it.
fn screen(project: Project, arguments: &str, awaited: &str) -> String {
    let controller = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    grantpt(&controller).and_then(|()| unlockpt(&controller)).unwrap();
    let device = ptsname(&controller, Vec::new()).unwrap().into_string().unwrap();
    let project = project.with("TERM", "xterm");
    let _running = project.start(&format!("{arguments} >{device} 2>&1"));

    let (mut controller, mut shown, mut piece) = (File::from(controller), Vec::new(), [0; 4096]);
    while !String::from_utf8_lossy(&shown).contains(awaited) {
        let read = controller.read(&mut piece).unwrap_or(0);
        assert!(read > 0, "it ended after {}", String::from_utf8_lossy(&shown));
        shown.extend(&piece[..read]);
    }
    String::from_utf8_lossy(&shown).into_owned()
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
