//! Reading a pipeline's YAML, and pointing at places in it.
//!
//! Text is parsed into a tree whose scalars have no type yet. What is expected of each decides how
//! it is read, which is how `no` and `007` stay as they were typed.

mod excerpt;
mod fault;
pub(super) mod forms;
mod node;
mod parse;
mod read;
mod schema;
mod slips;
#[cfg(test)]
mod tests;

use std::path::Path;

use serde::Deserialize;

use self::fault::Fault;
use self::node::Node;
use super::spec::Spec;
use crate::error::{Error, Result};
use crate::rows::read_text;

const MAX_BYTES: usize = 1 << 20;

/// A pipeline's text, and where each of its values stands.
#[derive(Debug)]
pub struct Source {
    name: String,
    text: String,
    root: Node,
}

impl Source {
    /// Reads and parses the file.
    pub fn read(path: &Path) -> Result<(Spec, Self)> {
        let name = path.display().to_string();
        // UTF-16 takes up to twice the room, after its byte-order mark.
        if path.metadata().is_ok_and(|file| file.len() > 2 * MAX_BYTES as u64 + 2) {
            return Err(too_large(&name));
        }
        Self::parse(&name, &read_text(path)?)
    }

    /// As it was read.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// `name` stands for the file in errors.
    pub fn parse(name: &str, yaml: &str) -> Result<(Spec, Self)> {
        if yaml.len() > MAX_BYTES {
            return Err(too_large(name));
        }
        let text = without_editor_habits(yaml);
        let shown = |fault: Fault| match fault.span {
            Some(span) => excerpt::show(name, &text, span, fault.error),
            None => fault.error.at(name),
        };
        let root = parse::tree(&text).map_err(shown)?;
        let spec = Spec::deserialize(&root).map_err(|fault| shown(fault.or_at(&root.span)))?;
        Ok((spec, Self { name: name.into(), text, root }))
    }

    /// `error`, with the file, the line and a caret. `path` is keys and list indices, such as
    /// `["steps", "fix", "tools", "2"]`; as much of it as exists is followed. The caret goes under
    /// `needle` if the value's text, or anything under it, holds that as a whole word.
    pub fn point(&self, path: &[String], needle: Option<&str>, error: Error) -> Error {
        excerpt::show(&self.name, &self.text, self.root.locate(&self.text, path, needle), error)
    }
}

/// Reuse compares prompts exactly, so how a file was saved must not show in them.
fn without_editor_habits(yaml: &str) -> String {
    let yaml = yaml.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    yaml.lines().flat_map(|line| [line.trim_end_matches([' ', '\t']), "\n"]).collect()
}

fn too_large(name: &str) -> Error {
    Error::input(format!("the pipeline is over the limit of {} MB", MAX_BYTES >> 20))
        .at(name)
        .next("move long prompts to a `prompt_file`, and long lists to `for_each: {file: PATH}`")
}
