//! A frame. Its cost depends on the size of the screen, never on the size of the run.

mod agents;
mod bars;
mod entry;
mod markdown;
mod pager;
mod question;
mod text;

use std::time::Duration;

pub use entry::Look;
pub use markdown::Piece;
pub use pager::Pager;
pub use question::QuestionBox;
use ratatui::Frame;
use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Borders, Padding, Widget};
use text::{Lines, clip, hang, paint};

use super::app::{App, Page};
use super::view::{Among, Kind};

/// How often the spinner and the clocks move, while anyone is at work.
pub const TICK: Duration = Duration::from_millis(200);

/// From this width on, children are shown beside the conversation instead of under it.
const WIDE: u16 = 120;
const SIDE_WIDTH: u16 = 44;
const CHILD_ROWS: usize = 5;
const EDITOR_ROWS: usize = 8;
/// Columns that the editor's border and prompt take.
const EDITOR_FRAME: u16 = 6;

const WELCOME: &str = "
Ask a question, or give it a task. It works in this directory.
/help lists the keys and commands.";

pub fn draw(frame: &mut Frame, app: &mut App, now_ms: u64) {
    let (mut rest, buffer) = (frame.area(), frame.buffer_mut());
    let inset = |area: Rect| area.inner(Margin::new(1, 0));
    let width = usize::from(inset(rest).width);

    // From the foot up, so that on a small screen it is the page that gives way.
    let hints = take_foot(&mut rest, 1);
    let editor_height = editor_rows(app, rest.width).min(usize::from(rest.height / 3).max(1)) + 2;
    draw_editor(app, take_foot(&mut rest, editor_height), buffer);
    paint([&bars::header(&app.view, width)], inset(take_head(&mut rest, 1)), buffer);

    let wanted = app.question_box.lay_out(app.view.questions.first(), rest.width.into());
    let most = usize::from(rest.height) * if app.view.kind == Kind::Swarm { 2 } else { 3 } / 4;
    app.question_box.draw(&app.view, take_foot(&mut rest, wanted.min(most.max(3))), buffer);

    let is_family = app.page == Page::Conversation && app.view.roster.count(Among::All) > 1;
    let mut tidings = bars::tidings(app, width, now_ms);
    if is_family && rest.width < WIDE {
        tidings.splice(..0, agents::at_work(&app.view, CHILD_ROWS, width));
    }
    paint(&tidings, inset(take_foot(&mut rest, tidings.len())), buffer);
    take_foot(&mut rest, 1);
    if is_family && rest.width >= WIDE {
        rest.width -= SIDE_WIDTH;
        draw_side(app, Rect { x: rest.right(), width: SIDE_WIDTH, ..rest }, buffer);
    }
    draw_page(app, inset(rest), buffer, now_ms);
    paint([&bars::hints(app, width)], inset(hints), buffer);
    text::disarm(buffer);
}

fn take_foot(area: &mut Rect, rows: usize) -> Rect {
    let height = rows.min(area.height.into()) as u16;
    area.height -= height;
    Rect { y: area.bottom(), height, ..*area }
}

fn take_head(area: &mut Rect, rows: u16) -> Rect {
    let head = Rect { height: rows.min(area.height), ..*area };
    (area.y, area.height) = (head.bottom(), area.height - head.height);
    head
}

fn draw_page(app: &mut App, mut area: Rect, buffer: &mut Buffer, now_ms: u64) {
    let width = usize::from(area.width);
    if let Some(member) = app.agent().and_then(|id| app.view.roster.get(id)) {
        let rule = Line::raw("─".repeat(width)).dim();
        let title = agents::row(&member, app.view.kind, usize::MAX, width).bold();
        paint(&[Line::default(), title, rule], take_head(&mut area, 3), buffer);
    }
    app.pager.height = area.height.into();
    let conversation = match &app.page {
        Page::Conversation => Some(&mut app.view.conversation),
        Page::Agent(_) | Page::Help => app.opened.as_mut(),
        Page::Agents => {
            let size = (width, app.pager.height);
            return paint(
                &agents::overview(&app.view, &mut app.cursor, size, now_ms),
                area,
                buffer,
            );
        }
    };
    match conversation {
        Some(it) if it.entries.is_empty() && app.view.status.is_none() => {
            paint(&hang(Span::raw("  "), WELCOME, Style::new().dim(), width), area, buffer);
        }
        Some(it) => app.pager.draw(&mut it.entries, app.shows_all, area, buffer),
        None => {}
    }
}

fn draw_side(app: &App, mut area: Rect, buffer: &mut Buffer) {
    take_head(&mut area, 1);
    let block = Block::new().borders(Borders::LEFT).border_style(Style::new().dim());
    let block = block.padding(Padding::horizontal(1));
    let inner = block.inner(area);
    block.render(area, buffer);
    paint(&agents::family(&app.view, inner.width.into(), inner.height.into()), inner, buffer);
}

fn editor_rows(app: &App, width: u16) -> usize {
    let width = usize::from(width.saturating_sub(EDITOR_FRAME));
    let rows = |line: &String| -> Lines {
        // With room for the cursor.
        let start = format!("{}_", &line[..line.floor_char_boundary(4 * EDITOR_ROWS * width)]);
        hang(Span::default(), &start, Style::new(), width)
    };
    app.composer.area.lines().iter().flat_map(rows).take(EDITOR_ROWS).count()
}

fn draw_editor(app: &mut App, area: Rect, buffer: &mut Buffer) {
    let model = clip(&bars::model(app), usize::from(area.width.saturating_sub(EDITOR_FRAME)));
    let mut block =
        Block::bordered().border_type(BorderType::Rounded).border_style(Style::new().dim());
    if !model.is_empty() {
        let model = Line::raw(format!(" {model} ")).magenta().not_dim();
        block = block.title_bottom(model.right_aligned());
    }
    paint([&Line::from(" ❯".cyan().bold())], block.inner(area), buffer);
    let block = block.padding(Padding::new(3, 1, 0, 0));
    let (inner, placeholder) = (block.inner(area), bars::placeholder(app));
    block.render(area, buffer);
    app.composer.area.set_placeholder_text(placeholder);
    app.composer.area.set_placeholder_style(match app.view.questions.first() {
        Some(_) => Style::new().yellow(),
        None => Style::new().dim(),
    });
    if !inner.is_empty() {
        (&app.composer.area).render(inner, buffer);
    }
}
