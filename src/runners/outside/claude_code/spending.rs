//! What a turn has cost, and how far it can pass a limit.
//!
//! Claude Code checks its limit after each model call, so the last call comes on top. That call
//! sends again what the session held before the turn, and what the turn has added, and it sends the
//! newest tool results. [`overshoot`] covers the first and the last, and [`stop_at`] the second.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::wire::{ModelUsage, Summary};
use crate::domain::fault::Spent;
use crate::domain::money::{Usage, Usd};
use crate::domain::outside::Briefing;
use crate::domain::plan::{Model, Price};
use crate::limits::Pricing;
use crate::runners::TurnRequest;

/// Its own system prompt and tools, which take about 30 KB.
const BUILT_IN_TOKENS: u64 = 12_000;
/// The most that one `Read` gives. It is an allowance: a reply can call several tools.
const TOOL_RESULT_TOKENS: u64 = 25_000;
/// Its own is up to 128,000 tokens, which alone would cost dollars.
const OUTPUT_CAP: u32 = 8192;

/// For an alias, or a model newer than the price list: the dearest of its family that is current.
const PRICED_LIKE: [(&str, &str); 4] = [
    ("haiku", "claude-haiku-4-5"),
    ("sonnet", "claude-sonnet-4-5"),
    ("opus", "claude-opus-4-5"),
    ("", "claude-fable-5"),
];

/// What one turn of a session leaves for the next.
#[derive(Default, Serialize, Deserialize)]
pub struct Carry {
    total: Tally,
    /// The input of its newest model call.
    context_tokens: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Tally {
    usage: Usage,
    cost: Usd,
}

impl Carry {
    pub fn of(briefing: &Briefing) -> Self {
        let carried = briefing.session.as_ref().and_then(|session| session.carry.as_ref());
        carried.and_then(|json| json.read().ok()).unwrap_or_default()
    }

    /// `usage` is as the Messages API gives it.
    pub fn note_call(&mut self, usage: &Value) {
        let inputs = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
        let counts = inputs.iter().filter_map(|field| usage[field].as_u64());
        self.context_tokens = counts.fold(0, u64::saturating_add);
    }

    pub fn settle(&mut self, summary: &Summary, model: &Model) -> Spent {
        let before = self.total;
        let total = summary.session_usage.as_ref().map(Tally::of);
        self.total = total.unwrap_or(before);
        // The turn's own figures are right even if the session was used elsewhere in between.
        let turn = summary.turn_usage.as_ref().map(Tally::of);
        let turn = turn.or(total.map(|total| total.since(before)));
        let cost = turn.map(|turn| turn.cost).filter(|_| !has_own_price(model));
        Spent { usage: turn.map(|turn| turn.usage), cost }
    }
}

impl Tally {
    fn of(models: &BTreeMap<String, ModelUsage>) -> Self {
        let mut tally = Self::default();
        for used in models.values() {
            tally.cost += Usd::from_dollars(used.cost_usd).unwrap_or_default();
            tally.usage += Usage {
                input_tokens: used.input_tokens,
                output_tokens: used.output_tokens,
                cache_read_tokens: used.cache_read_input_tokens,
                cache_write_tokens: used.cache_creation_input_tokens,
            };
        }
        tally
    }

    fn since(self, before: Self) -> Self {
        // Totals that have fallen were started afresh.
        if self.cost < before.cost {
            return self;
        }
        let more =
            |count: fn(&Usage) -> u64| count(&self.usage).saturating_sub(count(&before.usage));
        let usage = Usage {
            input_tokens: more(|usage| usage.input_tokens),
            output_tokens: more(|usage| usage.output_tokens),
            cache_read_tokens: more(|usage| usage.cache_read_tokens),
            cache_write_tokens: more(|usage| usage.cache_write_tokens),
        };
        Self { usage, cost: self.cost - before.cost }
    }
}

/// Claude Code knows only Anthropic's prices, so its figures and its limit do not hold for these.
fn has_own_price(model: &Model) -> bool {
    matches!(model.price, Some(Price::Flat(_)))
}

pub fn output_cap(model: &Model) -> u32 {
    model.max_output_tokens.unwrap_or(OUTPUT_CAP)
}

/// In dollars, for `--max-budget-usd`, which must be above zero. If the cache has lapsed, as it does
/// while a person thinks, the last call pays a second time for all that the turn has added.
pub fn stop_at(limit: Usd) -> f64 {
    (limit.dollars() / 2.0).max(1e-9)
}

/// One call with nothing in the cache, and a reply as long as it may be.
pub fn overshoot(model: &Model, request: &TurnRequest) -> Option<Usd> {
    if has_own_price(model) {
        return None;
    }
    let briefing = &request.outside.as_ref()?.briefing;
    let output = u64::from(output_cap(model));
    let Briefing { static_context, dynamic_context, prompt, .. } = briefing;
    let schema = request.shape.as_ref().map_or(0, |shape| shape.schema_text().len());
    // No token is shorter than a byte.
    let told = (static_context.len() + dynamic_context.len() + prompt.len() + schema) as u64;
    let held = Carry::of(briefing).context_tokens.max(BUILT_IN_TOKENS);
    let input = held.saturating_add(told + output + TOOL_RESULT_TOKENS);
    pricing(model)?.worst_case(input, output, SystemTime::now())
}

fn pricing(model: &Model) -> Option<Pricing> {
    Pricing::of(model).or_else(|| {
        let (_, id) = PRICED_LIKE.iter().find(|(family, _)| model.id.contains(family))?;
        let price = Some(Price::Listed { provider: "anthropic".into() });
        Pricing::of(&Model { id: (*id).into(), price, ..model.clone() })
    })
}
