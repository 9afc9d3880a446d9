//! A `run` check. It may run an agent's work, so it is confined as the agent's own commands are.

use std::io::{Seek, Write};

use super::Root;
use super::shell::{self, Ran};
use crate::domain::checks::Finding;
use crate::domain::text::abridge;

/// What the next try is told of the command's output.
const TOLD_BYTES: usize = 8000;

pub(super) async fn run(root: &Root, command: String, answer: &str) -> Finding {
    // A file, so that a command which does not read it all holds nothing up.
    let input = tempfile::tempfile().and_then(|mut file| {
        writeln!(file, "{}", answer.strip_suffix('\n').unwrap_or(answer))?;
        file.rewind().map(|()| file)
    });
    let ran = match input {
        Ok(input) => shell::execute(root, command, input.into(), root.plan.check_timeout).await,
        Err(error) => Err(error.to_string()),
    };
    match ran {
        Ok(Ran { trouble: None, .. }) => Finding::Passed,
        Ok(Ran { trouble: Some(trouble), printed }) => {
            let said = printed.after(&format!("the check {trouble}\n"));
            Finding::Failed(abridge(said.trim_end(), TOLD_BYTES).into_owned())
        }
        Err(why) => Finding::Broken(why),
    }
}
