//! OpenAI's Responses API.

use std::sync::Arc;
use std::time::Duration;

use crate::domain::plan::Model;
use crate::error::{Error, Result};
use crate::runners::TurnRunner;

pub fn build(_model: &Model, _idle: Duration) -> Result<Arc<dyn TurnRunner>> {
    Err(Error::input("this back end is not built yet"))
}
