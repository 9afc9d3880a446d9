//! What a turn has used. Tokens come with each prompt's end, and cost as the session's total.

use serde::Deserialize;
use serde_json::Value;

use crate::domain::fault::Spent;
use crate::domain::money::{Usage, Usd};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tokens {
    input_tokens: u64,
    output_tokens: u64,
    total_tokens: Option<u64>,
    thought_tokens: Option<u64>,
    cached_read_tokens: Option<u64>,
    cached_write_tokens: Option<u64>,
}

pub struct Spending {
    /// `None` once any model call has gone uncounted.
    usage: Option<Usage>,
    cost_before: Usd,
    cost_now: Option<Usd>,
}

impl Spending {
    pub fn after(cost_before: Usd) -> Self {
        Self { usage: Some(Usage::default()), cost_before, cost_now: None }
    }

    pub fn add_tokens(&mut self, reported: &Value) {
        let more = Tokens::deserialize(reported).ok().map(|tokens| tokens.usage());
        // No call is free of tokens, so zeros mean that it does not know.
        match (&mut self.usage, more.filter(|more| *more != Usage::default())) {
            (Some(usage), Some(more)) => *usage += more,
            _ => self.lose_count(),
        }
    }

    pub fn lose_count(&mut self) {
        self.usage = None;
    }

    /// Returns the session's total if it is in dollars. Zero stands for an unknown price.
    pub fn note_total(&mut self, cost: &Value) -> Option<Usd> {
        let dollars = cost["amount"].as_f64().filter(|it| *it > 0.0 && cost["currency"] == "USD");
        let total = Usd::from_dollars(dollars?)?;
        // Some agents count from nothing in each process.
        if total < self.cost_before {
            self.cost_before = Usd::ZERO;
        }
        self.cost_now = Some(total);
        self.cost_now
    }

    pub fn spent(&self) -> Spent {
        Spent { usage: self.usage, cost: self.cost_now.map(|total| total - self.cost_before) }
    }
}

impl Tokens {
    fn usage(&self) -> Usage {
        let cache_read_tokens = self.cached_read_tokens.unwrap_or(0);
        let cache_write_tokens = self.cached_write_tokens.unwrap_or(0);
        // Agents differ on whether input includes what was cached. The total tells which.
        let includes_cached =
            self.total_tokens == self.input_tokens.checked_add(self.output_tokens);
        let counted_twice =
            if includes_cached { cache_read_tokens.saturating_add(cache_write_tokens) } else { 0 };
        Usage {
            input_tokens: self.input_tokens.saturating_sub(counted_twice),
            output_tokens: self.output_tokens.saturating_add(self.thought_tokens.unwrap_or(0)),
            cache_read_tokens,
            cache_write_tokens,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn cached_tokens_count_once_however_they_are_reported() {
        for (agent, input) in [("gemini", 100), ("opencode", 70)] {
            let mut spending = Spending::after(Usd::ZERO);
            spending.add_tokens(&json!({
                "inputTokens": input, "outputTokens": 10, "cachedReadTokens": 30, "totalTokens": 110,
            }));
            let usage = spending.spent().usage.unwrap();
            assert_eq!((usage.input_tokens, usage.cache_read_tokens), (70, 30), "{agent}");
        }
    }
}
