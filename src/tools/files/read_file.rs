//! `read_file{path, line, lines}`

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::num::NonZero;

use serde::Deserialize;

use super::{Effect, FileTool, Outcome, Root, arguments, as_asked};
use crate::domain::text::Json;

pub(super) const TOOL: FileTool = FileTool {
    name: "read_file",
    description: "Read a text file in the working directory.",
    parameters: r#"{"type":"object","properties":{"path":{"type":"string"},"line":{"type":"integer","description":"The line to start at"},"lines":{"type":"integer","description":"How many lines to read"}},"required":["path"]}"#,
    effect: Effect::Reads,
    preview: as_asked,
    try_now: |root, json| match open(root, json) {
        Ok((_, size, _)) if size > QUICK_BYTES => None,
        opened => Some(opened.and_then(|opened| read(root, opened))),
    },
    run: |root, json, _| read(root, open(root, json)?),
};

/// A file up to this size is read in less time than it takes to hand the job to another thread.
const QUICK_BYTES: u64 = 128 << 10;

#[derive(Deserialize)]
struct Arguments {
    path: String,
    line: Option<u64>,
    lines: Option<NonZero<usize>>,
}

/// The file, its size, and what of it is wanted.
fn open(root: &Root, json: &Json) -> Result<(File, u64, Arguments), String> {
    let wanted: Arguments = arguments(json)?;
    let (file, size) = root.open_file(&root.resolve(&wanted.path)?)?;
    Ok((file, size, wanted))
}

fn read(root: &Root, (file, size, wanted): (File, u64, Arguments)) -> Outcome {
    let first_line = wanted.line.unwrap_or(1).max(1);
    let most = root.limits.max_output_bytes;
    let from_line = || -> io::Result<Vec<u8>> {
        let mut file = BufReader::with_capacity(size.clamp(1, 64 << 10) as usize, file.take(size));
        for _ in 1..first_line {
            if file.skip_until(b'\n')? == 0 {
                break;
            }
        }
        let mut bytes = Vec::with_capacity(most.min(size as usize) + 1);
        file.take(most as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    let mut bytes = from_line().map_err(|error| error.to_string())?;
    if bytes.is_empty() && first_line > 1 {
        return Ok(format!("[The file ends before line {first_line}.]"));
    }
    if let Some(lines) = wanted.lines
        && let Some(end) = memchr::memchr_iter(b'\n', &bytes).nth(lines.get() - 1)
    {
        bytes.truncate(end + 1);
    }
    let shown = match bytes.len() > most {
        true => memchr::memrchr(b'\n', &bytes[..most]).map_or(most, |end| end + 1),
        false => bytes.len(),
    };
    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes[..shown]);
    if text.contains('\0') {
        return Err("It is not a text file.".into());
    }
    if shown == bytes.len() {
        return Ok(text.into_owned());
    }
    let next = first_line + memchr::memchr_iter(b'\n', &bytes[..shown]).count().max(1) as u64;
    Ok(format!("{text}\n[The file has {size} bytes in all. To read on, ask for line {next}.]"))
}
