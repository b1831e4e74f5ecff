//! A model's shape from its Hugging Face `config.json`.

use serde_json::Value;
use ttft_sim::cost::layers::{GatedDeltaNet, Gqa, Layer, LayerGroup, Mla, SlidingWindow};
use ttft_sim::cost::{Experts, Format, Model};

use super::json::values;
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
        let json = values(json).and_then(|values| match <[Value; 1]>::try_from(values) {
            Ok([json]) if json.is_object() => Ok(json),
            _ => Err("there is not one object".to_owned()),
        });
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
    let has_dense_layers = experts.is_none_or(|experts| experts.layers < layers);
    let model = Model {
        source: source.to_owned(),
        hidden,
        mlp_width: if has_dense_layers { keys.needed("intermediate_size_mlp|intermediate_size", None)? } else { 0 },
        vocabulary: keys.needed("vocab_size", is_gemma.then_some(262_144))?,
        context: keys.needed("max_position_embeddings", is_gemma.then_some(131_072))?,
        tied: [text, &top]
            .iter()
            .find_map(|keys| keys["tie_word_embeddings"].as_bool())
            .unwrap_or(keys.kind.starts_with("gemma")),
        weights: weights.map_or_else(|| format(&top, text), Ok)?,
        layers: keys.layers(layers, hidden)?,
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

    /// The groups of so many layers in all: those with full attention, those with a window, and linear ones.
    fn layers(&self, count: u32, hidden: u32) -> Result<Vec<LayerGroup>, Complaint> {
        let linear = self.linear(count)?;
        let attending = count - linear.map_or(0, |group| group.count);
        let layer = self.attention(hidden, linear.is_some())?;
        let local = self.window(attending)?.map(|(count, window)| LayerGroup { count, layer, window: Some(window) });
        let global = LayerGroup { count: attending - local.map_or(0, |group| group.count), layer, window: None };
        Ok([Some(global), local, linear].into_iter().flatten().filter(|group| group.count > 0).collect())
    }

    fn attention(&self, hidden: u32, gated: bool) -> Result<Layer, Complaint> {
        let is_gemma = self.kind == "gemma3_text";
        let heads = self.needed("num_attention_heads", is_gemma.then_some(8))?;
        // With latent attention, `num_key_value_heads` does not describe the cache.
        Ok(match self.positive("kv_lora_rank")? {
            Some(kv_rank) => Layer::Mla(Mla {
                heads,
                kv_rank,
                query_rank: self.count("q_lora_rank")?.unwrap_or(0),
                nope_dim: self.needed("qk_nope_head_dim", None)?,
                rope_dim: self.needed("qk_rope_head_dim", None)?,
                value_dim: self.needed("v_head_dim", None)?,
            }),
            None => Layer::Gqa(Gqa {
                heads,
                gated,
                kv_heads: self.needed("num_key_value_heads", Some(if is_gemma { 4 } else { heads }))?,
                head_dim: self.needed("head_dim", Some(if is_gemma { 256 } else { hidden.div_ceil(heads) }))?,
            }),
        })
    }

    fn layer_types(&self) -> &[Value] {
        self.text["layer_types"].as_array().map_or(&[], Vec::as_slice)
    }

    fn linear(&self, layers: u32) -> Result<Option<LayerGroup>, Complaint> {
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
        let layer = Layer::GatedDeltaNet(GatedDeltaNet {
            key_heads: self.needed("linear_num_key_heads", None)?,
            key_dim: self.needed("linear_key_head_dim", None)?,
            value_heads: self.needed("linear_num_value_heads", None)?,
            value_dim: self.needed("linear_value_head_dim", None)?,
            convolution: self.needed("linear_conv_kernel_dim", Some(4))?,
        });
        Ok(Some(LayerGroup { count, layer, window: None }))
    }

    /// How many of the `layers` with attention have a window, and that window.
    fn window(&self, layers: u32) -> Result<Option<(u32, SlidingWindow)>, Complaint> {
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
        Ok((full < layers).then(|| (layers - full, SlidingWindow { tokens, chunked })))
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::presets::MODELS;

    fn config(keys: &str) -> Result<Model, String> {
        read_config("config.json", &format!("{{ {keys} }}"), None, None).map(|config| config.model)
    }

    const SMALL: &str = r#""num_hidden_layers": 12, "hidden_size": 1024, "num_attention_heads": 8, "intermediate_size": 4096,
    "vocab_size": 1000, "max_position_embeddings": 2048"#;

    #[test]
    fn a_latent_config_gives_the_preset() {
        let keys = r#""model_type": "deepseek_v3", "num_hidden_layers": 61, "first_k_dense_replace": 3, "hidden_size": 7168,
        "intermediate_size": 18432, "moe_intermediate_size": 2048, "n_routed_experts": 256, "n_shared_experts": 1,
        "num_experts_per_tok": 8, "n_group": 8, "topk_group": 4, "num_attention_heads": 128, "num_key_value_heads": 128,
        "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
        "vocab_size": 129280, "max_position_embeddings": 163840, "torch_dtype": "bfloat16",
        "quantization_config": { "quant_method": "fp8" }"#;
        assert_eq!(config(keys), Ok(Model { source: "config.json".to_owned(), ..MODELS["deepseek-r1"].clone() }));
    }

    #[test]
    fn a_configs_traps_are_read_rightly() {
        let has_window = |group: &LayerGroup| f64::from(u8::from(group.window.is_some()));
        let with = |keys: &str| config(&format!("{SMALL}, {keys}")).unwrap();
        assert_eq!(
            with(r#""head_dim": 64, "num_key_value_heads": 2"#).layers[0].layer,
            Layer::Gqa(Gqa { heads: 8, kv_heads: 2, head_dim: 64, gated: false })
        );
        assert_eq!(with(r#""sliding_window": 512, "use_sliding_window": false"#).window_tokens(), 0);
        assert_eq!(with(r#""sliding_window": 512"#).sum(has_window), 12.0);
        assert_eq!(with(r#""sliding_window": 512, "model_type": "gemma3_text""#).sum(has_window), 10.0);
        assert_eq!(with(r#""attention_chunk_size": 512, "model_type": "llama4_text""#).sum(has_window), 9.0);
        for name in ["n_routed_experts", "num_local_experts", "num_experts"] {
            // Attention has 4 matrices of 1,024², an expert 3 of 1,024 × 4,096, and the router 16 rows.
            let model = with(&format!(r#""{name}": 16, "num_experts_per_tok": 2, "tie_word_embeddings": true"#));
            assert_eq!(model.active_params(), 1024.0 * (1000.0 + 12.0 * (4.0 * 1024.0 + 2.0 * 3.0 * 4096.0 + 16.0)));
        }
        assert_eq!(with(r#""quantization_config": { "quant_method": "awq", "bits": 4 }"#).weights, Format::Int4);
        assert_eq!(
            config(&format!(r#""text_config": {{ {SMALL} }}, "torch_dtype": "float16""#)).unwrap().weights,
            Format::Fp16
        );
    }

    #[test]
    fn a_config_that_cannot_be_modelled_is_refused_by_name() {
        for (keys, words) in [
            (r#""layer_types": ["full_attention", "linear_attention"]"#, "linear attention"),
            (r#""head_dim": -1"#, "head_dim"),
            (r#""layer_types": ["full_attention", "conv"]"#, "conv"),
            (r#""num_experts": 8"#, "num_experts_per_tok"),
        ] {
            assert!(config(&format!("{SMALL}, {keys}")).unwrap_err().contains(words), "{keys}");
        }
        assert!(config("").unwrap_err().contains("num_hidden_layers"));
    }
}
