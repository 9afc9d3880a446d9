//! An error as a compiler shows it: the place, the line and a caret.

use unicode_width::UnicodeWidthStr;

use super::node::Span;
use crate::error::Error;

/// How many characters of a long line are shown on each side of the caret's start.
const CONTEXT: usize = 70;

/// The line of `text` that holds the byte `at`, as the parts before it and from it on.
pub fn line_around(text: &str, at: usize) -> (&str, &str) {
    let (before, after) = text.split_at(at);
    (before.rsplit('\n').next().unwrap_or(""), after.lines().next().unwrap_or(""))
}

pub fn show(file: &str, text: &str, span: Span, error: Error) -> Error {
    // The end of the file is shown as the end of its last line.
    let start = text.floor_char_boundary(span.start.min(text.trim_end().len()));
    let line = text[..start].matches('\n').count() + 1;
    let (before, after) = line_around(text, start);
    let column = before.chars().count() + 1;

    let before = match before.char_indices().nth_back(CONTEXT) {
        Some((cut, _)) => format!("…{}", &before[cut..]),
        None => before.into(),
    };
    let after = match after.char_indices().nth(CONTEXT) {
        Some((cut, _)) => format!("{}…", &after[..cut]),
        None => after.into(),
    };
    let [before, after] = [before, after].map(|part| part.replace('\t', " "));
    let carets = "^".repeat(after[..after.floor_char_boundary(span.len())].width().max(1));
    let (gutter, indent) = (" ".repeat(line.to_string().len()), " ".repeat(before.width()));
    error
        .at(format!("{file}:{line}:{column}"))
        .showing(format!(" {gutter} |\n {line} | {before}{after}\n {gutter} | {indent}{carets}"))
}
