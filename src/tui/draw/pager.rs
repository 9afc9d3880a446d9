//! Scrolling through a conversation. It counts from an entry and not from the top, so only the
//! entries in sight are ever laid out.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::entry::{self, Look};
use super::text::{Lines, paint};
use crate::tui::view::{Entry, Said};

/// An entry, and one of its rows.
type Spot = (usize, usize);

#[derive(Default)]
pub struct Pager {
    /// The first row in sight. `None` keeps the end in sight as it grows.
    top: Option<Spot>,
    /// Rows to move at the next frame, when their widths are known.
    pending: isize,
    /// Of the page when it was last drawn.
    pub height: usize,
}

impl Pager {
    pub fn scroll(&mut self, rows: isize) {
        self.pending += rows;
    }

    pub fn go_to_top(&mut self) {
        (self.top, self.pending) = (Some((0, 0)), 0);
    }

    pub fn follow(&mut self) {
        (self.top, self.pending) = (None, 0);
    }

    pub fn is_following(&self) -> bool {
        self.top.is_none()
    }

    pub fn page(&self) -> usize {
        self.height.saturating_sub(2).max(1)
    }

    pub fn draw(
        &mut self,
        entries: &mut [Entry],
        shows_all: bool,
        area: Rect,
        buffer: &mut Buffer,
    ) {
        let end = (entries.len(), 0);
        let mut sheet = Sheet { entries, width: area.width.into(), shows_all };
        let last_top = sheet.back(end, self.height);
        let top = self.top.map_or(last_top, |top| top.min(last_top));
        let top = match std::mem::take(&mut self.pending) {
            rows @ ..0 => sheet.back(top, rows.unsigned_abs()),
            rows => sheet.forward(top, rows.unsigned_abs()),
        };
        self.top = (top < last_top).then_some(top);

        let ((mut at, mut skipped), mut rows) = (top.min(last_top), Lines::new());
        while at < end.0 && rows.len() < self.height {
            rows.extend(sheet.rows(at).iter().skip(skipped).take(self.height).cloned());
            (at, skipped) = (at + 1, 0);
        }
        paint(&rows, area, buffer);
    }
}

struct Sheet<'a> {
    entries: &'a mut [Entry],
    width: usize,
    shows_all: bool,
}

impl Sheet<'_> {
    fn rows(&mut self, at: usize) -> &[Line<'static>] {
        let next = self.entries.get(at + 1).map(|next| &next.said);
        let is_followed = matches!(next, Some(Said::Reply(piece)) if piece.is_a_sequel);
        let look = Look { width: self.width, shows_all: self.shows_all, is_followed };
        let Entry { said, drawn, .. } = &mut self.entries[at];
        drawn.take_if(|(then, _)| *then != look);
        &drawn.get_or_insert_with(|| (look, entry::lines(said, look))).1
    }

    fn back(&mut self, (mut at, mut row): Spot, rows: usize) -> Spot {
        while row < rows && at > 0 {
            at -= 1;
            row += self.rows(at).len();
        }
        (at, row.saturating_sub(rows))
    }

    fn forward(&mut self, (mut at, mut row): Spot, rows: usize) -> Spot {
        row += rows;
        while at < self.entries.len() && row >= self.rows(at).len() {
            row -= self.rows(at).len();
            at += 1;
        }
        (at, row)
    }
}
