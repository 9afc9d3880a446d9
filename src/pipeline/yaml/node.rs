//! YAML values that know where they were written, and finding a place among them.

use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;

/// Bytes of the pipeline's text.
pub type Span = Range<usize>;

/// An alias shares its anchor's contents, so a clone is cheap.
#[derive(Clone, Debug)]
pub struct Node {
    /// Of a list or a map, only the start.
    pub span: Span,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub enum Kind {
    /// As after `topic:`.
    Nothing,
    /// Only a `plain` one, without quotes, can be anything but text.
    Scalar {
        text: Arc<str>,
        plain: bool,
    },
    List(Arc<[Node]>),
    Map(Arc<IndexMap<Arc<str>, Entry>>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: Node,
    pub value: Node,
}

impl Node {
    /// See [`Source::point`](super::Source::point).
    pub fn locate(&self, text: &str, path: &[String], needle: Option<&str>) -> Span {
        let (mut key, mut node) = (None, self);
        for part in path {
            (key, node) = match (&node.kind, part.parse::<usize>()) {
                (Kind::Map(map), _) if map.contains_key(&**part) => {
                    (Some(&map[&**part].key), &map[&**part].value)
                }
                (Kind::List(list), Ok(index)) if index < list.len() => (None, &list[index]),
                // One value may be written for a list of one.
                (_, Ok(0)) => continue,
                _ => break,
            };
        }
        let found = needle.and_then(|word| node.find(text, word).or_else(|| key?.find(text, word)));
        found.unwrap_or_else(|| match (&node.kind, key) {
            (Kind::Scalar { .. }, _) | (_, None) => node.span.clone(),
            (_, Some(key)) => key.span.clone(),
        })
    }

    fn find(&self, text: &str, word: &str) -> Option<Span> {
        match &self.kind {
            Kind::Nothing => None,
            Kind::Scalar { .. } => {
                let in_word = |letter: char| letter.is_alphanumeric() || letter == '_';
                let starts = text.get(self.span.clone())?.match_indices(word);
                starts.map(|(at, _)| self.span.start + at).map(|at| at..at + word.len()).find(
                    |it| {
                        !text[..it.start].ends_with(in_word) && !text[it.end..].starts_with(in_word)
                    },
                )
            }
            Kind::List(list) => list.iter().find_map(|node| node.find(text, word)),
            Kind::Map(map) => {
                map.values().flat_map(|it| [&it.key, &it.value]).find_map(|it| it.find(text, word))
            }
        }
    }
}
