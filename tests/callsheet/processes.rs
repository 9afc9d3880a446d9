//! No process outlives its command or its run. On macOS that holds only for a process group.
#![cfg(target_os = "linux")]

use std::fs::File;
use std::io::Read;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use serde_json::json;

use crate::sandbox::{ASK, Bench};
use crate::support::*;

/// Starts processes that ignore signals, one of them an orphan in a session of its own. They all
/// hold the command's output and the named pipe `alive`.
const LINGER: &str =
    "exec 3>alive; trap '' TERM INT HUP; sleep 600 & setsid sh -c 'sleep 600 &'; echo >&3";

/// The reading end of `alive`, which ends when the last process that holds it does.
struct Alive(File);

impl Alive {
    /// Runs a line of shell that starts callsheet, until a command writes to the pipe.
    fn start(project: &Project, line: &str) -> (Running, Self) {
        project.shell("rm -f alive && mkfifo alive").exits(0);
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let pipe = rustix::fs::open(project.path("alive"), flags, Mode::empty()).unwrap();
        let (run, mut alive) = (project.spawn(&format!("exec {line}")), Self(pipe.into()));
        alive.wait_for_news();
        alive.0.read_exact(&mut [0]).unwrap();
        (run, alive)
    }

    fn wait_for_news(&self) {
        let patience = Timespec { tv_sec: 60, tv_nsec: 0 };
        assert_eq!(poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&patience)), Ok(1));
    }

    fn is_over(&mut self) -> bool {
        matches!(self.0.read(&mut [0]), Ok(0))
    }
}

#[test]
fn nothing_is_left_when_a_command_ends() {
    for bench in Bench::with_and_without_the_sandbox() {
        let cases = [
            ("echo done", 600.0, "done\n"),
            ("echo no; exit 3", 600.0, "Error: The command ended with exit code 3.\nno\n"),
            ("kill -9 0", 600.0, "Error: The command was killed by signal 9.\n"),
            (
                "echo so far; sleep 600",
                2.0,
                "Error: The command timed out after 2s. If it needs longer, give a `timeout`.\nso far\n",
            ),
        ];
        for (ending, timeout, expected) in cases {
            // The run stays up, so that its own end cannot be what cleans up.
            let call = json!({"command": format!("{LINGER}; {ending}"), "timeout": timeout});
            let before = bench.server.count();
            bench.server.rescript(move |request| match request.said_by("tool")[..] {
                [] => Response::tool("shell", call.clone()),
                _ => Response::hang(),
            });
            let (_run, mut alive) = Alive::start(&bench.project, ASK);
            bench.server.wait_for(before + 2);
            assert!(alive.is_over(), "{ending}");
            assert_eq!(bench.server.calls()[before + 1].said_by("tool"), [expected]);
        }
    }
}

#[test]
fn nothing_is_left_when_a_run_is_stopped() {
    for bench in Bench::with_and_without_the_sandbox() {
        bench.script(json!({"command": format!("{LINGER}; sleep 600")}));
        let project = bench.project.with("CALLSHEET_TIMEOUTS__GRACE", "10ms");

        let (run, mut alive) = Alive::start(&project, &format!("{ASK} --timeout 3s"));
        run.finish().exits(1);
        assert!(alive.is_over(), "deadline");

        let (run, mut alive) = Alive::start(&project, ASK);
        assert!(!alive.is_over());
        run.signal(Signal::INT).exits(130);
        assert!(alive.is_over(), "Ctrl+C");

        let (run, mut alive) = Alive::start(&project, ASK);
        run.signal(Signal::KILL);
        alive.wait_for_news();
        assert!(alive.is_over(), "kill -9");
        assert_eq!(project.latest()["status"], "interrupted");
    }
}

#[test]
fn a_signal_to_callsheets_whole_group_reaches_neither_command_nor_keeper() {
    for bench in Bench::with_and_without_the_sandbox() {
        let signal_group = |run: &mut Running, signal| {
            let leader = rustix::process::Pid::from_child(run.child());
            rustix::process::kill_process_group(leader, signal).unwrap();
        };
        // In a swarm, commands get the grace period to finish.
        let swarm = format!("setsid callsheet {MAP} --permissions auto --tools shell");
        let start = || Alive::start(bench.project.rows(1), &swarm);

        bench.project.shell("mkfifo go").exits(0);
        bench.script(json!({"command": "exec 4<>go; echo >alive; read line <&4; touch survived"}));
        let (mut run, _) = start();
        signal_group(&mut run, Signal::INT);
        bench.project.shell("echo 1<>go").exits(0);
        run.finish().exits(130);
        assert!(bench.project.path("survived").exists());

        bench.script(json!({"command": format!("{LINGER}; sleep 600")}));
        let (mut run, mut alive) = start();
        signal_group(&mut run, Signal::KILL);
        alive.wait_for_news();
        assert!(alive.is_over());
    }
}

#[test]
fn output_is_merged_in_order_and_keeps_its_head_and_tail() {
    let bench = Bench::unconfined().with("CALLSHEET_TOOLS__MAX_OUTPUT_BYTES", "200");
    assert_eq!(bench.run("echo 1; echo 2 >&2; cat; echo 3"), "1\n2\n3\n");
    assert_eq!(bench.run("printf %0200d 0"), "0".repeat(200));
    for filler in ["yes é | head -c 30000000", r"head -c 150 /dev/zero | tr '\0' '\377'"] {
        let shown = bench.run(&format!("echo first; {filler}; echo last"));
        assert!(shown.starts_with("first\n") && shown.ends_with("last\n"), "{shown}");
        assert!(shown.len() <= 200 && shown.contains("bytes were printed in all"), "{shown}");
    }
}

#[test]
fn odd_calls_get_plain_answers() {
    let bench = Bench::unconfined().with("CALLSHEET_TOOLS__TIMEOUT", "200ms");
    let cases = [
        (json!({"command": "-x 2>/dev/null; echo $?", "timeout": 60}), "127\n"),
        (json!({"command": "echo a\u{0}b"}), "cannot hold a NUL byte"),
        (json!({"command": format!(": {}", "x".repeat(140_000))}), "too long"),
        (json!({"command": "", "timeout": 1e300}), "(empty)"),
        (json!({"command": ":", "timeout": -1}), "above 0"),
        (json!({"command": "yes"}), "timed out after 200ms"),
        (json!({"command": "sleep 0.4; echo slept", "timeout": 60}), "slept"),
        (json!({}), "missing field `command`"),
    ];
    for (call, expected) in cases {
        let result = bench.project.tool_result(&bench.server, "shell", call);
        assert!(result.contains(expected), "{expected}: {result}");
    }
}
