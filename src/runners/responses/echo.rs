//! What a reply's [`echo`](crate::domain::conversation::Reply::echo) holds: its items, in order.
//!
//! No other runner can read a list of these as its own echo, nor the other way round.

use serde::{Deserialize, Serialize};

use crate::domain::text::Json;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Slot {
    /// An item to send back as it is.
    Reasoning(Json),
    /// Where the reply's text goes. Newer models label it as commentary or as the final answer.
    Text { phase: Option<String> },
    /// Where the reply's next call goes.
    Call,
}
