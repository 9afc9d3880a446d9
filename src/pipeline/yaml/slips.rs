//! The parser's errors, put as the slips that usually cause them.

use granit_parser::{ErrorKind as Scan, ScanError};

use super::excerpt::line_around;
use super::fault::Fault;
use super::parse::too_deep;

const QUOTE_IT: &str = "put quotes around the whole value, or write it under `|`";

pub fn begins_template(value: &str) -> bool {
    value.starts_with("{{") || value.starts_with("{%")
}

pub fn unquoted_template(at: usize) -> Fault {
    let problem = "this template needs quotes, or YAML reads its braces as a map";
    Fault::new(&(at..at + 2), problem, "put quotes around the whole value, as in \"{{ item }}\"")
}

pub fn explain(text: &str, error: &ScanError) -> Fault {
    let at = text.floor_char_boundary(error.marker().byte_offset().unwrap_or(text.len()));
    let (before, after) = line_around(text, at);
    let start = at - before.len();
    let line = &text[start..at + after.len()];
    // The parser blames the value above, if the indented line could be more of it.
    let suspects = if matches!(error.kind(), Scan::TabInPlainScalar) { usize::MAX } else { 1 };
    if let Some(tab) = indenting_tab(&text[start..], suspects).map(|tab| start + tab) {
        return Fault::new(&(tab..tab + 1), "a tab is used to indent", "indent with spaces");
    }
    let (problem, next) = match (error.kind(), bare_template(line)) {
        (Scan::RecursionLimitExceeded, _) => return too_deep(&(at..at)),
        (Scan::MappingValueNotAllowed, _) if before.contains(": ") => {
            ("this value holds `: `, which YAML reads as another key".into(), QUOTE_IT)
        }
        (_, Some(template)) => return unquoted_template(start + template),
        (Scan::UnclosedQuotedScalar | Scan::InvalidQuotedScalarIndent, _) => {
            ("a quote is not closed".into(), "close it, and indent any further lines of its text")
        }
        (Scan::UnknownQuotedScalarEscape, _) => (
            "in double quotes, a backslash begins an escape".into(),
            "use single quotes, or double the backslash",
        ),
        (Scan::InvalidTrailingDoubleQuotedScalar | Scan::InvalidTrailingSingleQuotedScalar, _) => {
            ("the value goes on after its closing quote".into(), QUOTE_IT)
        }
        (Scan::UnknownAnchor, _) => (
            "`*` begins an alias, and no anchor above has this name".into(),
            "define it with `&name`; if it is a glob or other text, put quotes around it",
        ),
        _ => (
            format!("not valid YAML: {}", error.info()),
            "check the indentation, brackets and quotes, here and on the line above",
        ),
    };
    Fault::new(&(at..at), problem, next)
}

/// Where a template begins, in a line that has no quote before it.
fn bare_template(line: &str) -> Option<usize> {
    let unquoted = line.split(['"', '\'', '#']).next()?;
    unquoted.match_indices('{').map(|(at, _)| at).find(|&at| begins_template(&line[at..]))
}

/// Where the first tab stands that indents one of the first `lines` of `text`.
fn indenting_tab(text: &str, lines: usize) -> Option<usize> {
    let mut end = 0;
    text.split_inclusive('\n').take(lines).find_map(|line| {
        end += line.len();
        let rest = line.trim_start_matches(' ');
        rest.starts_with('\t').then(|| end - rest.len())
    })
}
