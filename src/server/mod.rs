//! `serve`: the daemon.

pub mod mcp;

use std::path::Path;
use std::process::ExitCode;

use callsheet::{Callsheet, Home, Result};

#[derive(clap::Args)]
pub struct Serve {}

pub async fn serve(_: &Callsheet, _: Serve, _: &Home, _config: Option<&Path>) -> Result<ExitCode> {
    unimplemented!()
}
