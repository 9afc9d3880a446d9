//! Telling a model what a file has where it expected something else, so that its next try fits.

use crate::domain::text::abridge;

const SHOWN_BYTES: usize = 2000;
const LINES_COMPARED: usize = 100_000;
const BYTES_COMPARED: usize = 200;
/// From 0 to 1. Lines less alike than this would only mislead.
const ALIKE: f64 = 0.5;

/// Why `old` is not in `text`.
pub fn explain(text: &str, old: &str) -> String {
    let from = |line: usize| {
        let lines: Vec<_> = text.lines().skip(line - 1).take(old.trim().lines().count()).collect();
        abridge(&lines.join("\n"), SHOWN_BYTES).into_owned()
    };
    if let Some(line) = line_but_for_white_space(text, old) {
        let why = "`old` was not found: it differs in white space.";
        return format!("{why} From line {line} the file has:\n{}", from(line));
    }
    match most_alike_line(text, old) {
        Some(line) => {
            format!("`old` was not found. The nearest text is from line {line}:\n{}", from(line))
        }
        None => "`old` was not found, nor anything like it. Read the file again.".into(),
    }
}

/// Counting from 1.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', &text.as_bytes()[..offset]).count()
}

fn line_but_for_white_space(text: &str, old: &str) -> Option<usize> {
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    let (haystack, needle) = (squeezed(text), Some(squeezed(old)).filter(|old| !old.is_empty())?);
    let before = haystack[..haystack.find(&needle)?].chars().count();
    let (offset, _) = text.char_indices().filter(|(_, c)| !c.is_whitespace()).nth(before)?;
    Some(line_at(text, offset))
}

/// Where `old` would begin, going by its longest line, which is the likeliest to be distinctive.
fn most_alike_line(text: &str, old: &str) -> Option<usize> {
    let (above, longest) = old.trim().lines().enumerate().max_by_key(|(_, line)| line.len())?;
    let longest = abridge(longest, BYTES_COMPARED);
    let likeness = |line| strsim::sorensen_dice(&longest, &abridge(line, BYTES_COMPARED));
    let scores = text.lines().take(LINES_COMPARED).map(likeness).enumerate();
    let (best, _) =
        scores.filter(|(_, score)| *score >= ALIKE).min_by(|a, b| b.1.total_cmp(&a.1))?;
    Some(best.saturating_sub(above) + 1)
}
