//! HTML as text. Parsing and layout both slow down with the square of the nesting, so the first
//! has a deadline and the second a limit on depth.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use html2text::RcDom;

const PARSE_TIME: Duration = Duration::from_secs(3);
const MAX_DEPTH: usize = 256;
/// Wide, because line breaks within a paragraph are of no use to a model.
const WIDTH: usize = 1000;

/// The page's text, or failing that its source.
pub fn to_text(html: &str) -> String {
    render(html).unwrap_or_else(|| format!("[This is too tangled to show as text.]\n{html}"))
}

fn render(html: &str) -> Option<String> {
    let style = html2text::config::plain().raw_mode(true).allow_width_overflow().no_link_wrapping();
    let source = Until { deadline: Instant::now() + PARSE_TIME, rest: html.as_bytes() };
    let document = style.parse_html(source).ok().filter(is_shallow)?;
    style.render_to_string(style.dom_to_render_tree(&document).ok()?, WIDTH).ok()
}

fn is_shallow(document: &RcDom) -> bool {
    let mut level = vec![document.document.clone()];
    for _ in 0..MAX_DEPTH {
        level = level.iter().flat_map(|node| node.children.borrow().clone()).collect();
    }
    level.is_empty()
}

/// The parser reads a few kilobytes at a time, which is the only chance to stop it.
struct Until<'a> {
    deadline: Instant,
    rest: &'a [u8],
}

impl Read for Until<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if Instant::now() > self.deadline {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.rest.read(buffer)
    }
}
