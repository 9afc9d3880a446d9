//! A shell command with `{{ values }}` in it. A value stays one piece of text, whatever it holds
//! and whether or not the author put quotes round it.
//!
//! Values never enter the author's text. They are assigned to variables before it, and it refers to
//! those, so misjudging its quoting could cost a stray quote but never run anything.

use super::Names;
use crate::error::{Error, Result};

#[derive(Clone, Debug)]
pub struct CommandTemplate {
    script: String,
    /// Each `{{ … }}` in order, and whether it stands in arithmetic, where text would be evaluated.
    placeholders: Vec<(String, bool)>,
}

/// What the shell is in the middle of.
#[derive(Clone, PartialEq)]
enum Within {
    Single,
    Double,
    Parentheses,
    Arithmetic,
    Comment,
    /// A here-document: its last line, and whether variables are expanded in it.
    Document(String, bool),
}

impl CommandTemplate {
    pub fn new(source: &str) -> Result<Self> {
        let mut command = Self { script: String::new(), placeholders: Vec::new() };
        let (mut rest, mut open, mut announced) = (source, Vec::new(), None);
        while !rest.is_empty() {
            if rest.starts_with("{{") {
                rest = command.add_placeholder(rest, open.last())?;
                continue;
            }
            let length = advance(rest, &command.script, &mut open, &mut announced);
            command.script += &rest[..length];
            rest = &rest[length..];
        }
        Ok(command)
    }

    fn add_placeholder<'a>(&mut self, rest: &'a str, within: Option<&Within>) -> Result<&'a str> {
        let unclosed = || Error::input("a `{{` in the command is not closed").next("add `}}`");
        let (placeholder, after) = rest.split_at(rest.find("}}").ok_or_else(unclosed)? + 2);
        let value = format!("${{callsheet_{}}}", self.placeholders.len());
        self.script += &match within {
            Some(Within::Document(_, false)) => {
                return Err(Error::input(format!(
                    "`{placeholder}` stands in a here-document whose word is quoted"
                ))
                .next("leave the word unquoted, or pass the value by `stdin`"));
            }
            Some(Within::Double | Within::Arithmetic | Within::Document(..)) => value,
            Some(Within::Single) => format!("'\"{value}\"'"),
            _ => format!("\"{value}\""),
        };
        self.placeholders.push((placeholder.to_owned(), within == Some(&Within::Arithmetic)));
        Ok(after)
    }

    /// The names that its values use.
    pub fn paths(&self, name: &str) -> Result<Vec<String>> {
        let each = self.placeholders.iter().map(|(source, _)| super::paths_in(name, source));
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    }

    /// The script to run.
    pub fn fill(&self, name: &str, names: &Names) -> Result<String> {
        let assign = |(at, (source, is_arithmetic)): (usize, &(String, bool))| {
            let value = names.fill(name, source)?;
            if *is_arithmetic && value.parse::<i64>().is_err() {
                return Err(Error::input(format!(
                    "{name}: `{source}` stands in arithmetic, but is no whole number"
                )));
            }
            Ok(format!("callsheet_{at}='{}'; ", value.replace('\0', "").replace('\'', r"'\''")))
        };
        self.placeholders.iter().enumerate().map(assign).chain([Ok(self.script.clone())]).collect()
    }
}

/// Reads the start of `rest`, which follows `before`, and says how many bytes that took.
fn advance(
    rest: &str,
    before: &str,
    open: &mut Vec<Within>,
    announced: &mut Option<Within>,
) -> usize {
    use Within::*;
    let first = rest.ceil_char_boundary(1);
    let (opens, length) = match (&rest[..first], open.last()) {
        ("'", Some(Single)) | ("\"", Some(Double)) | (")", Some(Parentheses)) => (None, first),
        (")", Some(Arithmetic)) => (None, first),
        (_, Some(Document(last, _)))
            if before.ends_with('\n') && rest.lines().next().map(str::trim) == Some(last) =>
        {
            (None, first)
        }
        (_, Some(Comment)) if rest.starts_with('\n') => (None, 0),
        (_, Some(Single | Comment | Document(_, false))) => return first,
        ("\\", _) => return rest.ceil_char_boundary(2.min(rest.len())),
        ("$", _) if rest.starts_with("$((") => {
            open.push(Arithmetic);
            (Some(Arithmetic), 3)
        }
        ("$", _) if rest.starts_with("$(") => (Some(Parentheses), 2),
        ("(", Some(Arithmetic)) => (Some(Arithmetic), first),
        (_, Some(Double | Arithmetic | Document(..))) => return first,
        ("'", _) => (Some(Single), first),
        ("\"", _) => (Some(Double), first),
        ("(", _) => (Some(Parentheses), first),
        ("#", _) if before.is_empty() || before.ends_with([' ', '\t', '\n', ';']) => {
            (Some(Comment), first)
        }
        ("\n", _) if announced.is_some() => (announced.take(), first),
        ("<", _) if rest.starts_with("<<<") => return 3,
        ("<", _) if rest.starts_with("<<") => {
            let after = rest[2..].trim_start_matches(['-', ' ']);
            let word = after.split([' ', '\n', ';', '|', '>', ')']).next().unwrap_or_default();
            let bare = word.replace(['\'', '"', '\\'], "");
            *announced = Some(Document(bare.clone(), bare == word));
            return 2;
        }
        _ => return first,
    };
    match opens {
        Some(within) => open.push(within),
        None => drop(open.pop()),
    }
    length
}
