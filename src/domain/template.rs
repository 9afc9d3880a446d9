//! A step's Jinja templates, compiled once and rendered for each row.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use minijinja::value::{Enumerator, Object, Serde, ValueKind};
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior, Value, context};

use super::ids::Digest;
use super::text::Json;
use crate::error::{Error, Result};

const NAMES: [&str; 2] = ["item", "index"];
const PROMPT: &str = "the prompt";
const SYSTEM: &str = "the system prompt";
/// Instructions that one rendering may take, so that an endless loop is an error and not a hang.
const FUEL: u64 = 5_000_000;

pub struct Prompts {
    templates: Environment<'static>,
    /// The system prompt, if it is the same for every row.
    fixed_system: Option<String>,
    system_varies: bool,
}

/// What one agent is told.
pub struct Rendered {
    pub prompt: String,
    /// Only if it differs from row to row.
    pub system: Option<String>,
}

impl Rendered {
    pub fn input_hash(&self) -> String {
        Digest::of([self.prompt.as_str()].into_iter().chain(self.system.as_deref())).to_hex()
    }
}

impl Prompts {
    pub fn new(prompt: &str, system: Option<&str>) -> Result<Self> {
        let templates = environment();
        let mut prompts = Self { templates, fixed_system: None, system_varies: false };
        add(&mut prompts.templates, PROMPT, prompt, &NAMES)?;
        if let Some(system) = system {
            add(&mut prompts.templates, SYSTEM, system, &NAMES)?;
            prompts.system_varies = prompts.uses_the_row(SYSTEM);
            if !prompts.system_varies {
                prompts.fixed_system = Some(prompts.fill(SYSTEM, context! {}).map_err(explain)?);
            }
        }
        Ok(prompts)
    }

    /// A template that renders as exactly `text`.
    pub fn literal(text: &str) -> String {
        text.replace('{', "{{ '{' }}")
    }

    fn variables(&self, name: &str, nested: bool) -> BTreeSet<String> {
        let template = self.templates.get_template(name);
        template.iter().flat_map(|template| template.undeclared_variables(nested)).collect()
    }

    fn uses_the_row(&self, name: &str) -> bool {
        self.variables(name, false).iter().any(|variable| variable == "item" || variable == "index")
    }

    /// Whether rows make any difference to what is asked.
    pub fn vary_by_row(&self) -> bool {
        self.system_varies || self.uses_the_row(PROMPT)
    }

    /// The columns that the templates name as `item.COLUMN`.
    pub fn columns(&self) -> Vec<String> {
        let paths = [PROMPT, SYSTEM].into_iter().flat_map(|name| self.variables(name, true));
        fields(&paths.collect::<Vec<_>>(), "item")
    }

    pub fn fixed_system(&self) -> Option<&str> {
        self.fixed_system.as_deref()
    }

    pub fn render(&self, item: &Json, index: u64) -> Result<Rendered> {
        let (item, row) = as_value(item)?;
        let fill = |name| {
            self.fill(name, context! { item => item.clone(), index }).map_err(|error| {
                match (error.kind(), &row) {
                    (ErrorKind::UndefinedError, None) => explain(error).next(
                        "this row has no columns: write `{{ item }}`, or if the file is a table, \
                         name its kind with --format",
                    ),
                    (_, row) => {
                        row.as_ref().and_then(|row| row.miss(name)).unwrap_or(explain(error))
                    }
                }
            })
        };
        Ok(Rendered {
            prompt: fill(PROMPT)?,
            system: self.system_varies.then(|| fill(SYSTEM)).transpose()?,
        })
    }

    fn fill(&self, name: &str, values: Value) -> Result<String, minijinja::Error> {
        self.templates.get_template(name)?.render(values)
    }
}

pub fn environment() -> Environment<'static> {
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.set_auto_escape_callback(|_| AutoEscape::None);
    templates.set_fuel(Some(FUEL));
    templates.set_debug(true);
    templates.set_formatter(|out, _, value| {
        Ok(match value.kind() {
            ValueKind::None => Ok(()),
            ValueKind::Bool | ValueKind::Seq | ValueKind::Map => {
                out.write_str(Json::of(value).get())
            }
            _ => write!(out, "{value}"),
        }?)
    });
    templates
}

/// Compiles a template that may use `names`, and returns those that it does use, with their fields.
pub fn add(
    templates: &mut Environment<'static>,
    name: &str,
    source: &str,
    names: &[&str],
) -> Result<Vec<String>> {
    templates.add_template_owned(name.to_owned(), source.to_owned()).map_err(explain)?;
    let used = templates.get_template(name).map_err(explain)?.undeclared_variables(true);
    let known = |variable: &&str| {
        names.contains(variable) || templates.globals().any(|(global, _)| global == *variable)
    };
    match used
        .iter()
        .filter_map(|path| path.split('.').next())
        .filter(|variable| !known(variable))
        .min()
    {
        None => Ok(used.into_iter().collect()),
        Some(variable) => {
            let (last, others) = names.split_last().unwrap_or((&"", &[]));
            let names = format!("`{}` and `{last}`", others.join("`, `"));
            Err(Error::input(format!(
                "{name} uses `{variable}`, which does not exist; the names are {names}"
            ))
            .next(format!("for a column, write `{{{{ item.{variable} }}}}`")))
        }
    }
}

/// The fields that are named as `of.FIELD` among these paths.
pub fn fields<'a>(paths: impl IntoIterator<Item = &'a String>, of: &str) -> Vec<String> {
    let field = |path: &String| {
        Some(path.strip_prefix(of)?.strip_prefix('.')?.split('.').next()?.to_owned())
    };
    paths.into_iter().filter_map(field).collect()
}

/// What a check's templates can use.
pub struct Names<'a> {
    pub output: &'a Json,
    pub item: Option<&'a Json>,
    pub index: u64,
}

impl Names<'_> {
    pub fn fill(&self, templates: &Environment<'_>, name: &str) -> Result<String> {
        let output =
            Value::from(Serde(self.output.read::<serde_json::Value>().map_err(Error::input)?));
        let item = self.item.map(as_value).transpose()?.map(|(item, _)| item);
        let values = context! { output, item, index => self.index };
        templates.get_template(name).and_then(|template| template.render(values)).map_err(explain)
    }
}

fn as_value(item: &Json) -> Result<(Value, Option<Arc<Row>>)> {
    Ok(match item.read().map_err(Error::input)? {
        serde_json::Value::Object(mut fields) => {
            keep_long_numbers(&mut fields, item);
            let row = Arc::new(Row { fields, missed: Mutex::default() });
            (Value::from_dyn_object(row.clone()), Some(row))
        }
        other => (Value::from(Serde(other)), None),
    })
}

fn explain(error: minijinja::Error) -> Error {
    let (name, line) = (error.name().unwrap_or(PROMPT), error.line().unwrap_or(1));
    let culprit = error.template_source().zip(error.range()).and_then(|(all, at)| all.get(at));
    let culprit = culprit.map(|text| format!(" at `{text}`")).unwrap_or_default();
    let detail = error.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
    Error::input(format!("{name}, line {line}{culprit}: {}{detail}", error.kind()))
        .next("correct the template; it is Jinja, with the names `item` and `index`")
}

/// A column's name as it is compared: letter case and outer spaces do not count.
pub fn column_key(name: &str) -> String {
    name.trim().to_lowercase()
}

/// A whole number past 64 bits is usually an id, and as a float it would lose digits.
fn keep_long_numbers(fields: &mut serde_json::Map<String, serde_json::Value>, row: &Json) {
    let is_long =
        |value: &serde_json::Value| value.is_f64() && value.as_f64().map(f64::abs) > Some(9e18);
    if fields.values().any(is_long)
        && let Ok(written) = row.read::<std::collections::HashMap<String, Json>>()
    {
        for (name, value) in fields.iter_mut().filter(|(_, value)| is_long(value)) {
            *value = written[name].get().into();
        }
    }
}

/// A row as templates see it.
#[derive(Debug)]
struct Row {
    fields: serde_json::Map<String, serde_json::Value>,
    /// The last name that was asked for and is not there.
    missed: Mutex<Option<String>>,
}

impl Row {
    fn miss(&self, template: &str) -> Option<Error> {
        let missed = self.missed.lock().ok()?.take()?;
        let names: Vec<_> = self.fields.keys().take(60).map(|name| format!("`{name}`")).collect();
        let names = names.join(", ");
        let error = format!("{template} uses the column `{missed}`, but this row has {names}");
        Some(Error::input(error).next(format!(
            "use one of those, as in `item['A name']` if it has spaces; if only some rows lack it, \
             write `{{{{ item.{missed} | default('') }}}}`"
        )))
    }
}

impl Object for Row {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let name = key.as_str()?;
        let found = self.fields.get(name).or_else(|| {
            let wanted = column_key(name);
            self.fields
                .iter()
                .find_map(|(name, value)| (column_key(name) == wanted).then_some(value))
        });
        if found.is_none() {
            *self.missed.lock().ok()? = Some(name.to_owned());
        }
        found.map(|value| Value::from(Serde(value)))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.fields.keys().map(|name| Value::from(name.as_str())).collect())
    }
}
