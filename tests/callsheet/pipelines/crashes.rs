//! Whole pipelines, cut off at every entry of their journal, and killed.

use rustix::process::Signal;

use super::*;

const EVERYTHING: &str = r#"
steps:
  list: {prompt: 'say {"all": ["a", "b", "b"]}', returns: {all: list<string>}, flatten: all}
  count: {run: 'echo {{ steps.list.output | length }}', idempotent: true}
  never: {when: steps.count.output == '0', prompt: never}
  each:
    for_each: '{{ steps.list.output }}'
    steps:
      grow:
        repeat: {until: round == 2, max: 3}
        prompt: '{{ previous.grow }}{{ item }}'
      fan: {for_each: [1, 2], as: n, when: item == 'a', prompt: '{{ steps.grow.output }}{{ n }}'}
    output: '{{ steps.grow.output }}/{{ steps.fan.output | default([], true) | join }}'
  last: {prompt: '{{ steps.each.output | join(" ") }} {{ steps.count.output }}', needs: never}
"#;

/// A fork is a run whose journal ends at that entry, as it would after a crash there.
#[test]
fn from_every_entry_the_answer_is_the_same_and_no_stored_call_is_repeated() {
    let (server, project) = with_pipeline(EVERYTHING);
    let answer = project.run("run p.yaml").exits(0).out;
    assert_eq!(answer, "aa/aa1aa2 bb/ bb/ 3\n");
    let (id, calls) = (project.latest_id(), server.count());
    let steps = project.latest()["steps"].clone();
    let replies = project.events("turn_done");
    let file = rusqlite::Connection::open(project.home().join(format!("runs/{id}.db"))).unwrap();
    let mut entries = file.prepare("SELECT seq FROM entries").unwrap();
    for seq in entries.query_map([], |row| row.get::<_, u64>(0)).unwrap().map(Result::unwrap) {
        // A reply's entry begins one number before this event of it.
        let stored =
            replies.iter().filter(|reply| reply["seq"].as_u64().unwrap() <= seq + 1).count();
        let before = server.count();
        let report = project.run(&format!("fork {id} --at {seq} --json")).exits(0).json();
        assert_eq!(
            (report["output"].as_str(), server.count() - before),
            (Some(answer.trim()), calls - stored),
            "at {seq}"
        );
        assert_eq!(report["steps"], steps, "at {seq}");
        project.run(&format!("replay {}", report["run"].as_str().unwrap())).exits(0);
    }
}

#[test]
fn a_resume_that_changes_a_later_steps_items_pays_only_for_the_new_ones() {
    let (server, project) = with_pipeline(
        "steps:
           first: {for_each: [fail, b, c], prompt: '{{ item }}', on_error: continue}
           each:
             for_each: '{{ steps.first.output }}'
             steps:
               one: {prompt: '1{{ item }}'}
               two: {prompt: '2{{ steps.one.output }}'}
           last: {prompt: '{{ steps.each.output | join }}'}",
    );
    server.rescript(|call| if call.prompt() == "21c" { Response::hang() } else { parrot(call) });
    let mut running = project.start("run p.yaml --events --fresh -j 1");
    while running.event("message")["text"] != "21c" {}
    server.wait_for(7);
    running.signal(Signal::KILL);

    server
        .rescript(|call| if call.prompt() == "fail" { Response::text("a") } else { parrot(call) });
    assert_eq!(project.run("resume").exits(0).out, "21a21b21c\n");
    assert_eq!(prompts_after(&server, 7), ["1a", "21a", "21a21b21c", "21c", "fail"]);
    project.replays();
}

#[test]
fn a_command_that_was_cut_short_is_run_again_only_with_leave() {
    let (_, project) = with_pipeline(
        "steps:
           once: {run: 'echo x >> once'}
           cut: {needs: once, run: 'echo x >> cut; [ -e mended ] || { echo > began; sleep 600; }'}",
    );
    project.shell("mkfifo began").exits(0);
    let running = project.start("run p.yaml");
    project.read("began");
    running.signal(Signal::KILL);
    project.write("mended", "").run("resume").exits(3).says("Run it again?");
    assert_eq!(project.read("cut"), "x\n");
    let id = project.latest_id();
    project.shell(&format!("callsheet approve {id} && callsheet wait {id}")).exits(0);
    assert_eq!((project.read("once"), project.read("cut")), ("x\n".into(), "x\nx\n".into()));
    project.replays();
}
