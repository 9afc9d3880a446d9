//! The keys in a server's settings: putting them in, and keeping them out of errors.

use std::cmp::Reverse;

use crate::error::{Error, Result};
use crate::settings::{McpServer, variable};

/// Hiding values such as `1` or `Bearer` would only garble a message.
const SHORTEST_KEY: usize = 8;

/// Whatever may be a key, longest first.
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Replaces each `${VARIABLE}` in `env` and `headers`.
    pub fn fill_in(server: &mut McpServer) -> Result<Self> {
        let mut secrets = Vec::new();
        for value in server.env.values_mut().chain(server.headers.values_mut()) {
            *value = expand(value, &mut secrets)?;
            secrets.extend(value.split_whitespace().map(str::to_owned));
        }
        if let Some(url) = &server.url {
            let after_host =
                url.query().map_or(url.path().into(), |it| format!("{}?{it}", url.path()));
            secrets.extend(url.query_pairs().map(|(_, value)| value.into_owned()));
            secrets.extend([after_host, url.password().unwrap_or_default().into()]);
        }
        secrets.retain(|secret| secret.len() >= SHORTEST_KEY);
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        Ok(Self(secrets))
    }

    pub fn hide_in(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"))
    }
}

/// Also adds each variable's value to `used`.
fn expand(mut text: &str, used: &mut Vec<String>) -> Result<String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        let (name, after) = rest.split_once('}').ok_or_else(|| {
            Error::input("a value has `${` with no `}`").next("write it like ${MY_TOKEN}")
        })?;
        let value = variable(name).ok_or_else(|| {
            Error::input(format!("{name} is not set")).next(format!("export {name}=…"))
        })?;
        expanded.extend([before, &value]);
        used.push(value);
        text = after;
    }
    Ok(expanded + text)
}
