//! The examples in `docs/server.md`.

use crate::docs::{blocks, obliging_project};
use crate::support::*;

const PAGE: &str = "docs/server.md";

#[test]
fn the_daemon_takes_the_manuals_settings() {
    let project = obliging_project();
    // Moved to a leap day, so that it does not fire during the test.
    project.configure(&blocks(PAGE, "toml").concat().replace("3 * * *", "3 29 2 *"));
    let queue = Daemon::start(&project, "").get("/api/queue").json();
    assert_eq!(queue["schedules"][0]["name"], "nightly");
    assert_eq!(queue["max_runs"], 8);
}

#[test]
#[ignore = "needs curl"]
fn the_manuals_requests_work() {
    let project = obliging_project();
    let daemon = Daemon::start(&project, "");
    let project =
        project.with("URL", &format!("http://{}", daemon.address)).with("TOKEN", &daemon.token);
    let script = format!("set -eo pipefail\n{}", blocks(PAGE, "bash").concat());
    let printed = project.shell(&script).exits(0).prints("data: {").out;
    assert_eq!(lines(printed.lines().last().unwrap())[0]["status"], "ok");
}
