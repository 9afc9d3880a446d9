use serde_json::json;

use crate::support::*;

#[test]
fn the_three_tools_read_list_and_search() {
    let server = Server::echo();
    let project = Project::new(&server).with("CALLSHEET_TOOLS__MAX_OUTPUT_BYTES", "60");
    project
        .write("src/a.rs", "one\nneedle\n")
        .write(".gitignore", "built\n")
        .write("built/b", "needle");
    project
        .write("long.txt", (1..=30_000).map(|line| format!("line {line}\n")).collect::<String>());
    let result = |tool, arguments| project.tool_result(&server, tool, arguments);

    assert_eq!(result("read_file", json!({"path": "src/../src/a.rs"})), "one\nneedle\n");
    assert_eq!(
        result("read_file", json!({"path": project.path("src/a.rs"), "line": 2})),
        "needle\n"
    );
    assert!(result("read_file", json!({"path": "long.txt"})).ends_with("ask for line 9.]"));
    assert_eq!(result("list_files", json!({})), ".gitignore\nlong.txt\nsrc/\nsrc/a.rs\n");
    assert_eq!(result("search", json!({"pattern": "ne+dle"})), "src/a.rs:2:needle\n");
    assert!(result("search", json!({"pattern": "line"})).contains("There is more"));
    assert!(result("search", json!({"pattern": "("})).starts_with("Error: Bad pattern"));
    assert!(result("read_file", json!({})).contains("missing field `path`"));
}

#[test]
fn tools_stay_inside_the_directory_and_away_from_secrets() {
    let server = Server::echo();
    let project = Project::new(&server);
    project.write("../outside", "SECRET").write(".env", "SECRET").write(".env.example", "fine");
    project
        .write("deploy", "-----BEGIN OPENSSH PRIVATE KEY-----\nSECRET")
        .write("a/server.PEM", "SECRET");
    project
        .shell("ln -s ../outside out && ln -s .env notes && ln -s .. up && mkfifo pipe")
        .exits(0);
    let result = |tool, arguments| project.tool_result(&server, tool, arguments);

    let outside = project.path("../outside").display().to_string();
    for path in [
        "../outside",
        &outside,
        "out",
        "up/outside",
        ".env",
        "notes",
        "deploy",
        "a/server.PEM",
        "pipe",
    ] {
        assert!(result("read_file", json!({"path": path})).starts_with("Error: "), "{path}");
    }
    assert_eq!(result("search", json!({"pattern": "SECRET|fine"})), ".env.example:1:fine\n");
    assert!(result("list_files", json!({"path": "up"})).contains("outside the working directory"));

    let project = project.with("CALLSHEET_TOOLS__ALLOW_SECRET_FILES", "true");
    assert_eq!(project.tool_result(&server, "read_file", json!({"path": ".env"})), "SECRET");
}
