//! From a response's bytes to text. Every `content_type` here is in lower case.

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};

use super::{Outcome, html};

const BINARY_TYPES: [&str; 7] = [
    "image/",
    "audio/",
    "video/",
    "font/",
    "application/pdf",
    "application/zip",
    "application/gzip",
];
/// How far into a page browsers look for its encoding.
const HEAD_BYTES: usize = 1024;

/// Spares the download where the type is enough to tell.
pub fn refuse_if_binary(content_type: &str) -> Result<(), String> {
    let is_binary = BINARY_TYPES.iter().any(|start| content_type.starts_with(start));
    if is_binary && !content_type.contains("+xml") { Err(not_text(content_type)) } else { Ok(()) }
}

/// It may block for seconds.
pub fn text(body: &[u8], content_type: &str) -> Outcome {
    let head = String::from_utf8_lossy(&body[..body.len().min(HEAD_BYTES)]).to_lowercase();
    let is_html = match content_type {
        "" => head.contains("<!doctype html") || head.contains("<html"),
        named => named.starts_with("text/html") || named.starts_with("application/xhtml"),
    };
    // A page that could be read far enough to name its encoding is not in UTF-16, whatever it says.
    let in_page = charset_in(&head).filter(|_| is_html).map(Encoding::output_encoding);
    let encoding = charset_in(content_type).or(in_page).unwrap_or_else(|| guess(body));
    let (text, _, _) = encoding.decode(body);
    match (text.contains('\0'), is_html) {
        (true, _) => Err(not_text(content_type)),
        (false, true) => Ok(html::to_text(&text)),
        (false, false) => Ok(text.into_owned()),
    }
}

fn not_text(content_type: &str) -> String {
    format!("It is binary (type `{content_type}`), and only text can be fetched.")
}

fn charset_in(text: &str) -> Option<&'static Encoding> {
    let value = text.split_once("charset=")?.1.trim_start_matches(['"', '\'']);
    let label = value.split(['"', '\'', ';', ' ', '/', '>']).next()?;
    Encoding::for_label_no_replacement(label.as_bytes())
}

fn guess(body: &[u8]) -> &'static Encoding {
    // An error with no length is a character that the download's limit cut in two.
    match std::str::from_utf8(body) {
        Err(error) if error.error_len().is_some() => WINDOWS_1252,
        _ => UTF_8,
    }
}
