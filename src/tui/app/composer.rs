//! The editor at the foot of the screen, and the prompts that have been sent from it.

use crossterm::event::KeyEvent;
use ratatui::style::Style;
use ratatui_textarea::{CursorMove, TextArea, WrapMode};

use crate::cli::terminal::printable;

pub struct Composer {
    pub area: TextArea<'static>,
    /// Oldest first.
    history: Vec<String>,
    /// Which of them is shown, and the draft that it has displaced.
    recalled: Option<(usize, String)>,
}

impl Composer {
    pub fn new(history: Vec<String>) -> Self {
        let mut area = TextArea::default();
        area.set_wrap_mode(WrapMode::WordOrGlyph);
        area.set_cursor_line_style(Style::new());
        Self { area, history, recalled: None }
    }

    pub fn text(&self) -> String {
        self.area.lines().join("\n")
    }

    pub fn is_empty(&self) -> bool {
        self.area.is_empty()
    }

    pub fn set(&mut self, text: &str) {
        self.area.clear();
        self.insert(text);
    }

    /// Terminals paste line breaks as carriage returns.
    pub fn insert(&mut self, text: &str) {
        self.area.insert_str(printable(&text.replace("\r\n", "\n").replace('\r', "\n")));
    }

    pub fn press(&mut self, key: KeyEvent) {
        self.area.input(key);
    }

    /// Empties it, and keeps what it held in the history.
    pub fn take(&mut self) -> String {
        let text = self.text();
        if !text.trim().is_empty() && self.history.last() != Some(&text) {
            self.history.push(text.clone());
        }
        self.discard();
        text
    }

    pub fn discard(&mut self) {
        self.area.clear();
        self.recalled = None;
    }

    /// Puts a message that could not be sent before whatever has been typed since.
    pub fn put_back(&mut self, message: &str) {
        let since = self.text();
        self.set(format!("{message}\n{since}").trim_end());
    }

    /// Moves up a row, or from the first to the prompt before.
    pub fn up(&mut self) {
        if self.try_move(CursorMove::Up) || self.history.is_empty() {
            return;
        }
        let (at, draft) = self.recalled.take().unwrap_or_else(|| (self.history.len(), self.text()));
        self.recall(at.saturating_sub(1), draft);
    }

    pub fn down(&mut self) {
        if !self.try_move(CursorMove::Down)
            && let Some((at, draft)) = self.recalled.take()
        {
            self.recall(at + 1, draft);
        }
    }

    fn try_move(&mut self, direction: CursorMove) -> bool {
        let row = self.area.screen_cursor().row;
        self.area.move_cursor(direction);
        self.area.screen_cursor().row != row
    }

    fn recall(&mut self, at: usize, draft: String) {
        let prompt = self.history.get(at).cloned();
        self.set(prompt.as_ref().unwrap_or(&draft));
        self.recalled = prompt.map(|_| (at, draft));
    }
}
