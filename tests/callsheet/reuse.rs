use rustix::process::Signal;

use crate::support::*;

#[test]
fn after_one_row_is_edited_one_call_is_made() {
    let server = Server::echo();
    let project = Project::new(&server);
    project.rows(2100).map("").exits(0);
    project.write("rows.txt", project.read("rows.txt").replace("row 7\n", "") + "new\n");
    let again = project.map("").exits(0).says("2,099 of them reused");
    assert_eq!((again.column("output"), server.count()), (again.column("item"), 2101));
    project.run(&format!("replay {}", project.latest_id())).exits(0);
}

#[test]
fn equal_rows_keep_their_own_answers() {
    let server = Server::start(|call| Response::text(&call.number.to_string()));
    let project = Project::new(&server);
    let first = project.write("rows.txt", "same\n".repeat(5)).map("-j 1").column("output");
    assert_eq!(first, ["0", "1", "2", "3", "4"]);
    assert_eq!(
        project.write("rows.txt", "same\n".repeat(6)).map("").column("output"),
        ["0", "1", "2", "3", "4", "5"]
    );
}

#[test]
fn whatever_could_change_an_answer_prevents_reuse() {
    let server = Server::start(|_| Response::text("1"));
    let project = Project::new(&server);
    project.rows(1).map("").exits(0);
    let changes = [
        "--fresh",
        "-m openai/other",
        "--system x",
        "--param seed=1",
        "--returns integer",
        "--attempts 5",
        "--tools search",
        "--tools search",
    ];
    for (before, flags) in (1..).zip(changes) {
        project.map(flags).exits(0);
        assert_eq!(server.count(), before + 1, "{flags}");
    }
    project.map("-j 3 --timeout 1h").says("1 of them reused");
    let elsewhere = Server::echo();
    project.with("OPENAI_BASE_URL", &elsewhere.url).map("").exits(0);
    assert_eq!(elsewhere.count(), 1);
}

#[test]
fn answers_survive_a_kill_a_damaged_index_and_the_removal_of_a_later_run() {
    let server = Server::start(|call| {
        if call.number == 2 { Response::hang() } else { Response::text(call.prompt()) }
    });
    let project = Project::new(&server);
    let running = project.rows(3).start(&format!("{MAP} -j 1"));
    server.wait_for(3);
    running.signal(Signal::KILL);
    project.map("").exits(0).says("2 of them reused");
    std::fs::write(project.home().join("index.db"), "not a database ".repeat(99)).unwrap();
    project.map("").exits(0).says("3 of them reused");
    project.run(&format!("gc {}", project.latest_id())).exits(0);
    project.map("").exits(0).says("3 of them reused");
}

#[test]
fn many_runs_share_one_home_at_once() {
    let project = Project::new(&Server::echo());
    project.rows(5);
    let runs: Vec<_> = (0..12).map(|_| project.start(MAP)).collect();
    runs.into_iter().for_each(|run| assert_eq!(run.finish().exits(0).column("output"), echoes(5)));
}
