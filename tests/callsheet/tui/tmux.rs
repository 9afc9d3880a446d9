//! The real binary in a real terminal, on a tmux server of its own.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::support::Project;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Tmux<'a>(&'a Project, String);

#[track_caller]
pub fn eventually(look: impl Fn() -> String, is_right: impl Fn(&str) -> bool) -> String {
    let began = Instant::now();
    loop {
        let seen = look();
        if is_right(&seen) {
            return seen;
        }
        assert!(began.elapsed() < PATIENCE, "it never came right:\n{seen}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

impl<'a> Tmux<'a> {
    /// Runs `callsheet` with these arguments at 80x24, and returns once it has drawn a frame.
    #[track_caller]
    pub fn start(project: &'a Project, arguments: &str) -> Self {
        let script = format!(
            "before=$(stty -g); (echo $BASHPID >pid; exec callsheet {arguments}); code=$?
             [ $(stty -g) = $before ] && echo \"restored, with exit code $code.\"; exec cat"
        );
        let socket = project.home().join(format!("tmux-{}", fastrand::u16(..)));
        let tmux = Self(project, socket.display().to_string());
        let start = format!("tmux -u -S {} -f /dev/null new -d -x 80 -y 24 bash pane.sh", tmux.1);
        project.write("pane.sh", script).shell(&start).exits(0);
        tmux.sees("╰─");
        tmux
    }

    pub fn command(&self, arguments: &[&str]) -> String {
        let mut tmux = Command::new("tmux");
        let output = tmux.env_remove("TMUX").args(["-u", "-S", &self.1]).args(arguments).output();
        String::from_utf8_lossy(&output.unwrap().stdout).into()
    }

    /// By tmux's names for them.
    pub fn press(&self, key: &str) -> &Self {
        self.command(&["send-keys", key]);
        self
    }

    pub fn types(&self, text: &str) -> &Self {
        self.command(&["send-keys", "-l", "--", text]);
        self
    }

    pub fn enters(&self, text: &str) -> &Self {
        self.types(text).press("Enter")
    }

    pub fn screen(&self) -> String {
        self.command(&["capture-pane", "-p"])
    }

    #[track_caller]
    pub fn sees(&self, text: &str) -> &Self {
        eventually(|| self.screen(), |screen| screen.contains(text));
        self
    }

    #[track_caller]
    pub fn loses_sight_of(&self, text: &str) -> &Self {
        eventually(|| self.screen(), |screen| !screen.contains(text));
        self
    }

    /// Waits for this answer, and for the turn to end.
    #[track_caller]
    pub fn is_answered(&self, text: &str) -> &Self {
        self.sees(text).sees("Ask anything")
    }

    pub fn signal(&self, name: &str) -> &Self {
        self.0.shell(&format!("kill -{name} $(cat pid)")).exits(0);
        self
    }

    /// And has left the terminal as it found it.
    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        self.sees(&format!("restored, with exit code {code}."));
        let modes =
            self.command(&["display", "-p", "#{alternate_on} #{mouse_any_flag} #{cursor_flag}"]);
        assert_eq!(modes, "0 0 1\n");
        self
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        self.command(&["kill-server"]);
    }
}
