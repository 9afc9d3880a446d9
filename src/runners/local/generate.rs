//! Produces one reply, token by token.

use std::path::Path;
use std::sync::Arc;

use candle_core::{Device, Tensor};
use candle_transformers::generation::LogitsProcessor;
use llguidance::Matcher;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::chat::{Chat, split_calls};
use super::grammar::{Grammars, Vocabulary};
use super::network::Network;
use super::read_json;
use crate::domain::conversation::{Reply, Stop};
use crate::domain::fault::{Fault, FaultKind};
use crate::domain::money::Usage;
use crate::domain::text::Text;
use crate::error::{Error, Result};
use crate::runners::{TurnRequest, TurnResult, sound_calls};

const DEFAULT_OUTPUT_LIMIT: usize = 1024;
/// The prompt is read in pieces, which bounds memory and lets a cancelled call stop soon.
const PIECE_TOKENS: usize = 128;
/// A shared start shorter than this is not worth a snapshot.
const SHORTEST_SHARED_START: usize = 8;

/// Passes on a piece of the reply, and returns whether anyone still wants it.
type Say<'a> = &'a dyn Fn(String) -> bool;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sampling {
    temperature: Option<f64>,
    top_p: Option<f64>,
    seed: Option<u64>,
}

impl Sampling {
    pub fn from_params(params: &Map<String, Value>) -> Result<Self> {
        serde_json::from_value(params.clone().into()).map_err(|error| {
            Error::input(format!("bad parameter: {error}")).next("leave it out for a local model")
        })
    }
}

pub struct Generator {
    chat: Chat,
    blank: Network,
    window: usize,
    vocabulary: Arc<Vocabulary>,
    grammars: Grammars,
    end_tokens: Vec<u32>,
    sampler: LogitsProcessor,
    /// The network after reading the start that recent prompts share, and after the last prompt.
    /// The first serves the next row; the second, the same agent's next turn.
    snapshots: [Option<(Vec<u32>, Network)>; 2],
}

impl Generator {
    pub fn load(folder: &Path, sampling: Sampling, window: Option<u64>) -> Result<Self> {
        let config = read_json(folder, "config.json")?;
        let (blank, window) = Network::load(folder, &config, window)?;
        let chat = Chat::load(folder)?;
        let listed = [&read_json(folder, "generation_config.json")?, &config]
            .map(|file| file["eos_token_id"].clone());
        let listed = listed
            .iter()
            .flat_map(|ids| ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice));
        let end_tokens: Vec<u32> = chat
            .end_token
            .into_iter()
            .chain(listed.filter_map(|id| Some(id.as_u64()? as u32)))
            .collect();
        let size = config["vocab_size"].as_u64().unwrap_or(0) as usize;
        let vocabulary = Arc::new(Vocabulary::new(&chat.tokenizer, size, &end_tokens)?);
        let Sampling { temperature, top_p, seed } = sampling;
        Ok(Self {
            grammars: Grammars::new(vocabulary.clone())?,
            sampler: LogitsProcessor::new(
                seed.unwrap_or_else(|| fastrand::u64(..)),
                temperature,
                top_p,
            ),
            snapshots: [None, None],
            chat,
            blank,
            window,
            vocabulary,
            end_tokens,
        })
    }

    pub fn reply(&mut self, request: &TurnRequest, say: Say<'_>) -> TurnResult {
        let prompt =
            self.chat.prompt(request).map_err(|why| Fault::new(FaultKind::Rejected, why))?;
        let (length, window) = (prompt.len(), self.window);
        if length >= window {
            let why = format!(
                "the prompt has {length} tokens, but the model's context window holds {window}"
            );
            return Err(Fault::new(FaultKind::Overflow, why));
        }
        let tools = self.chat.offered_tools(request);
        let matcher =
            request.shape.as_ref().map(|shape| self.grammars.matcher(shape, tools)).transpose();
        let matcher = matcher.map_err(|why| {
            Fault::new(
                FaultKind::Fatal,
                format!("the local model cannot follow this schema: {why}"),
            )
        })?;
        let limit = request.max_output_tokens.map_or(DEFAULT_OUTPUT_LIMIT, |limit| limit as usize);

        let (network, scores, cached) = self.read_prompt(&prompt, say)?;
        let mut draft = Draft {
            network,
            scores,
            matcher,
            tokens: Vec::new(),
            bytes: Vec::new(),
            shown: 0,
            closing: 0,
        };
        let stop = self.write(&mut draft, limit.min(window - length), say)?;

        let text = String::from_utf8_lossy(&draft.bytes);
        let may_call = stop == Stop::Finished && !tools.is_empty();
        // Inside a JSON answer the tag is just text.
        let is_answer = draft.matcher.is_some() && !text.starts_with('<');
        let (text, calls) = if may_call && !is_answer {
            split_calls(&text)
        } else {
            (text.trim().to_owned(), Vec::new())
        };
        let usage = Usage {
            input_tokens: (length - cached) as u64,
            output_tokens: draft.tokens.len() as u64,
            cache_read_tokens: cached as u64,
            cache_write_tokens: 0,
        };
        Ok(Reply {
            calls: sound_calls(calls, request.turn),
            stop,
            usage: Some(usage),
            window: Some(window as u64),
            ..Reply::saying(Text::new(&text))
        })
    }

    /// Returns the network after the prompt, its scores, and how many tokens it did not need to read.
    fn read_prompt(
        &mut self,
        prompt: &[u32],
        say: Say<'_>,
    ) -> Result<(Network, Vec<f32>, usize), Fault> {
        // The last token is always read, since that is what yields scores.
        let start = &prompt[..prompt.len().saturating_sub(1)];
        let usable =
            self.snapshots.iter().flatten().filter(|(tokens, _)| start.starts_with(tokens));
        let (cached, mut network) = match usable.max_by_key(|(tokens, _)| tokens.len()) {
            Some((tokens, network)) => (tokens.len(), network.clone()),
            None => (0, self.blank.clone()),
        };
        let last_prompt = self.snapshots[1].take().map(|(tokens, _)| tokens).unwrap_or_default();
        let shared = last_prompt.iter().zip(start).take_while(|(a, b)| a == b).count();
        let mut read = cached;
        if shared >= cached + SHORTEST_SHARED_START {
            read_in_pieces(&mut network, &prompt[cached..shared], say)?;
            (self.snapshots[0], read) =
                (Some((prompt[..shared].to_vec(), network.clone())), shared);
        }
        let scores = read_in_pieces(&mut network, &prompt[read..], say)?;
        self.snapshots[1] = Some((prompt.to_vec(), network.clone()));
        Ok((network, scores, cached))
    }

    fn write(&mut self, draft: &mut Draft, limit: usize, say: Say<'_>) -> Result<Stop, Fault> {
        while draft.tokens.len() < limit {
            let token = self.choose(draft).map_err(broken)?;
            if self.end_tokens.contains(&token) {
                return Ok(Stop::Finished);
            }
            let mut new = vec![token];
            if let Some(matcher) = &mut draft.matcher {
                matcher.consume_token(token).map_err(broken)?;
                // Where the shape leaves no choice, the network reads several tokens at once.
                new.extend(matcher.consume_ff_tokens());
            }
            draft.bytes.extend(new.iter().flat_map(|&token| self.vocabulary.bytes(token)));
            draft.tokens.extend(&new);
            let whole =
                draft.bytes[draft.shown..].utf8_chunks().next().map_or("", |chunk| chunk.valid());
            draft.shown += whole.len();
            say(whole.to_owned());
            if draft.matcher.as_ref().is_some_and(Matcher::is_stopped) {
                return Ok(Stop::Finished);
            }
            if draft.tokens.len() < limit {
                draft.scores = read_in_pieces(&mut draft.network, &new, say)?;
            }
        }
        Ok(Stop::Length)
    }

    fn choose(&mut self, draft: &mut Draft) -> Result<u32, Box<dyn std::error::Error>> {
        let mut scores = std::mem::take(&mut draft.scores);
        if let Some(matcher) = &mut draft.matcher {
            let allowed = matcher.compute_mask_or_eos()?;
            forbid(&mut scores, |token| !allowed.is_allowed(token));
            // A small model can repeat itself for ever, so end the value that it is stuck in.
            draft.closing =
                if is_looping(&draft.tokens) { 2 } else { draft.closing.saturating_sub(1) };
            let is_one_of = |token, marks: &[u8]| matches!(self.vocabulary.bytes(token), [mark] if marks.contains(mark));
            let can_write = |marks: &&[u8]| allowed.iter().any(|token| is_one_of(token, marks));
            // Inside a string any letter is allowed, and only a quote gets out of it.
            let in_string = draft.closing > 0 && can_write(&&b"~"[..]);
            let ways_out: &[&[u8]] = if in_string { &[b"\""] } else { &[b"]}", b","] };
            if let Some(marks) =
                ways_out.iter().copied().filter(|_| draft.closing > 0).find(can_write)
            {
                forbid(&mut scores, |token| !is_one_of(token, marks));
            }
        }
        Ok(self.sampler.sample(&Tensor::new(scores, &Device::Cpu)?)?)
    }
}

/// A reply in the making.
struct Draft {
    network: Network,
    scores: Vec<f32>,
    matcher: Option<Matcher>,
    tokens: Vec<u32>,
    bytes: Vec<u8>,
    /// How many of `bytes` have been passed on.
    shown: usize,
    /// For how many more tokens a way out of a loop is forced: the value, then the list it is in.
    closing: u8,
}

fn forbid(scores: &mut [f32], forbidden: impl Fn(u32) -> bool) {
    for (_, score) in (0..).zip(scores).filter(|(token, _)| forbidden(*token)) {
        *score = f32::NEG_INFINITY;
    }
}

/// Whether the reply ends in the same run of tokens five times over, and 32 tokens at least.
fn is_looping(tokens: &[u32]) -> bool {
    (1..=tokens.len() / 5).any(|period| {
        let Some(from) = tokens.len().checked_sub((5 * period).max(32)) else { return false };
        tokens[from..].iter().zip(&tokens[from + period..]).all(|(a, b)| a == b)
    })
}

fn read_in_pieces(network: &mut Network, tokens: &[u32], say: Say<'_>) -> Result<Vec<f32>, Fault> {
    let mut scores = Vec::new();
    for piece in tokens.chunks(PIECE_TOKENS) {
        if !say(String::new()) {
            return Err(Fault::new(FaultKind::Withdrawn, "cancelled"));
        }
        scores = network.read(piece).map_err(broken)?;
    }
    Ok(scores)
}

fn broken(error: impl ToString) -> Fault {
    let error = error.to_string();
    Fault::new(
        FaultKind::Rejected,
        format!("the local model failed: {}", error.lines().next().unwrap_or_default()),
    )
}
