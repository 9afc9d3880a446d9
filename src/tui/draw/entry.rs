//! One entry of a conversation, as rows.

use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use serde_json::Value;
use similar::TextDiff;

use super::text::{Lines, clip, column, diff_line, hang, style_of, wrap};
use crate::cli::describe::{self, count};
use crate::cli::terminal::one_line;
use crate::tui::view::{Call, Said};

/// How many rows of something long are shown, until the user asks for all.
const FOLD_AT: usize = 12;
const DIFF_TIME: std::time::Duration = std::time::Duration::from_millis(50);

/// All that an entry's rows depend on, besides the entry.
#[derive(Clone, Copy, PartialEq)]
pub struct Look {
    pub width: usize,
    pub shows_all: bool,
    /// Whether the next entry is the rest of the same reply.
    pub is_followed: bool,
}

pub fn lines(said: &Said, look: Look) -> Lines {
    let rows = match said {
        Said::Reply(piece) if piece.is_a_sequel => {
            return piece.lines(look.width, look.is_followed);
        }
        Said::Reply(piece) => piece.lines(look.width, look.is_followed),
        Said::Prompt(text) => folded("❯ ".cyan().bold(), text, Style::new().bold(), look),
        Said::Note(tone, text) => folded(Span::raw("  "), text, style_of(*tone), look),
        Said::Call(call) => call_lines(call, look),
        Said::Glossary(heading, terms) => {
            let terms =
                terms.iter().flat_map(|(term, meaning)| glossary_row(term, meaning, look.width));
            [Line::raw(*heading).bold()].into_iter().chain(terms).collect()
        }
    };
    [Line::default()].into_iter().chain(rows).collect()
}

pub fn glossary_row(term: &str, meaning: &str, width: usize) -> Lines {
    hang(format!("  {}", column(term, 11)).cyan(), meaning, Style::new(), width)
}

fn call_lines(call: &Call, look: Look) -> Lines {
    let mark = match call.result {
        None => "○ ".yellow(),
        Some(("success", _)) => "● ".green(),
        Some(("error", _)) => "● ".red(),
        Some(_) => "● ".dim(),
    };
    let name = Line::from_iter([mark, clip(&call.name, look.width / 2).bold(), " ".into()]);
    let subject = describe::subject(&call.arguments);
    let mut rows = folded(Span::raw(" ".repeat(name.width())), &subject, Style::new(), look);
    match rows.first_mut() {
        Some(first) => drop(first.spans.splice(..1, name.spans)),
        None => rows.push(name),
    }

    let (diff, gutter) = (diff_of(call).unwrap_or_default(), "  │ ".dim());
    let (shown, more) = fold(&diff, look);
    rows.extend(
        shown.lines().flat_map(|line| wrap(&diff_line(line), look.width, &gutter, &gutter)),
    );
    rows.extend(more);

    rows.extend(match &call.result {
        None => Lines::new(),
        Some(("error", why)) => folded("  └ ".dim(), why, Style::new().red(), look),
        Some((_, gave)) if look.shows_all => folded("  └ ".dim(), gave, Style::new().dim(), look),
        Some((_, gave)) => {
            vec![Line::raw(clip(&format!("  └ {}", one_line(gave, 200)), look.width)).dim()]
        }
    });
    rows
}

/// What a call changes in a file, as far as its arguments say. Outside agents have other names.
fn diff_of(call: &Call) -> Option<String> {
    let arguments: Value = call.arguments.read().ok()?;
    let field = |names: [&str; 2]| names.iter().find_map(|name| arguments[name].as_str());
    let (old, new) = match field(["old", "old_string"]).zip(field(["new", "new_string"])) {
        Some(edit) => edit,
        None => {
            ("", arguments["content"].as_str().filter(|_| field(["path", "file_path"]).is_some())?)
        }
    };
    let (old, new): (Vec<_>, Vec<_>) = (old.lines().collect(), new.lines().collect());
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_slices(&old, &new);
    Some(diff.iter_all_changes().map(|it| format!("{}{}\n", it.tag(), it.value())).collect())
}

fn folded(lead: Span<'static>, text: &str, style: Style, look: Look) -> Lines {
    let (shown, more) = fold(text.trim_end(), look);
    hang(lead, shown, style, look.width).into_iter().chain(more).collect()
}

/// The part of `text` to show, and a row about the rest.
fn fold(text: &str, look: Look) -> (&str, Option<Line<'static>>) {
    let lines: usize = text.split_inclusive('\n').take(FOLD_AT).map(str::len).sum();
    let (shown, rest) = text.split_at(text.floor_char_boundary(lines.min(FOLD_AT * look.width)));
    if look.shows_all || rest.is_empty() {
        return (text, None);
    }
    let more = match rest.lines().count() {
        1 => "1 more line".into(),
        lines => format!("{} more lines", count(lines as u64)),
    };
    (shown, Some(Line::raw(format!("  … {more} (Ctrl+T)")).dim()))
}
