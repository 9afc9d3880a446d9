//! The terminal UI.

use std::path::Path;
use std::process::ExitCode;

use callsheet::{Callsheet, Result};

#[derive(clap::Args)]
pub struct Chat {}

pub async fn chat(_: &Callsheet, _: Chat, _config: Option<&Path>) -> Result<ExitCode> {
    unimplemented!()
}

pub async fn attach(_: &Callsheet, _run: &str, _config: Option<&Path>) -> Result<ExitCode> {
    unimplemented!()
}
