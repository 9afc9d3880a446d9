//! `[mcp.NAME]`. It can hold keys, so it is never stored with a run.

use std::collections::BTreeMap;
use std::fmt;

use reqwest::Url;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

/// The values of `env` and `headers` may hold `${VARIABLE}`.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Written")]
pub struct McpServer {
    /// Not empty, unless there is a `url`.
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub url: Option<Url>,
    pub headers: BTreeMap<String, String>,
    /// Whether a form from the server is answered with its own defaults, rather than declined.
    pub accept_defaults: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    command: Option<Vec<String>>,
    #[serde(default, deserialize_with = "table_of_secrets")]
    env: BTreeMap<String, String>,
    url: Option<String>,
    #[serde(default, deserialize_with = "table_of_secrets")]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    accept_defaults: bool,
}

impl TryFrom<Written> for McpServer {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        let Written { command, env, url, headers, accept_defaults } = written;
        let (command, url) = match (command, url) {
            (Some(command), None) if command.is_empty() => return Err("`command` is empty"),
            (Some(_), None) if !headers.is_empty() => return Err("`headers` needs a `url`"),
            (None, Some(_)) if !env.is_empty() => return Err("`env` needs a `command`"),
            (Some(command), None) => (command, None),
            (None, Some(url)) => match Url::parse(&url) {
                Ok(url) if matches!(url.scheme(), "http" | "https") => (Vec::new(), Some(url)),
                _ => return Err("`url` is not an http or https URL"),
            },
            _ => return Err("exactly one of `command` and `url` is needed"),
        };
        Ok(Self { command, env, url, headers, accept_defaults })
    }
}

/// A key can be in any part of it, even an argument or the URL.
impl fmt::Debug for McpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpServer").finish_non_exhaustive()
    }
}

/// The usual error would quote the value.
fn table_of_secrets<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    BTreeMap::deserialize(from).map_err(|_| D::Error::custom("expected { NAME = \"value\" }"))
}
