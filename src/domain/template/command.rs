//! A shell command with Jinja in it. A value stays one piece of text, whatever it holds and whether
//! or not the author put quotes round it.

use super::Names;
use super::quoting::assemble;
use crate::domain::text::words;
use crate::error::{Error, Result};

/// Any other `{%` is the shell's, as in `printf '{%s}'`.
const TAGS: [&str; 12] = [
    "if", "elif", "else", "endif", "for", "endfor", "break", "continue", "set", "endset", "with",
    "endwith",
];

#[derive(Clone, Debug)]
pub struct CommandTemplate {
    /// Renders each value between two NULs, which no command can hold.
    template: String,
}

impl CommandTemplate {
    pub fn new(source: &str) -> Result<Self> {
        let source = source.replace('\0', "");
        let (mut template, mut sample, mut rest) = (String::new(), String::new(), source.as_str());
        while let Some((text, _)) = rest.split_once('{') {
            (template, sample, rest) = (template + text, sample + text, &rest[text.len()..]);
            let length = match rest.strip_prefix("{%").and_then(|tag| words(tag).next()) {
                _ if rest.starts_with("{{") => {
                    let value = &rest[..length_of_value(rest)?];
                    template +=
                        &format!("\0{{% filter replace('\0', '') %}}{value}{{% endfilter %}}\0");
                    sample += "\x000\0";
                    value.len()
                }
                Some(tag) if tag == "raw" || TAGS.contains(&tag) => {
                    let last = if tag == "raw" { rest.find("endraw").unwrap_or(0) } else { 0 };
                    let length = rest[last..].find("%}").map_or(rest.len(), |end| last + end + 2);
                    template += &rest[..length];
                    length
                }
                _ => {
                    (template, sample) = (template + "{{ '{' }}", sample + "{");
                    1
                }
            };
            rest = &rest[length..];
        }
        // To find a misplaced value before the run.
        assemble(sample.split('\0'))?;
        Ok(Self { template: template + rest })
    }

    /// The names that it uses.
    pub fn paths(&self, name: &str) -> Result<Vec<String>> {
        super::paths_in(name, &self.template)
    }

    /// The script to run.
    pub fn fill(&self, name: &str, names: &Names) -> Result<String> {
        assemble(names.fill(name, &self.template)?.split('\0')).map_err(|error| error.at(name))
    }
}

/// Of the `{{ … }}` that `text` begins with.
fn length_of_value(text: &str) -> Result<usize> {
    let (mut depth, mut quote, mut letters) = (0, None, text.char_indices());
    while let Some((at, letter)) = letters.next() {
        match (letter, quote) {
            ('\\', Some(_)) => _ = letters.next(),
            (_, Some(open)) => quote = quote.filter(|_| letter != open),
            ('\'' | '"', None) => quote = Some(letter),
            ('{', None) => depth += 1,
            ('}', None) if depth == 1 => return Ok(at + 1),
            ('}', None) => depth -= 1,
            _ => {}
        }
    }
    Err(Error::input("a `{{` in the command is not closed").next("add `}}`"))
}
