//! The neural network: one of candle's implementations, chosen by the model's `config.json`.

use std::path::Path;

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::{llama, qwen2, qwen3};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::hub::weight_files;
use crate::error::{Error, Result};

/// Memory for attention grows with the window, and a CPU is too slow for more than this anyway.
const MAX_WINDOW: u64 = 32_768;

pub enum Family {
    Llama,
    Qwen2,
    Qwen3,
}

pub fn family(config: &Value) -> Result<Family> {
    let unsupported = |what: String| {
        Err(Error::input(what).next("choose an unquantised Llama- or Qwen-family model, or serve this one with llama.cpp or Ollama"))
    };
    match config["model_type"].as_str() {
        _ if config.is_null() => unsupported("it has no config.json".into()),
        _ if !config["quantization_config"].is_null() => {
            unsupported("its weights are quantised".into())
        }
        Some("llama") => Ok(Family::Llama),
        Some("qwen2") => Ok(Family::Qwen2),
        Some("qwen3") => Ok(Family::Qwen3),
        other => unsupported(format!(
            "models of type `{}` cannot run in process",
            other.unwrap_or("unknown")
        )),
    }
}

/// The weights together with what they have read so far. A clone shares the weights, so it is a
/// cheap snapshot to go on from.
#[derive(Clone)]
pub struct Network {
    model: Model,
    position: usize,
}

#[derive(Clone)]
enum Model {
    Llama(llama::Llama, llama::Cache),
    Qwen2(qwen2::ModelForCausalLM),
    Qwen3(qwen3::ModelForCausalLM),
}

impl Network {
    /// Also returns the window, which is at most `window` if that is given.
    pub fn load(folder: &Path, config: &Value, window: Option<u64>) -> Result<(Self, usize)> {
        let family = family(config)?;
        let trained = config["max_position_embeddings"].as_u64().unwrap_or(MAX_WINDOW);
        let window = window.unwrap_or(MAX_WINDOW).min(trained);
        let config = completed(config.clone(), window);
        let files: Vec<_> = weight_files(folder)?.iter().map(|file| folder.join(file)).collect();
        let load = || -> Result<Model, Box<dyn std::error::Error>> {
            // SAFETY: the map is only read while loading, and model files are replaced, not edited.
            let weights =
                unsafe { VarBuilder::from_mmaped_safetensors(&files, DType::F32, &Device::Cpu)? };
            Ok(match family {
                Family::Llama => {
                    let config = read::<llama::LlamaConfig>(config)?.into_config(false);
                    let cache = llama::Cache::new(true, DType::F32, &config, &Device::Cpu)?;
                    Model::Llama(llama::Llama::load(weights, &config)?, cache)
                }
                Family::Qwen2 => {
                    Model::Qwen2(qwen2::ModelForCausalLM::new(&read(config)?, weights)?)
                }
                Family::Qwen3 => {
                    Model::Qwen3(qwen3::ModelForCausalLM::new(&read(config)?, weights)?)
                }
            })
        };
        let model = load().map_err(|error| {
            let error = error.to_string();
            Error::input(format!(
                "cannot load the weights: {}",
                error.lines().next().unwrap_or_default()
            ))
            .next("the folder needs config.json, tokenizer.json and safetensors weights")
        })?;
        Ok((Self { model, position: 0 }, window as usize))
    }

    /// Reads `tokens`, and returns a score for each token that could come next.
    pub fn read(&mut self, tokens: &[u32]) -> candle_core::Result<Vec<f32>> {
        let input = Tensor::new(tokens, &Device::Cpu)?.unsqueeze(0)?;
        let scores = match &mut self.model {
            Model::Llama(model, cache) => model.forward(&input, self.position, cache),
            Model::Qwen2(model) => model.forward(&input, self.position),
            Model::Qwen3(model) => model.forward(&input, self.position),
        };
        self.position += tokens.len();
        scores?.flatten_all()?.to_vec1()
    }
}

fn read<T: DeserializeOwned>(config: Value) -> Result<T, String> {
    serde_json::from_value(config).map_err(|error| format!("config.json: {error}"))
}

/// Fills in what candle requires and published files leave out or have moved.
fn completed(mut config: Value, window: u64) -> Value {
    let rope = config["rope_parameters"].clone();
    let is_scaled = rope["rope_type"].as_str().is_some_and(|kind| kind != "default");
    let defaults = [
        ("rope_theta", rope.get("rope_theta").cloned().unwrap_or(10_000.0.into())),
        ("rope_scaling", if is_scaled { rope } else { Value::Null }),
        ("sliding_window", window.into()),
        ("use_sliding_window", false.into()),
        ("max_window_layers", config["num_hidden_layers"].clone()),
        ("attention_bias", false.into()),
        ("tie_word_embeddings", false.into()),
    ];
    for (key, default) in defaults {
        if config[key].is_null() {
            config[key] = default;
        }
    }
    config["max_position_embeddings"] = window.into();
    config
}
