use crate::support::*;

#[test]
fn each_layer_beats_the_one_below_and_the_working_directory_is_none() {
    let server = Server::start(|call| Response::text(call.body["model"].as_str().unwrap()));
    let project = Project::bare().with("OPENAI_BASE_URL", &server.url);
    std::fs::write(project.home().join("config.toml"), "model = 'openai/user'").unwrap();
    let as_notepad_saves: Vec<u8> =
        "\u{feff}model = ['openai/file']\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    project.write("extra.toml", as_notepad_saves).write("config.toml", "model = 'openai/here'");
    let cases = [
        ("callsheet ask hi", "user\n"),
        ("callsheet ask hi --config extra.toml", "file\n"),
        ("CALLSHEET_MODEL=openai/env callsheet ask hi --config extra.toml", "env\n"),
        ("CALLSHEET_MODEL=openai/env callsheet ask hi -m openai/flag", "flag\n"),
    ];
    cases.into_iter().for_each(|(line, model)| assert_eq!(project.shell(line).exits(0).out, model));
}

#[test]
fn a_bad_setting_is_named_with_its_place() {
    let project = Project::new(&Server::echo());
    let cases = [
        ("[retry]\nmax_atempts = 1", "unknown setting `max_atempts`"),
        ("concurrency = 0", "1 or more"),
        ("[timeouts]\nidle = 'soon'", "timeouts.idle"),
        ("[models.x]\nprovider = 'openai'\napi_key = 'k'", "unknown setting `api_key`"),
        ("model = ", "line 1"),
    ];
    for (toml, cause) in cases {
        project
            .write("bad.toml", toml)
            .run("ask hi --config bad.toml")
            .exits(2)
            .says("bad.toml")
            .says(cause);
    }
    project
        .shell("CALLSHEET_RETRY__TRIES=1 callsheet ask hi")
        .exits(2)
        .says("the variable CALLSHEET_RETRY__TRIES");
}

#[test]
fn a_model_with_its_own_url_gets_only_its_own_key() {
    let server = Server::echo();
    let project = Project::new(&server).with("MY_KEY", "mine");
    let own_url = format!("base_url = '{}'", server.url);
    for (settings, expected) in [
        (own_url.clone(), None),
        (format!("{own_url}\napi_key_env = 'MY_KEY'"), Some("bearer mine")),
    ] {
        project.configure(&settings);
        project.run("ask hi -m priced").exits(0);
        let headers = server.calls().pop().unwrap().headers;
        assert_eq!(headers.lines().find_map(|line| line.strip_prefix("authorization: ")), expected);
    }
    project.configure("base_url = 'http://me:secret@127.0.0.1:1'");
    assert!(!project.run("ask hi -m priced").exits(2).says("api_key_env").err.contains("secret"));
}

#[test]
fn init_writes_settings_that_load_and_never_overwrites() {
    let server = Server::start(|_| Response::json(200, serde_json::json!({"data": []})));
    let project = Project::bare().with("OPENAI_BASE_URL", &server.url);
    project.run("init").exits(0).prints("wrote");
    project.shell("echo '# mine' >> $CALLSHEET_HOME/config.toml; callsheet init; tail -1 $CALLSHEET_HOME/config.toml").prints("# mine");
    project.run("doctor -m openai/gpt-4o").exits(0).prints("ok        openai/gpt-4o");
    // Every example in it is a valid setting too.
    let uncomment = r"callsheet init --print | sed -E 's/^# ([a-z_]+ = |\[)/\1/' > all.toml";
    project.shell(&format!("{uncomment}; callsheet doctor -m openai/x --config all.toml")).exits(0);
    assert!(project.read("all.toml").contains("\n[models.cheap]"));
    assert_eq!(server.count(), 0);
}
