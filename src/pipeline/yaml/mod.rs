//! Reading a pipeline's YAML, and pointing at places in it.

use std::path::Path;

use super::spec::Spec;
use crate::error::{Error, Result};

/// A pipeline's text, and where each of its values stands.
#[derive(Debug)]
pub struct Source;

impl Source {
    /// Reads and parses the file.
    pub fn read(_path: &Path) -> Result<(Spec, Self)> {
        Err(Error::input("YAML is not read yet"))
    }

    /// `name` stands for the file in errors.
    pub fn parse(_name: &str, _yaml: &str) -> Result<(Spec, Self)> {
        Err(Error::input("YAML is not read yet"))
    }

    /// `error`, with the file, the line and a caret. `path` is keys and list indices, such as
    /// `["steps", "fix", "tools", "2"]`; as much of it as exists is followed. The caret goes under
    /// `needle` if the value's text, or anything under it, holds that as a whole word.
    pub fn point(&self, _path: &[String], _needle: Option<&str>, error: Error) -> Error {
        error
    }
}
