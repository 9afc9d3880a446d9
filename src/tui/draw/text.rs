//! Fitting text to the screen, and keeping it harmless.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;
use unicode_width::UnicodeWidthStr;

use crate::cli::terminal::{cut_to, printable, reorders};
use crate::tui::view::Tone;

pub type Lines = Vec<Line<'static>>;

fn harmless(text: &str) -> String {
    printable(text).replace(reorders, "\u{fffd}").replace('\t', "    ")
}

/// The last word on a frame, whichever way its text came.
pub fn disarm(buffer: &mut Buffer) {
    let is_armed = |letter: char| letter.is_control() || reorders(letter);
    for cell in buffer.content.iter_mut().filter(|cell| cell.symbol().contains(is_armed)) {
        cell.set_symbol("\u{fffd}");
    }
}

/// Breaks `line` after spaces where it can. `first` leads its first row, and `rest` the others.
pub fn wrap(line: &Line, width: usize, first: &Span<'static>, rest: &Span<'static>) -> Lines {
    let clean = |span: &Span| Span::styled(harmless(&span.content), line.style.patch(span.style));
    let spans: Vec<_> = line.spans.iter().map(clean).collect();
    let glyphs: Vec<_> =
        spans.iter().flat_map(|span| span.styled_graphemes(Style::new())).collect();
    let (mut left, mut rows) = (&glyphs[..], Lines::new());
    while rows.is_empty() || !left.is_empty() {
        let lead = if rows.is_empty() { first } else { rest };
        let (room, mut used) = (width.saturating_sub(lead.width()), 0);
        let overflow = left.iter().position(|glyph| {
            used += glyph.symbol.width();
            used > room
        });
        let after_a_space =
            |end: usize| Some(left[..=end].iter().rposition(|it| it.symbol == " ")? + 1);
        let end = overflow.map_or(left.len(), |end| after_a_space(end).unwrap_or(end.max(1)));
        let runs = left[..end].chunk_by(|a, b| a.style == b.style).map(|run| {
            Span::styled(run.iter().map(|glyph| glyph.symbol).collect::<String>(), run[0].style)
        });
        rows.push([lead.clone()].into_iter().chain(runs).collect());
        left = &left[end..];
    }
    rows
}

/// Plain text after `lead`, and under it from the second row on.
pub fn hang(lead: Span<'static>, text: &str, style: Style, width: usize) -> Lines {
    let (indent, mut rows) = (Span::raw(" ".repeat(lead.width())), Lines::new());
    for line in text.lines() {
        let first = if rows.is_empty() { &lead } else { &indent };
        rows.extend(wrap(&Line::styled(line, style), width, first, &indent));
    }
    rows
}

/// The start of `text`, on one row of at most so many columns.
pub fn clip(text: &str, width: usize) -> String {
    let text = harmless(&text[..text.floor_char_boundary(width * 8)]).replace('\n', " ");
    if text.width() <= width { text } else { cut_to(&text, width.saturating_sub(1)) + "…" }
}

/// The same, filled up to the width.
pub fn column(text: &str, width: usize) -> String {
    let text = clip(text, width);
    format!("{text}{}", " ".repeat(width.saturating_sub(text.width())))
}

/// `left` gives way if there is no room for both.
pub fn spread(mut left: Line<'static>, right: Line<'static>, width: usize) -> Line<'static> {
    let mut room = width.saturating_sub(right.width() + usize::from(right.width() > 0));
    left.spans.retain_mut(|span| {
        let is_shown = room > 0;
        span.content = clip(&span.content, room).into();
        room = room.saturating_sub(span.width());
        is_shown
    });
    left.push_span(" ".repeat(width.saturating_sub(left.width() + right.width())));
    left.extend(right.spans);
    left
}

pub fn diff_line(line: &str) -> Line<'_> {
    match line.as_bytes() {
        [b'+', b'+', b'+', b' ', ..] | [b'-', b'-', b'-', b' ', ..] => Line::raw(line).bold(),
        [b'+', ..] => Line::raw(line).green(),
        [b'-', ..] => Line::raw(line).red(),
        [b'@', b'@', ..] => Line::raw(line).cyan(),
        _ => Line::raw(line),
    }
}

pub fn style_of(tone: Tone) -> Style {
    match tone {
        Tone::Quiet => Style::new().dim(),
        Tone::Notable => Style::new().magenta(),
        Tone::Bad => Style::new().red(),
    }
}

pub fn paint<'a>(lines: impl IntoIterator<Item = &'a Line<'a>>, area: Rect, buffer: &mut Buffer) {
    lines.into_iter().zip(area.rows()).for_each(|(line, row)| line.render(row, buffer));
}
