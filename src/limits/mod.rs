//! What a call needs before it is sent: a place at its endpoint, and money.

mod budget;
mod gate;
mod prices;
mod turnstile;

pub use budget::{Budget, Hold};
pub use gate::{Gate, Gates};
pub use prices::Pricing;
