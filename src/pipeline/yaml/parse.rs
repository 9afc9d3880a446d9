//! The parser's events into a tree, with aliases and merge keys resolved, within limits.

use std::collections::HashMap;
use std::sync::Arc;

use granit_parser::{Event, Parser, ScalarStyle, StrInput};
use indexmap::IndexMap;

use super::fault::Fault;
use super::node::{Entry, Kind, Node, Span};
use super::slips;
use crate::error::Error;

const MAX_DEPTH: usize = 64;
const MAX_NODES: usize = 200_000;
/// A few aliases of one long text are few nodes, but much memory.
const MAX_EXPANDED_BYTES: usize = 32 << 20;

pub fn tree(text: &str) -> Result<Node, Fault> {
    let events = Parser::new_from_str(text);
    let mut builder = Builder { text, events, anchors: HashMap::new(), nodes: 0, bytes: 0 };
    let mut documents = Vec::new();
    // A `---` at the end of the file begins an empty document.
    while let Some(node) = builder.node(0)? {
        documents.extend((!matches!(node.kind, Kind::Nothing)).then_some(node));
    }
    if let Some(second) = documents.get(1) {
        let next = "remove the `---` above it, or give it a file of its own";
        return Err(Fault::new(&second.span, "a second document begins here", next));
    }
    documents.pop().ok_or(Error::input("the pipeline is empty").next("begin with `steps:`").into())
}

struct Builder<'a> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    nodes: usize,
    bytes: usize,
}

impl<'a> Builder<'a> {
    /// The next value, or `None` at the end of a list, a map or the file.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Fault> {
        let Some((event, span)) = self.event()? else { return Ok(None) };
        if let Some(tag) = event.tag().filter(|tag| !tag.is_yaml_core_schema_tag("str")) {
            let problem = format!("`{}` is read as a YAML tag", tag.original());
            return Err(Fault::new(&span, problem, "put quotes around the whole value"));
        }
        if let Event::Alias { anchor_id, .. } = event {
            let node = self.anchors.get(&anchor_id).cloned().ok_or_else(|| {
                Fault::new(&span, "this alias is inside its own anchor", "write the value out")
            })?;
            self.count_copy(&node, depth, &span)?;
            return Ok(Some(node));
        }
        self.count(depth, &span)?;
        let kind = match &event {
            Event::Scalar { style: ScalarStyle::Plain { implicit: true, .. }, .. } => Kind::Nothing,
            Event::Scalar { value, style, tag, .. } => Kind::Scalar {
                text: value.as_ref().into(),
                plain: matches!(style, ScalarStyle::Plain { .. }) && tag.is_none(),
            },
            Event::SequenceStart { .. } => {
                let items = std::iter::from_fn(|| self.node(depth + 1).transpose());
                Kind::List(items.collect::<Result<_, _>>()?)
            }
            _ if slips::begins_template(&self.text[span.start..]) => {
                return Err(slips::unquoted_template(span.start));
            }
            _ => Kind::Map(Arc::new(self.map(depth + 1)?)),
        };
        let node = Node { span, kind };
        self.anchors.extend(event.anchor_id().map(|id| (id, node.clone())));
        Ok(Some(node))
    }

    /// The next event that begins a value.
    fn event(&mut self) -> Result<Option<(Event<'a>, Span)>, Fault> {
        for event in &mut self.events {
            match event.map_err(|error| slips::explain(self.text, &error))? {
                (Event::SequenceEnd { .. } | Event::MappingEnd { .. }, _) => break,
                (event, span) if event.is_node() => {
                    return Ok(Some((event, span.byte_range().unwrap_or_default())));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    fn map(&mut self, depth: usize) -> Result<IndexMap<Arc<str>, Entry>, Fault> {
        let mut written = IndexMap::new();
        while let Some(key) = self.node(depth)? {
            let Kind::Scalar { text: name, .. } = key.kind.clone() else {
                let next = "name the key, or put quotes around the whole value";
                return Err(Fault::new(&key.span, "a key must be text", next));
            };
            if written.contains_key(&name) {
                let next = "remove or rename one of the two";
                return Err(Fault::new(&key.span, format!("duplicate key `{name}`"), next));
            }
            let Some(mut value) = self.node(depth)? else { break };
            if let Kind::Nothing = value.kind {
                value.span = key.span.clone();
            }
            written.insert(name, Entry { key, value });
        }
        merged(written)
    }

    /// Counts what an alias stands for as if it were written out at `alias`.
    fn count_copy(&mut self, node: &Node, depth: usize, alias: &Span) -> Result<(), Fault> {
        match &node.kind {
            Kind::Nothing => {}
            Kind::Scalar { text, .. } => self.bytes += text.len(),
            Kind::List(list) => {
                list.iter().try_for_each(|item| self.count_copy(item, depth + 1, alias))?;
            }
            Kind::Map(map) => {
                let mut parts = map.values().flat_map(|entry| [&entry.key, &entry.value]);
                parts.try_for_each(|part| self.count_copy(part, depth + 1, alias))?;
            }
        }
        self.count(depth, alias)
    }

    fn count(&mut self, depth: usize, span: &Span) -> Result<(), Fault> {
        self.nodes += 1;
        let limit = if depth > MAX_DEPTH {
            return Err(too_deep(span));
        } else if self.nodes > MAX_NODES {
            format!("{MAX_NODES} values")
        } else if self.bytes > MAX_EXPANDED_BYTES {
            format!("{} MB of text", MAX_EXPANDED_BYTES >> 20)
        } else {
            return Ok(());
        };
        let problem = format!("the pipeline has over {limit}, with its aliases written out");
        Err(Fault::new(
            span,
            problem,
            "use fewer aliases, or move data to `for_each: {file: PATH}`",
        ))
    }
}

pub fn too_deep(span: &Span) -> Fault {
    let problem = format!("values nest more than {MAX_DEPTH} levels deep");
    Fault::new(span, problem, "flatten them, or move a group to its own file with `uses`")
}

/// Puts what `<<` names in its place. The map's own keys win, and then those of earlier maps.
fn merged(mut map: IndexMap<Arc<str>, Entry>) -> Result<IndexMap<Arc<str>, Entry>, Fault> {
    let is_merge = |entry: &Entry| matches!(entry.key.kind, Kind::Scalar { plain: true, .. });
    let Some((at, _, merge)) = map.get_full("<<").filter(|(.., entry)| is_merge(entry)) else {
        return Ok(map);
    };
    let sources = match &merge.value.kind {
        Kind::List(list) => list.to_vec(),
        _ => vec![merge.value.clone()],
    };
    let span = merge.key.span.clone();
    let later = map.split_off(at);
    for source in sources {
        let Kind::Map(source) = source.kind else {
            return Err(Fault::new(&span, "`<<` can only merge maps", "write it like `<<: *name`"));
        };
        for (name, entry) in source.iter() {
            map.entry(name.clone()).or_insert_with(|| entry.clone());
        }
    }
    map.extend(later.into_iter().skip(1));
    Ok(map)
}
