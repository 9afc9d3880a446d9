use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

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
    let range = |line| result("read_file", json!({"path": "long.txt", "line": line, "lines": 2}));
    assert_eq!(range(20_000), "line 20000\nline 20001\n");
    assert_eq!(range(30_001), "[The file ends before line 30001.]");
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

#[test]
fn search_gives_the_first_hits_in_order_whichever_thread_finds_them() {
    let server = Server::echo();
    let project = Project::new(&server).with("CALLSHEET_TOOLS__MAX_OUTPUT_BYTES", "400");
    let names: Vec<_> = (0..600).map(|n| format!("{:02}/{:02}", n / 20, n % 20)).collect();
    for name in &names {
        project.write(name, "a hit\r\nhit\r\n");
    }
    project.write("00/0", "hit\n\0");
    let search =
        |path| project.tool_result(&server, "search", json!({"pattern": "^hit$", "path": path}));

    let first: String = names[..33].iter().map(|name| format!("{name}:2:hit\n")).collect();
    assert_eq!(search("."), first + "[There is more. Narrow the pattern or the path.]");
    assert_eq!(search("29/19"), "29/19:2:hit\n");
}

#[test]
fn files_are_created_replaced_and_edited() {
    let server = Server::echo();
    let project = Project::new(&server);
    let write =
        |path| project.tool_result(&server, "write_file", json!({"path": path, "content": "x\n"}));
    let edit = |path, old, all| {
        let call = json!({"path": path, "old": old, "new": "1\n2", "all": all});
        project.tool_result(&server, "edit_file", call)
    };

    assert_eq!(write("new/deep/a"), "Created `new/deep/a`: 2 bytes.");
    assert_eq!(write("new/deep/a"), "Replaced `new/deep/a`: 2 bytes.");
    assert_eq!(project.shell("cat new/deep/a; ls -A new/deep").out, "x\na\n");

    project.write("run", "\u{feff}a\r\nb\r\nb").shell("chmod 775 run; ln -s run link").exits(0);
    assert!(edit("run", "b", false).contains("matches 2 times, at lines 2, 3"));
    assert_eq!(edit("link", "b", true), "Edited `run` at lines 2, 3.");
    assert_eq!(project.read("run"), "\u{feff}a\r\n1\r\n2\r\n1\r\n2");
    assert_eq!(fs::metadata(project.path("run")).unwrap().permissions().mode() & 0o777, 0o775);
    assert!(project.path("link").is_symlink());

    project.write("latin", b"caf\xe9").write("locked", "caf");
    fs::set_permissions(project.path("locked"), Permissions::from_mode(0o444)).unwrap();
    assert!(
        edit("latin", "caf", false).contains("not UTF-8") && write("latin").contains("not UTF-8")
    );
    assert_eq!(fs::read(project.path("latin")).unwrap(), b"caf\xe9");
    assert!(edit("locked", "caf", false).contains("is read-only"));
    assert!(edit("absent", "a", false).contains("use write_file"));
}

#[test]
fn a_write_that_fails_leaves_the_file_whole_and_nothing_beside_it() {
    let call = Response::tool("edit_file", json!({"path": "big", "old": "start", "new": "x"}));
    let server = Server::replies([call, Response::text("done")]);
    let (project, text) = (Project::new(&server), format!("start{}", "\n".repeat(4 << 20)));
    let ask = "callsheet ask go --permissions auto --tools edit_file";
    project.write("big", &text).shell(&format!("trap '' XFSZ; ulimit -f 2048; {ask}")).exits(0);

    assert!(server.calls()[1].said_by("tool")[0].starts_with("Error: Cannot write `big`"));
    assert!(project.read("big") == text);
    assert_eq!(project.shell("ls -A").out, "big\n");
}

#[test]
fn writes_stay_inside_and_away_from_git_secrets_and_our_own_files() {
    let server = Server::echo();
    let project = Project::new(&server);
    let home = project.path("state").display().to_string();
    let project = project.with("CALLSHEET_HOME", &home);
    project.write(".git/config", "").write("key", "-----BEGIN PRIVATE KEY-----").write("a/b", "");
    project.write("state/worktrees/one/a", "PRIVATE").write("dotfiles/mine.toml", "# PRIVATE");
    let links = "ln -s .. up; ln -s ../absent dangling; ln -s .git/hooks hooks; ln -s loop loop; \
                 ln -s ../dotfiles/mine.toml state/config.toml; mkfifo pipe";
    project.shell(links).exits(0);
    let listing = || project.shell("find .. ! -path '*/runs*' ! -name 'index.db*' | sort").out;
    let before = listing();

    let absolute = project.path("../absent").display().to_string();
    let refusals: [(&str, &[&str]); 7] = [
        (
            "outside",
            &["../absent", &absolute, "up/absent", "dangling", "dangling/a", "new/../../a"],
        ),
        ("to git", &[".git/config", ".GIT/config", "a/.git", "new/.Git/a", "hooks/pre-commit"]),
        ("callsheet's own", &["state/config.toml", "dotfiles/mine.toml", "state/RUNS/a.db"]),
        ("callsheet's own", &["state/index.db-wal", "state/serve.token", "state/worktrees/one/a"]),
        ("off limits", &[".env", "new/.ssh/config", "key"]),
        ("folder", &["", "a", "new/", "pipe"]),
        ("os error", &["loop", "a/b/c"]),
    ];
    for (why, paths) in refusals {
        for path in paths {
            let result =
                project.tool_result(&server, "write_file", json!({"path": path, "content": "x"}));
            assert!(result.starts_with("Error: ") && result.contains(why), "{path}: {result}");
        }
    }
    assert_eq!(listing(), before);
    assert_eq!(
        project.tool_result(&server, "search", json!({"pattern": "PRIVATE"})),
        "No matches."
    );

    let project = project.with("CALLSHEET_TOOLS__ALLOW_SECRET_FILES", "true");
    project.tool_result(&server, "write_file", json!({"path": ".env", "content": "x"}));
    assert_eq!(project.read(".env"), "x");
}

#[test]
fn agents_that_edit_one_file_at_once_lose_no_edit() {
    let server = Server::start(|request| match request.said_by("tool").first() {
        Some(result) => Response::text(result),
        None => {
            let old = format!("{}\n", request.prompt());
            Response::tool("edit_file", json!({"path": "shared", "old": old, "new": "done\n"}))
        }
    });
    let project = Project::new(&server);
    project.write("shared", project.rows(100).read("rows.txt"));
    project.map("--tools edit_file --permissions auto --concurrency 100").exits(0);
    assert_eq!(project.read("shared"), "done\n".repeat(100));
}
