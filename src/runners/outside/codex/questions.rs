//! Codex's requests for permission, in the terms of [`Host::permit`](crate::runners::outside::Host).

use std::path::Path;

use serde_json::{Value, json};

use super::items::{PATCH, SHELL, mcp_tool, text};
use crate::domain::tooling::Effect;
use crate::runners::outside::shared::ordinary_path_in;

/// A request that waits for its answer.
pub struct Question {
    pub id: Value,
    /// Where in the response the answer goes.
    field: &'static str,
}

pub struct Wish {
    pub tool: String,
    pub effect: Effect,
    pub what: String,
}

impl Question {
    pub fn answer(&self, allow: bool) -> Value {
        json!({self.field: if allow { "accept" } else { "decline" }})
    }
}

/// `item` is the one that the request is about. `None` if it is nothing that we can grant.
pub fn read(
    id: Value,
    method: &str,
    params: &Value,
    item: Option<&Value>,
    dir: &Path,
) -> Option<(Question, Wish)> {
    let (field, wish) = match method {
        "item/commandExecution/requestApproval" => ("decision", command(params, item, dir)?),
        "item/fileChange/requestApproval" => ("decision", patch(item?["changes"].as_array()?, dir)),
        "mcpServer/elicitation/request" => ("action", mcp_call(params)?),
        _ => return None,
    };
    Some((Question { id, field }, wish))
}

/// Codex only asks about a command that is to leave its sandbox. The model's reason is not shown,
/// as it would be worded anew at each asking.
fn command(params: &Value, item: Option<&Value>, dir: &Path) -> Option<Wish> {
    let mut what = text(&params["command"]).to_owned();
    if params["kind"] == "writeStdin" {
        // It reads `write_stdin --session-id N INPUT`, and N differs at each asking.
        let input = what.splitn(4, ' ').last()?;
        what = format!("{input}\n(as input to {})", text(&item?["command"]));
    }
    if let Some(host) = params["networkApprovalContext"]["host"].as_str() {
        what += &format!("\n(connecting to {host})");
    }
    if what.is_empty() {
        return None;
    }
    if let Some(cwd) = params["cwd"].as_str().filter(|cwd| Path::new(cwd) != dir) {
        what += &format!("\n(in {cwd})");
    }
    Some(Wish { tool: SHELL.into(), effect: Effect::Acts, what })
}

fn patch(changes: &[Value], dir: &Path) -> Wish {
    let (mut effect, mut what) = (Effect::Edits, String::new());
    for change in changes {
        let paths = [&change["path"], &change["kind"]["move_path"]];
        let shown = paths.into_iter().filter_map(Value::as_str).map(|path| {
            editable_part(path, dir).unwrap_or_else(|| {
                effect = Effect::Acts;
                path.to_owned()
            })
        });
        let paths = shown.collect::<Vec<_>>().join(" -> ");
        let (verb, diff) = (text(&change["kind"]["type"]), text(&change["diff"]));
        // For a file that is added or deleted, Codex gives its text and not a diff.
        let sign = match verb {
            "add" => "+",
            "delete" => "-",
            _ => "",
        };
        what += &format!("{verb} {paths}\n");
        what.extend(diff.lines().flat_map(|line| [sign, line, "\n"]));
    }
    Wish { tool: PATCH.into(), effect, what }
}

/// `path` from `dir` on, if it is an ordinary file there. Codex's settings can start programs.
fn editable_part(path: &str, dir: &Path) -> Option<String> {
    let inside = ordinary_path_in(dir, Path::new(path))?;
    let is_a_setting = inside.iter().any(|name| name.eq_ignore_ascii_case(".codex"));
    (!is_a_setting).then(|| inside.display().to_string())
}

/// A server's own forms come by the same method, and we have nobody to fill them in.
fn mcp_call(params: &Value) -> Option<Wish> {
    let about = &params["_meta"];
    (about["codex_approval_kind"] == "mcp_tool_call").then(|| Wish {
        tool: mcp_tool(&params["serverName"], &about["tool_name"]),
        effect: Effect::Acts,
        what: format!("{}\n{:#}", text(&params["message"]), about["tool_params"]),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn input_to_a_terminal_is_shown_without_the_terminals_number() {
        let params = json!({"kind": "writeStdin", "cwd": "/other",
            "command": "write_stdin --session-id 46790 'rm a b'"});
        let wish = command(&params, Some(&json!({"command": "bash"})), Path::new("/work"));
        assert_eq!(wish.unwrap().what, "'rm a b'\n(as input to bash)\n(in /other)");
    }

    #[test]
    fn a_patch_is_an_edit_only_while_it_stays_in_the_folder() {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path();
        let cases = [
            ("new/file", None, Effect::Edits),
            ("file", Some("other"), Effect::Edits),
            ("file", Some("../other"), Effect::Acts),
            (".git/hooks/pre-commit", None, Effect::Acts),
            (".codex/config.toml", None, Effect::Acts),
        ];
        for (path, moved, expected) in cases {
            let kind = json!({"type": "update", "move_path": moved.map(|moved| dir.join(moved))});
            let wish = patch(&[json!({"path": dir.join(path), "kind": kind})], dir);
            assert_eq!(wish.effect, expected, "{path} {moved:?}");
        }
    }
}
