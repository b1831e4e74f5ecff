//! A model's shape from its Hugging Face `config.json`.

use serde_json::Value;

use super::model::{Attention, Experts, Format, Linear, Model, SlidingWindow};
use crate::text::quote_constants;
use crate::units::{Complaint, complaint};

/// Architectures whose configs have been checked against their published sizes, or that name
/// their shapes as those do.
const KNOWN: [&str; 16] = [
    "llama",
    "llama4_text",
    "mistral",
    "mixtral",
    "qwen2",
    "qwen2_moe",
    "qwen3",
    "qwen3_moe",
    "deepseek_v2",
    "deepseek_v3",
    "kimi_k2",
    "gpt_oss",
    "gemma3_text",
    "phi3",
    "gemma2",
    "qwen3_next",
];
/// Parts of the names of keys that describe layers which are not modelled.
const UNMODELLED: [(&str, &str); 9] = [
    ("linear_attn", "linear attention of another kind than Qwen3-Next's"),
    ("attn_type_list", "linear attention of another kind than Qwen3-Next's"),
    ("mamba_d_", "state-space layers"),
    ("mamba_num_heads", "state-space layers"),
    ("state_size", "state-space layers"),
    ("index_topk", "sparse attention"),
    ("block_configs", "layers of several shapes"),
    ("num_kv_shared_layers", "layers that share their KV"),
    ("encoder_layers", "an encoder"),
];
/// Where a multimodal config keeps that of its language model.
const NESTED: [&str; 4] = ["/text_config", "/llm_config", "/language_config", "/thinker_config/text_config"];
const LAYER_TYPES: [&str; 4] = ["full_attention", "sliding_attention", "chunked_attention", "linear_attention"];
const INSTEAD: &str = "choose another model, or state step times in [timing]";
const LARGEST: u64 = 1 << 24;

pub struct Config {
    pub model: Model,
    /// Its `model_type`, if that is not one whose layers we know.
    pub unknown_type: Option<String>,
}

/// The keys of the language model, which a multimodal config nests.
struct Keys<'a> {
    text: &'a Value,
    kind: &'a str,
}

/// `beside` is a `hf_quant_config.json`. `weights` takes the place of the checkpoint's format.
pub fn read_config(
    source: &str,
    json: &str,
    beside: Option<&str>,
    weights: Option<Format>,
) -> Result<Config, Complaint> {
    let parse = |json| {
        let json = serde_json::from_str::<Value>(&quote_constants(json)).map_err(|error| error.to_string());
        let json = json.and_then(|json| if json.is_object() { Ok(json) } else { Err("there is no object".to_owned()) });
        json.map_err(|fault| complaint(fault, "give the model's config.json, as it is on Hugging Face"))
    };
    let mut top = parse(json)?;
    if let Some(beside) = beside.filter(|_| top["quantization_config"].is_null()) {
        top["quantization_config"] = parse(beside)?["quantization"].take();
    }
    let text = NESTED.iter().find_map(|place| top.pointer(place).filter(|keys| keys.is_object())).unwrap_or(&top);
    let kind = [&text["model_type"], &top["model_type"], &top["architectures"][0]].into_iter().find_map(Value::as_str);
    let keys = Keys { text, kind: kind.unwrap_or("unnamed") };
    // In MiniMax's `attn_type_list`, 1 is full attention.
    let is_all_full = |value: &Value| value.as_array().is_some_and(|kinds| kinds.iter().all(|kind| *kind == 1));
    let is_on = |(_, value): &(&String, &Value)| !value.is_null() && **value != 0 && !is_all_full(value);
    for (name, _) in text.as_object().into_iter().flatten().filter(is_on) {
        if let Some((_, what)) = UNMODELLED.iter().find(|(part, _)| name.contains(part)) {
            return Err(complaint(format!("{} has {what} ({name}), which is not modelled", keys.kind), INSTEAD));
        }
    }
    if let Some(kind) = keys.layer_types().iter().find(|kind| !LAYER_TYPES.iter().any(|known| *kind == known)) {
        return Err(complaint(format!("{} has layers of type {kind}, which are not modelled", keys.kind), INSTEAD));
    }

    // Gemma 3 leaves out what equals the defaults of its class in Transformers.
    let is_gemma = keys.kind == "gemma3_text";
    let (layers, hidden) = (keys.needed("num_hidden_layers", None)?, keys.needed("hidden_size", None)?);
    let experts = keys.experts(layers)?;
    let linear = keys.linear(layers)?;
    let has_dense_layers = experts.is_none_or(|experts| experts.layers < layers);
    let model = Model {
        source: source.to_owned(),
        layers,
        hidden,
        mlp_width: if has_dense_layers { keys.needed("intermediate_size_mlp|intermediate_size", None)? } else { 0 },
        vocabulary: keys.needed("vocab_size", is_gemma.then_some(262_144))?,
        context: keys.needed("max_position_embeddings", is_gemma.then_some(131_072))?,
        tied: [text, &top]
            .iter()
            .find_map(|keys| keys["tie_word_embeddings"].as_bool())
            .unwrap_or(keys.kind.starts_with("gemma")),
        weights: weights.map_or_else(|| format(&top, text), Ok)?,
        attention: keys.attention(hidden)?,
        window: keys.window(layers - linear.map_or(0, |linear| linear.layers))?,
        linear,
        experts,
    };
    Ok(Config { model, unknown_type: (!KNOWN.contains(&keys.kind)).then(|| keys.kind.to_owned()) })
}

/// A quantized checkpoint's `torch_dtype` is only that of its activations.
fn format(top: &Value, text: &Value) -> Result<Format, Complaint> {
    let Some(quantization) =
        [top, text].into_iter().find_map(|keys| keys.get("quantization_config").filter(|value| !value.is_null()))
    else {
        let is_fp16 = [top, text].iter().any(|keys| keys["torch_dtype"] == "float16" || keys["dtype"] == "float16");
        return Ok(if is_fp16 { Format::Fp16 } else { Format::Bf16 });
    };
    let method = ["quant_algo", "quant_method"]
        .iter()
        .find_map(|key| quantization[key].as_str())
        .unwrap_or_default()
        .to_lowercase();
    let weights = &quantization["config_groups"]["group_0"]["weights"];
    match (method.as_str(), quantization["bits"].as_u64().or(weights["num_bits"].as_u64()), weights["type"] == "float")
    {
        ("mxfp4", ..) => Ok(Format::Mxfp4),
        ("nvfp4", ..) | (_, Some(4), true) => Ok(Format::Nvfp4),
        ("fp8" | "fbgemm_fp8", ..) | (_, Some(8), true) => Ok(Format::Fp8),
        (_, Some(4), false) => Ok(Format::Int4),
        _ => Err(complaint(
            format!("its quantization ({method}) is not known"),
            "give the nearest format as model.weights",
        )),
    }
}

impl Keys<'_> {
    /// The first of some names, separated by `|`, that has a value.
    fn count(&self, names: &str) -> Result<Option<u32>, Complaint> {
        let Some(name) = names.split('|').find(|name| !self.text[name].is_null()) else { return Ok(None) };
        let count =
            self.text[name].as_f64().filter(|count| count.fract() == 0.0 && (0.0..=LARGEST as f64).contains(count));
        let count = count.map(|count| Some(count as u32));
        count.ok_or_else(|| {
            complaint(format!("{name} is {}", self.text[name]), format!("make it a whole number up to {LARGEST}"))
        })
    }

    fn positive(&self, names: &str) -> Result<Option<u32>, Complaint> {
        Ok(self.count(names)?.filter(|&count| count > 0))
    }

    fn needed(&self, names: &str, default: Option<u32>) -> Result<u32, Complaint> {
        let name = names.rsplit('|').next().unwrap_or(names);
        self.positive(names)?.or(default).ok_or_else(|| {
            complaint(format!("{} has no {name}", self.kind), "add it, or give the config.json of a language model")
        })
    }

    fn attention(&self, hidden: u32) -> Result<Attention, Complaint> {
        let is_gemma = self.kind == "gemma3_text";
        let heads = self.needed("num_attention_heads", is_gemma.then_some(8))?;
        // With latent attention, `num_key_value_heads` does not describe the cache.
        Ok(match self.positive("kv_lora_rank")? {
            Some(kv_rank) => Attention::Latent {
                heads,
                kv_rank,
                query_rank: self.count("q_lora_rank")?.unwrap_or(0),
                nope_dim: self.needed("qk_nope_head_dim", None)?,
                rope_dim: self.needed("qk_rope_head_dim", None)?,
                value_dim: self.needed("v_head_dim", None)?,
            },
            None => Attention::Grouped {
                heads,
                kv_heads: self.needed("num_key_value_heads", Some(if is_gemma { 4 } else { heads }))?,
                head_dim: self.needed("head_dim", Some(if is_gemma { 256 } else { hidden.div_ceil(heads) }))?,
            },
        })
    }

    fn layer_types(&self) -> &[Value] {
        self.text["layer_types"].as_array().map_or(&[], Vec::as_slice)
    }

    fn linear(&self, layers: u32) -> Result<Option<Linear>, Complaint> {
        let count = match self.layer_types() {
            [] if self.text["linear_num_value_heads"].is_null() => 0,
            [] => layers - layers / self.needed("full_attention_interval", Some(4))?,
            types => types.iter().filter(|kind| *kind == "linear_attention").count() as u32,
        };
        if count == 0 {
            return Ok(None);
        }
        if count >= layers || self.text["linear_num_value_heads"].is_null() {
            let fault =
                format!("{} has linear attention of another kind than Qwen3-Next's, which is not modelled", self.kind);
            return Err(complaint(fault, INSTEAD));
        }
        Ok(Some(Linear {
            layers: count,
            key_heads: self.needed("linear_num_key_heads", None)?,
            key_dim: self.needed("linear_key_head_dim", None)?,
            value_heads: self.needed("linear_num_value_heads", None)?,
            value_dim: self.needed("linear_value_head_dim", None)?,
            convolution: self.needed("linear_conv_kernel_dim", Some(4))?,
        }))
    }

    /// `layers` are those with attention.
    fn window(&self, layers: u32) -> Result<Option<SlidingWindow>, Complaint> {
        let tokens =
            self.positive("attention_chunk_size|sliding_window")?.filter(|_| self.text["use_sliding_window"] != false);
        let Some(tokens) = tokens else { return Ok(None) };
        let full = match (self.text["layer_types"].as_array(), self.kind) {
            (Some(types), _) => types.iter().filter(|kind| *kind == "full_attention").count() as u32,
            (None, "gemma3_text") => layers / self.needed("sliding_window_pattern", Some(6))?,
            (None, "gemma2") => layers / 2,
            (None, "llama4_text") => layers / 4,
            (None, _) => match self.positive("sliding_window_pattern")? {
                Some(every) => layers / every,
                None => self.count("max_window_layers")?.unwrap_or(0),
            },
        };
        let chunked = !self.text["attention_chunk_size"].is_null();
        Ok((full < layers).then(|| SlidingWindow { tokens, layers: layers - full, chunked }))
    }

    fn experts(&self, layers: u32) -> Result<Option<Experts>, Complaint> {
        let Some(count) = self.positive("n_routed_experts|num_local_experts|moe_num_experts|num_experts")? else {
            return Ok(None);
        };
        let width = self.needed("moe_intermediate_size|intermediate_size", None)?;
        let shared = self.count("n_shared_experts|num_shared_experts")?.unwrap_or((self.kind == "llama4_text").into());
        let every = self.needed("moe_layer_freq|decoder_sparse_step|interleave_moe_layer_step", Some(1))?;
        let listed_dense = self.text["mlp_only_layers"].as_array().map_or(0, Vec::len) as u32;
        let experts = Experts {
            count,
            active: self.needed("experts_per_token|moe_k|moe_topk|num_experts_per_tok", None)?,
            width,
            shared_width: self.count("shared_expert_intermediate_size")?.unwrap_or(shared.saturating_mul(width)),
            layers: (layers.saturating_sub(self.count("first_k_dense_replace")?.unwrap_or(0)) / every)
                .saturating_sub(listed_dense),
            node_limit: self
                .positive("topk_group")?
                .filter(|&groups| self.text["n_group"].as_u64() > Some(groups.into())),
        };
        if experts.active > count {
            return Err(complaint("num_experts_per_tok is more than the number of experts", "correct one of the two"));
        }
        Ok(Some(experts).filter(|experts| experts.layers > 0))
    }
}
