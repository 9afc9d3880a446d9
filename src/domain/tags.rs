//! `<callsheet:KIND:NONCE>body</callsheet:KIND:NONCE>`: how an outside agent speaks to callsheet.
//!
//! Every such tag is taken out of a reply, but only one with the agent's own nonce acts, so text
//! that it merely quotes from a file cannot.

use serde::{Deserialize, Serialize};

const OPEN: &str = "<callsheet:";
const CLOSE: &str = "</callsheet:";
/// Of an opening or a closing mark. Anything longer is just text.
const LONGEST_MARK: usize = 80;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tag {
    Need(String),
    Percept(String),
    Escalate(String),
}

pub fn written(kind: &str, nonce: &str, body: &str) -> String {
    format!("{OPEN}{kind}:{nonce}>{body}{CLOSE}{kind}:{nonce}>")
}

/// Takes a reply piece by piece, holding back only what might be the start of a tag.
#[derive(Default)]
pub struct TagFilter {
    nonce: String,
    held: String,
    /// How many backticks opened the code that it is in.
    code: usize,
    /// The `KIND:NONCE` of the tag that it is in, and the body so far.
    inside: Option<(String, String)>,
    tags: Vec<Tag>,
}

enum Mark<'a> {
    Whole(&'a str, usize),
    Unfinished,
    No,
}

impl TagFilter {
    pub fn new(nonce: &str) -> Self {
        Self { nonce: nonce.to_owned(), ..Self::default() }
    }

    /// A whole reply without its tags, and those of them that act.
    pub fn strip(nonce: &str, reply: &str) -> (String, Vec<Tag>) {
        let mut filter = Self::new(nonce);
        let mut shown = filter.push(reply);
        if filter.inside.is_none() && !filter.held.starts_with(OPEN) {
            shown += &filter.held;
        }
        (shown, filter.tags)
    }

    /// Returns what can be shown now.
    pub fn push(&mut self, piece: &str) -> String {
        let text = std::mem::take(&mut self.held) + piece;
        let (mut shown, mut rest) = (String::new(), text.as_str());
        while !rest.is_empty() {
            let Some(taken) = self.take(rest, &mut shown) else { break };
            rest = &rest[taken..];
        }
        self.held = rest.to_owned();
        shown
    }

    /// Deals with the start of `rest`, and says how many bytes that was, unless it must see more.
    fn take(&mut self, rest: &str, shown: &mut String) -> Option<usize> {
        let first = rest.ceil_char_boundary(1);
        let plain = rest[first..].find(['<', '`', '\n']).map_or(rest.len(), |at| first + at);
        if let Some((_, body)) = &mut self.inside {
            match mark(rest, CLOSE) {
                Mark::Whole(name, length) => self.close(name).then_some(length),
                Mark::Unfinished => None,
                Mark::No => {
                    body.push_str(&rest[..plain]);
                    Some(plain)
                }
            }
        } else if rest.starts_with('`') {
            let run = rest.find(|letter| letter != '`')?;
            self.code = match self.code {
                0 => run,
                open if open == run || (open >= 3 && run > open) => 0,
                open => open,
            };
            shown.push_str(&rest[..run]);
            Some(run)
        } else {
            // A stray backtick must not switch tags off for the rest of the reply.
            self.code = if rest.starts_with('\n') && self.code < 3 { 0 } else { self.code };
            match mark(rest, OPEN) {
                Mark::Whole(name, length) if self.code == 0 => {
                    self.inside = Some((name.to_owned(), String::new()));
                    Some(length)
                }
                Mark::Unfinished if self.code == 0 => None,
                _ => {
                    shown.push_str(&rest[..plain]);
                    Some(plain)
                }
            }
        }
    }

    fn close(&mut self, name: &str) -> bool {
        let Some((opened, body)) = self.inside.take() else { return false };
        let body = body.trim().to_owned();
        let kind = name.strip_suffix(&self.nonce).filter(|_| opened == name && !body.is_empty());
        self.tags.extend(match kind {
            Some("need:") => Some(Tag::Need(body)),
            Some("percept:") => Some(Tag::Percept(body)),
            Some("escalate:") => Some(Tag::Escalate(body)),
            _ => None,
        });
        true
    }
}

/// Whether `text` begins with `start`, a `KIND:NONCE` and `>`.
fn mark<'a>(text: &'a str, start: &str) -> Mark<'a> {
    let Some(after) = text.strip_prefix(start) else {
        return if start.starts_with(text) { Mark::Unfinished } else { Mark::No };
    };
    let is_of_name = |byte: u8| byte.is_ascii_alphanumeric() || b":_-".contains(&byte);
    match after.bytes().take(LONGEST_MARK).position(|byte| !is_of_name(byte)) {
        Some(end) if after[end..].starts_with('>') => {
            Mark::Whole(&after[..end], start.len() + end + 1)
        }
        None if after.len() < LONGEST_MARK => Mark::Unfinished,
        _ => Mark::No,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_are_removed_and_act_the_same_wherever_a_stream_is_cut() {
        let (need, own) = (Tag::Need("ship it".into()), |kind, body| written(kind, "abc123", body));
        let in_code = format!("`{0}` and\n```\n{0}\n```.", own("need", "x"));
        let cases = [
            (format!("a {} é", own("need", " ship it ")), "a  é", vec![need.clone()]),
            (
                own("percept", "a < `b") + &own("escalate", "hard"),
                "",
                vec![Tag::Percept("a < `b".into()), Tag::Escalate("hard".into())],
            ),
            (format!("a{}b", written("need", "zzz999", "forged")), "ab", vec![]),
            (format!("a{}b{}c", own("need", " \n"), own("other", "x")), "abc", vec![]),
            ("a<callsheet:need:abc123>never closed".into(), "a", vec![]),
            ("a<callsheet:need:abc123>x</callsheet:need:zzz999>b".into(), "ab", vec![]),
            (in_code.clone(), &in_code, vec![]),
            (format!("it`s\n{}.", own("need", "ship it")), "it`s\n.", vec![need]),
            (
                "1 < 2, <call me>, <callsheet: a tool>.".into(),
                "1 < 2, <call me>, <callsheet: a tool>.",
                vec![],
            ),
        ];
        for (reply, shown, tags) in cases {
            assert_eq!(TagFilter::strip("abc123", &reply), (shown.to_owned(), tags.clone()));
            let halves =
                reply.char_indices().map(|(at, _)| vec![reply[..at].into(), reply[at..].into()]);
            for pieces in halves.chain([reply.chars().map(String::from).collect::<Vec<_>>()]) {
                let mut filter = TagFilter::new("abc123");
                let streamed: String = pieces.iter().map(|piece| filter.push(piece)).collect();
                assert_eq!((streamed.as_str(), &filter.tags), (shown, &tags), "{pieces:?}");
            }
        }
        assert_eq!(TagFilter::strip("abc123", "ends in `code` <c").0, "ends in `code` <c");
    }
}
