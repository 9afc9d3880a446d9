//! Tools that a program brings.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;

use super::{Action, Outcome, ReadyTool, Root, arguments};
use crate::domain::text::{Json, abridge};
use crate::domain::tooling::{Effect, ToolSpec};
use crate::error::{Error, Result, with_causes};

/// What a [`Tool`] gives the model: text, or an error that it can act on.
pub type ToolOutput = std::result::Result<String, Box<dyn std::error::Error + Send + Sync>>;

/// A tool of your own. Give it to [`Builder::tool`](crate::Builder::tool), and grant it by name in
/// [`Step::tools`](crate::Step::tools).
pub trait Tool: Send + Sync + 'static {
    /// A struct. Models see its schema, with its doc comments.
    type Arguments: DeserializeOwned + JsonSchema + Send;

    /// At most 64 letters, digits, `_` and `-`.
    fn name(&self) -> &str;

    /// Tells the model what it does, and when to use it.
    fn description(&self) -> &str;

    /// Unless this is true, a call waits for approval under `ask` permissions, runs apart from the
    /// agent's other calls, and is not made again after a crash.
    fn read_only(&self) -> bool {
        false
    }

    /// Runs on the run's own tokio threads, so it must not block. It is dropped on a cancel, or
    /// after `tools.timeout`. An error or a panic goes to the model, and the run goes on.
    fn call(&self, arguments: Self::Arguments) -> impl Future<Output = ToolOutput> + Send;
}

struct Custom<T>(T);

impl ReadyTool {
    pub fn custom<T: Tool>(tool: T) -> Result<Self> {
        let name = tool.name().to_owned();
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        if !(1..=64).contains(&name.len()) || !name.bytes().all(is_allowed) || name.contains("__") {
            return Err(Error::input(format!("`{name}` cannot be a tool's name"))
                .next("use 1 to 64 letters, digits, `-` and single `_`"));
        }
        let settings = SchemaSettings::default().with(|settings| {
            (settings.meta_schema, settings.inline_subschemas) = (None, true);
        });
        let mut schema = settings.into_generator().into_root_schema_for::<T::Arguments>();
        if schema.get("type").is_none_or(|kind| kind != "object") {
            return Err(Error::input(format!("the arguments of tool `{name}` are not an object"))
                .next("make `Arguments` a struct with named fields"));
        }
        schema.ensure_object().entry("properties").or_insert(serde_json::json!({}));
        let effect = if tool.read_only() { Effect::Reads } else { Effect::Acts };
        let description = tool.description().to_owned();
        Ok(Self::new(
            ToolSpec { name, description, parameters: Json::of(&schema) },
            effect,
            Custom(tool),
        ))
    }
}

impl<T: Tool> Action for Custom<T> {
    fn preview(&self, _: &Root, json: &Json) -> Outcome {
        arguments::<T::Arguments>(json).map(|_| json.get().to_owned())
    }

    fn run<'a>(&'a self, root: &'a Arc<Root>, json: &'a Json) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let typed = arguments(json)?;
            let capped = |text: String| abridge(&text, root.limits.max_output_bytes).into_owned();
            self.0.call(typed).await.map(capped).map_err(|error| capped(with_causes(&*error)))
        })
    }
}
