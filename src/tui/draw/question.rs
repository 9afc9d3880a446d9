//! The box that shows what waits for approval: all of it, a page at a time.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Padding, Widget};

use super::agents::name_of;
use super::text::{Lines, clip, diff_line, paint, wrap};
use crate::cli::describe::{count, undisguised};
use crate::tui::view::{Kind, Question, View};

/// Columns that the border and the padding take.
const FRAME_WIDTH: usize = 4;

#[derive(Default)]
pub struct QuestionBox {
    /// The id of the question on the screen, and the width that its rows have.
    laid_out: Option<(String, usize)>,
    rows: Lines,
    top: usize,
    height: usize,
}

impl QuestionBox {
    pub fn shown(&self) -> Option<&str> {
        self.laid_out.as_ref().map(|(id, _)| id.as_str())
    }

    fn last_top(&self) -> usize {
        self.rows.len().saturating_sub(self.height)
    }

    /// How far a page key moves it, if it is too long for its box.
    pub fn page(&self) -> Option<usize> {
        (self.last_top() > 0).then(|| self.height.max(2) - 1)
    }

    /// Returns whether it moved.
    pub fn scroll(&mut self, rows: isize) -> bool {
        let top = self.top.saturating_add_signed(rows).min(self.last_top());
        std::mem::replace(&mut self.top, top) != top
    }

    /// Returns the height that it would like.
    pub fn lay_out(&mut self, question: Option<&Question>, width: usize) -> usize {
        let Some(Question { id, prompt, .. }) = question else {
            *self = Self::default();
            return 0;
        };
        let wanted = Some((id.clone(), width));
        if self.laid_out != wanted {
            let (is_diff, room) = (prompt.starts_with("--- "), width.saturating_sub(FRAME_WIDTH));
            let rows_of = |line: &String| {
                let line = if is_diff { diff_line(line) } else { Line::raw(line) };
                // The mark tells a long line from two, which in a command are not the same.
                wrap(&line, room, &Span::raw(""), &"↪ ".dim())
            };
            let rows = undisguised(prompt).iter().flat_map(rows_of).collect();
            *self = Self { laid_out: wanted, rows, ..Self::default() };
        }
        self.rows.len() + 2
    }

    pub fn draw(&mut self, view: &View, area: Rect, buffer: &mut Buffer) {
        let Some(question) = view.questions.first() else { return };
        self.height = area.height.saturating_sub(2).into();
        self.top = self.top.min(self.last_top());

        let mut title = format!("Allow {}", question.tool);
        let is_main = view.kind != Kind::Swarm && !question.agent.contains('.');
        let is_named = is_main || question.tool.starts_with("step ");
        let asker = view.roster.get(&question.agent).filter(|_| !is_named);
        title.extend(asker.map(|asker| format!(" for {}", name_of(&asker, view.kind))));
        let title = clip(&title, usize::from(area.width).saturating_sub(24));
        let mut block = Block::bordered()
            .border_type(BorderType::Rounded)
            .border_style(Style::new().yellow())
            .padding(Padding::horizontal(1))
            .title(format!(" {title}? ").bold());
        if let more @ 1.. = view.questions.count() as u64 - 1 {
            block = block
                .title(Line::raw(format!(" {} more after this ", count(more))).right_aligned());
        }
        if self.last_top() > 0 {
            let (from, to, all) = (self.top + 1, self.top + self.height, self.rows.len());
            let place = format!(" rows {from}–{to} of {all} · PgUp PgDn ");
            block = block.title_bottom(Line::raw(place).bold().right_aligned());
        }
        paint(&self.rows[self.top..], block.inner(area), buffer);
        block.render(area, buffer);
    }
}
