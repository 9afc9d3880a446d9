//! The library, from a caller's own runtime.

use callsheet::{Callsheet, EventKind, Home, Pipeline, RunOptions, Settings, Status, Step};

use crate::support::*;

async fn callsheet(project: &Project, server: &Server) -> Callsheet {
    let toml = format!(
        "model = 'm'\n[models.m]\nprovider = 'openai'\nmodel = 'm'\nbase_url = '{}'",
        server.url
    );
    let builder = Callsheet::builder().home(Home::at(project.home())).dir(project.path(""));
    builder.settings(Settings::from_toml(&toml).unwrap()).build().await.unwrap()
}

#[tokio::test]
async fn a_run_can_be_widened_watched_aborted_and_resumed() {
    let (server, project) = (Server::replies([Response::hang()]), Project::bare());
    let callsheet = callsheet(&project, &server).await;
    let options = RunOptions { concurrency: Some(1), ..RunOptions::default() };
    let pipeline =
        Pipeline::map(project.rows(5).path("rows.txt"), Step::new("{{ item }}")).options(options);
    let run = callsheet.run(pipeline).await.unwrap();
    server.wait_for(1);
    run.set_concurrency(3).await.unwrap();
    server.wait_for(3);
    run.abort();
    let report = run.wait().await.unwrap();
    assert_eq!((report.status, report.items.pending(), server.count()), (Status::Cancelled, 5, 3));
    assert!(run.set_concurrency(1).await.is_err());

    server.rescript(|call| Response::text(call.prompt()));
    let run = callsheet.resume(run.id(), RunOptions::default()).await.unwrap();
    assert_eq!(run.wait().await.unwrap().status, Status::Ok);
    // A subscriber that comes after the end still gets the whole sitting.
    let (mut events, mut finished) = (run.subscribe(), 0);
    while let Some(event) = events.next().await.unwrap() {
        finished += usize::from(matches!(event.kind, EventKind::AgentFinished { .. }));
    }
    assert_eq!(finished, 5);
}

#[tokio::test]
async fn dropping_a_run_stops_it() {
    let (server, project) = (Server::replies([Response::hang()]), Project::bare());
    let run = callsheet(&project, &server).await.run(Pipeline::ask(Step::new("hi"))).await.unwrap();
    server.wait_for(1);
    let (mut events, mut last) = (run.subscribe(), None);
    drop(run);
    while let Some(event) = events.next().await.unwrap() {
        last = Some(event.kind);
    }
    assert!(
        matches!(last, Some(EventKind::Result { report }) if report.status == Status::Cancelled)
    );
}
