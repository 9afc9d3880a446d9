//! A shell command with `{{ values }}` in it. A value stays one piece of text, whatever it holds
//! and whether or not the author put quotes round it.
//!
//! Values never enter the author's text. They are assigned to variables before it, and it refers to
//! those, so misjudging its quoting could cost a stray quote but never run anything.

use crate::error::{Error, Result};

#[derive(Debug)]
pub struct CommandTemplate {
    script: String,
    /// Each `{{ … }}`, in order.
    pub placeholders: Vec<String>,
}

impl CommandTemplate {
    pub fn new(source: &str) -> Result<Self> {
        let (mut script, mut placeholders, mut rest) = (String::new(), Vec::new(), source);
        // The quotes, and the `(` of substitutions, that are open.
        let mut open: Vec<char> = Vec::new();
        while let Some(letter) = rest.chars().next() {
            let mut length = letter.len_utf8();
            match (letter, open.last()) {
                ('{', quote) if rest.starts_with("{{") => {
                    let unclosed = || {
                        Error::input(format!("`{{{{` is not closed in: {source}")).next("add `}}`")
                    };
                    let (placeholder, after) =
                        rest.split_at(rest.find("}}").ok_or_else(unclosed)? + 2);
                    let value = format!("${{callsheet_{}}}", placeholders.len());
                    script += &match quote {
                        Some('"') => value,
                        Some('\'') => format!("'\"{value}\"'"),
                        _ => format!("\"{value}\""),
                    };
                    placeholders.push(placeholder.to_owned());
                    rest = after;
                    continue;
                }
                ('\'', Some('\'')) | ('"', Some('"')) | (')', Some('(')) => drop(open.pop()),
                (_, Some('\'')) => {}
                ('\\', _) => length += rest[1..].chars().next().map_or(0, char::len_utf8),
                ('$', _) if rest.starts_with("$(") => {
                    open.push('(');
                    length = 2;
                }
                (_, Some('"')) => {}
                ('\'' | '"' | '(', _) => open.push(letter),
                _ => {}
            }
            script += &rest[..length];
            rest = &rest[length..];
        }
        Ok(Self { script, placeholders })
    }

    /// The script to run, with one value for each placeholder.
    pub fn with(&self, values: &[String]) -> String {
        let assign = |(at, value): (usize, &String)| {
            format!("callsheet_{at}='{}'; ", value.replace('\0', "").replace('\'', r"'\''"))
        };
        values.iter().enumerate().map(assign).chain([self.script.clone()]).collect()
    }
}
