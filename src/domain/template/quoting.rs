//! Putting values into a shell script, each as one piece of text.
//!
//! Values never enter the author's text. They are assigned to variables before it, and it refers to
//! those, so misjudging its quoting could cost a stray quote but never run anything.

use crate::error::{Error, Result};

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

/// `pieces` are the author's text and values in turns, beginning with text.
pub(super) fn assemble<'a>(pieces: impl Iterator<Item = &'a str>) -> Result<String> {
    let (mut values, mut script, mut open, mut announced) =
        (String::new(), String::new(), Vec::new(), None);
    for (at, mut piece) in pieces.enumerate() {
        if at % 2 == 1 {
            script += &reference(&format!("callsheet_{at}"), piece, open.last())?;
            values += &format!("callsheet_{at}='{}'; ", piece.replace('\'', r"'\''"));
            continue;
        }
        while !piece.is_empty() {
            let (read, rest) = piece.split_at(advance(piece, &script, &mut open, &mut announced));
            script += read;
            piece = rest;
        }
    }
    Ok(values + &script)
}

fn reference(name: &str, value: &str, within: Option<&Within>) -> Result<String> {
    match within {
        Some(Within::Document(_, false)) => {
            Err(Error::input("a value stands in a here-document whose word is quoted")
                .next("leave the word unquoted, or pass the value by `stdin`"))
        }
        // There, text would be evaluated.
        Some(Within::Arithmetic) if value.parse::<i64>().is_err() => {
            Err(Error::input("a value stands in arithmetic, but is no whole number"))
        }
        Some(Within::Arithmetic | Within::Document(..)) => Ok(format!("${{{name}}}")),
        // One word also if the quotes turn out to be round a substitution, and not round this.
        Some(Within::Double) => Ok(format!("${{{name}+\"${name}\"}}")),
        Some(Within::Single) => Ok(format!("'\"${name}\"'")),
        _ => Ok(format!("\"${name}\"")),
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
