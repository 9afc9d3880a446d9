//! Builds a request by joining pieces that are JSON already.

use serde::Serialize;
use serde_json::{Map, Value};

pub struct Body(Vec<u8>);

impl Body {
    /// `size` should be a little more than the whole will be.
    pub fn with_capacity(size: usize) -> Self {
        Self(Vec::with_capacity(size))
    }

    /// Appends JSON syntax, or JSON that is already serialised.
    pub fn raw(&mut self, json: &str) -> &mut Self {
        self.0.extend_from_slice(json.as_bytes());
        self
    }

    pub fn value(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self {
        serde_json::to_writer(&mut self.0, value).expect("writing to memory does not fail");
        self
    }

    /// Appends `,"name":value` for each.
    pub fn fields(&mut self, fields: &Map<String, Value>) -> &mut Self {
        for (name, value) in fields {
            self.raw(",").value(name).raw(":").value(value);
        }
        self
    }

    /// Opens the request, with the fields that every protocol has.
    pub fn begin(&mut self, model: &str, params: &Map<String, Value>, is_exact: bool) -> &mut Self {
        self.raw(r#"{"model":"#).value(model);
        if !is_exact {
            return self.raw(r#","stream":true"#).fields(params);
        }
        let mut params = params.clone();
        params.insert("temperature".into(), 0.into());
        self.raw(r#","stream":false"#).fields(&params)
    }

    /// Begins the next element of an array, with a comma unless it is the first.
    pub fn element(&mut self) -> &mut Self {
        if self.0.last() == Some(&b'[') { self } else { self.raw(",") }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}
