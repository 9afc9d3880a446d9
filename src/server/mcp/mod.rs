//! `mcp`: callsheet as a tool for other programs.

use std::path::Path;
use std::process::ExitCode;

use callsheet::{Callsheet, Result};

#[derive(clap::Args)]
pub struct Mcp {}

pub async fn serve(_: &Callsheet, _: Mcp, _config: Option<&Path>) -> Result<ExitCode> {
    unimplemented!()
}
