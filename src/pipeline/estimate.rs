//! What a pipeline would do and roughly cost, worked out without running it.

use serde::Serialize;

/// A guess for English prose. Other scripts and code take more tokens.
const BYTES_PER_TOKEN: u64 = 4;
/// What a request's own framing adds.
const TOKENS_PER_CALL: u64 = 8;
/// A guess for an answer, unless the output limit is lower.
const OUTPUT_TOKENS: u64 = 250;

/// A rough forecast: one call for each item, on the first model of the ladder.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    /// A pipeline's top-level steps, in the order written. Empty for `ask` and `map`.
    pub steps: Vec<PlannedStep>,
    /// How many items there are.
    pub items: u64,
    /// The ladder's models.
    pub models: Vec<String>,
    /// The URLs that data would be sent to.
    pub hosts: Vec<String>,
    /// The tools that agents would have.
    pub tools: Vec<String>,
    /// Guessed from the prompts' lengths.
    pub input_tokens: u64,
    /// Assumed; a sample measures it.
    pub output_tokens: u64,
    /// `None` if the model's price is not known.
    pub cost_usd: Option<f64>,
    /// The first item's prompt, as the model would see it.
    pub first_prompt: Option<String>,
}

impl Estimate {
    pub(crate) fn add_item(&mut self, input_bytes: usize, output_limit: Option<u32>) {
        self.items += 1;
        self.input_tokens += (input_bytes as u64).div_ceil(BYTES_PER_TOKEN) + TOKENS_PER_CALL;
        self.output_tokens +=
            output_limit.map_or(OUTPUT_TOKENS, |limit| OUTPUT_TOKENS.min(limit.into()));
    }
}

/// One step of a pipeline, as far as can be told before it runs.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct PlannedStep {
    /// Its name.
    pub name: String,
    /// `prompt`, `run`, `approve`, `group` or `uses`.
    pub kind: &'static str,
    /// The steps beside it that it waits for.
    pub needs: Vec<String>,
    /// `None` if that depends on an earlier step.
    pub items: Option<u64>,
    /// Its ladder.
    pub models: Vec<String>,
    /// The tools that its agents have.
    pub tools: Vec<String>,
    /// Its command, and those of its checks and its worktree's setup, as they are written.
    pub commands: Vec<String>,
    /// In a few words each: its condition, rounds, worktree, merge and output file.
    pub notes: Vec<String>,
    /// For one call per item on the first rung, if the price and the items are known.
    pub cost_usd: Option<f64>,
    /// A group's own.
    pub steps: Vec<PlannedStep>,
}
