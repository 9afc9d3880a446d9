//! The source keeps to the layers of `docs/architecture.md`.

use std::path::{Path, PathBuf};

use crate::support::repository;

/// Each may use only its own line and those above it.
const LAYERS: [&[&str]; 8] = [
    &["engine"],
    &["domain"],
    &["rows", "settings", "pipeline", "workspace", "process"],
    &["journal", "limits", "control"],
    &["tools", "runners"],
    &["cluster"],
    &["actors"],
    &["api"],
];

const IMPURE: [&str; 14] = [
    "tokio",
    "actix",
    "async ",
    "reqwest",
    "rusqlite",
    "fastrand",
    "std::fs",
    "std::io",
    "std::env",
    "std::net",
    "std::process",
    "std::thread",
    "Instant",
    "SystemTime",
];

/// Every line in a folder of `src` that is neither a test nor a comment, with its file.
fn code_in(folder: &Path) -> Vec<(PathBuf, String)> {
    let mut code = Vec::new();
    for path in repository("src").join(folder).read_dir().unwrap().map(|it| it.unwrap().path()) {
        if path.is_dir() {
            code.extend(code_in(&path));
        } else if !["tests.rs", "simulation.rs"]
            .iter()
            .any(|end| path.to_string_lossy().ends_with(end))
        {
            let text = std::fs::read_to_string(&path).unwrap();
            let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            let lines = lines.filter(|line| !line.trim_start().starts_with("//"));
            code.extend(lines.map(|line| (path.clone(), line.to_owned())));
        }
    }
    code
}

#[track_caller]
fn assert_none_of(words: &[impl AsRef<str>], folder: &str) {
    let code = code_in(folder.as_ref());
    assert!(!code.is_empty(), "{folder} has no code");
    let found = code.iter().find(|(_, line)| words.iter().any(|word| line.contains(word.as_ref())));
    assert_eq!(found, None);
}

#[test]
fn decisions_reach_for_no_io_clock_or_runtime() {
    ["engine", "domain"].into_iter().for_each(|folder| assert_none_of(&IMPURE, folder));
}

#[test]
fn no_layer_uses_a_later_one_and_only_actors_know_actix() {
    for (at, layer) in LAYERS.iter().enumerate() {
        let later = LAYERS[at + 1..].concat().into_iter().map(|name| format!("crate::{name}"));
        let mut forbidden: Vec<_> = later.collect();
        forbidden.extend((*layer != ["actors"]).then(|| "actix".into()));
        layer.iter().for_each(|folder| assert_none_of(&forbidden, folder));
    }
}
