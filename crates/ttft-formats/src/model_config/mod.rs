//! A model's shape and number formats, from its Hugging Face `config.json`.

mod attention;
mod families;
mod feed_forward;
mod keys;
mod patterns;
mod quantization;
#[cfg(test)]
mod tests;
mod weights;

use serde_json::Value;
use ttft_sim::cost::layers::{Layer, LayerGroup};
use ttft_sim::cost::{Format, KvFormat, Model, Weights};

use self::feed_forward::FeedForward;
use self::keys::Keys;
use self::quantization::{Quantization, declared_kv};
use super::json::values;
use ttft_text::units::{Complaint, complaint};

/// Where a multimodal config keeps that of its language model.
const NESTED: [&str; 4] = ["/text_config", "/llm_config", "/language_config", "/thinker_config/text_config"];
const MOST_LAYERS: u32 = 1000;

#[derive(Clone, Debug)]
pub struct Config {
    pub model: Model,
    /// The `model_type`, if its layers are not known.
    pub unknown_type: Option<String>,
}

/// `beside` is a `hf_quant_config.json`. If `format` is not the checkpoint's own, the model gets that format's usual checkpoint.
pub fn read_config(
    source: &str,
    json: &str,
    beside: Option<&str>,
    format: Option<Format>,
) -> Result<Config, Complaint> {
    let (top, beside) = (parse(json)?, beside.map(parse).transpose()?.unwrap_or_default());
    let text = NESTED.iter().find_map(|place| top.pointer(place).filter(|keys| keys.is_object())).unwrap_or(&top);
    let architecture = top["architectures"][0].as_str();
    let family = text["model_type"].as_str().or(top["model_type"].as_str()).or(architecture).unwrap_or("unnamed");

    let mut table = families::defaults(family);
    let inherited = top.get("tie_word_embeddings").map(|tied| ("tie_word_embeddings", tied));
    let own = text.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value));
    inherited
        .into_iter()
        .chain(own)
        .filter(|(_, value)| !value.is_null())
        .for_each(|(name, value)| table[name] = value.clone());
    let keys = Keys { table: &table, family };
    families::check(keys, architecture.unwrap_or_default())?;
    let layers = layers(keys)?;
    let mut model = shape(source, keys, &layers)?;
    model.vision_params = vision_params(Keys { table: &top["vision_config"], family });

    let described = [
        &top["quantization_config"],
        &text["quantization_config"],
        &top["compression_config"],
        &beside["quantization"],
    ];
    // A config may only name its quantizer, and leave the details to the file beside it.
    let is_bare = |given: &Value| given.as_object().is_none_or(|keys| keys.len() == 1 && !beside.is_null());
    let given = described.into_iter().find(|given| !is_bare(given)).unwrap_or(&beside["quantization"]);
    // Engines keep DeepSeek-V4's KV in FP8, which is how it was trained.
    let is_compressed = model.layers.iter().any(|group| matches!(group.layer, Layer::Compressed(_)));
    model.kv =
        described.into_iter().find_map(declared_kv).or(is_compressed.then_some(KvFormat::Fp8)).unwrap_or_default();
    // A quantized checkpoint's `torch_dtype` is only that of its activations.
    let is_fp16 = [&top, text].iter().any(|keys| keys["torch_dtype"] == "float16" || keys["dtype"] == "float16");
    let has_experts = model.experts.is_some();
    model.weights = match (Quantization::read(given, if is_fp16 { Format::Fp16 } else { Format::Bf16 }), format) {
        (Ok(quantization), _) => weights::read(&model, &layers, &quantization, keys.is_true("enable_moe_block")),
        (Err(_), Some(format)) => Weights::usual(format, has_experts),
        (Err(unknown), None) => return Err(unknown),
    };
    if keys.table["expert_dtype"] == "fp4" && !model.format().is_4_bit() {
        model.weights.experts = Format::Mxfp4.into();
    }
    model.convert(format.unwrap_or(model.format()));
    Ok(Config { model, unknown_type: (!families::is_known(family)).then(|| family.to_owned()) })
}

fn parse(json: &str) -> Result<Value, Complaint> {
    let json = values(json).and_then(|values| match <[Value; 1]>::try_from(values) {
        Ok([json]) if json.is_object() => Ok(json),
        _ => Err("there is not one object".to_owned()),
    });
    json.map_err(|fault| complaint(fault, "give the model's config.json, as it is on Hugging Face"))
}

/// Each layer's attention or recurrent block, and its feed-forward block.
fn layers(keys: Keys) -> Result<Vec<(Option<LayerGroup>, FeedForward)>, Complaint> {
    let count = match keys.find("hybrid_override_pattern|layers_block_type") {
        Some((_, Value::String(pattern))) => pattern.chars().count() as u32,
        Some((_, Value::Array(types))) => types.len() as u32,
        _ => keys.needed("num_hidden_layers")?,
    };
    if count > MOST_LAYERS {
        return Err(complaint(format!("it has {count} layers"), format!("give a model of at most {MOST_LAYERS}")));
    }
    let layer = |layer: u32| {
        let kind = attention::layer_type(keys, layer)?;
        Ok((attention::read(keys, layer, kind)?, feed_forward::read(keys, layer, kind)?))
    };
    (0..count).map(layer).collect()
}

/// The model, with all its weights in 16 bits.
fn shape(source: &str, keys: Keys, layers: &[(Option<LayerGroup>, FeedForward)]) -> Result<Model, Complaint> {
    let mut groups: Vec<LayerGroup> = Vec::new();
    for one in layers.iter().filter_map(|layer| layer.0) {
        match groups.iter_mut().find(|group| (group.layer, group.window) == (one.layer, one.window)) {
            Some(group) => group.count += 1,
            None => groups.push(one),
        }
    }
    groups.sort_by_key(|group| (group.kind().is_recurrent(), group.window.is_some()));
    if groups.iter().all(|group| group.kind().kv_bytes(KvFormat::Bf16, 1) == 0.0) {
        return Err(keys.not_modelled("no layer with a KV cache", "layer_types"));
    }
    let width = |(_, block): &(_, FeedForward)| {
        if let FeedForward::Mlp { width } = *block { Some(u64::from(width)) } else { None }
    };
    let widths = Vec::from_iter(layers.iter().filter_map(width));
    let expert_layers = layers.iter().filter(|layer| layer.1 == FeedForward::Experts).count() as u32;
    Ok(Model {
        source: source.to_owned(),
        layers: groups,
        hidden: keys.needed("hidden_size")?,
        mlp_layers: widths.len() as u32,
        mlp_width: widths.iter().sum::<u64>().checked_div(widths.len() as u64).unwrap_or(0) as u32,
        ungated: families::is_ungated(keys),
        experts: (expert_layers > 0).then(|| feed_forward::experts(keys, expert_layers)).transpose()?,
        vocabulary: keys.needed("padded_vocab_size|vocab_size")?,
        context: context(keys)?,
        tied: keys.is_true("tie_word_embeddings"),
        vision_params: 0.0,
        draft_layers: keys.or("num_nextn_predict_layers|mtp_num_hidden_layers|num_mtp_modules", 0)?,
        weights: Weights::usual(Format::Bf16, false),
        kv: KvFormat::Bf16,
    })
}

/// The longest sequence. YaRN stretches the context that the model was trained on by its factor.
fn context(keys: Keys) -> Result<u32, Complaint> {
    let stated = keys.needed("seq_length|max_position_embeddings")?.max(keys.or("max_position_embeddings", 0)?);
    let scaling = keys.within(if keys.has("rope_scaling") { "rope_scaling" } else { "rope_parameters" });
    // Each kind of layer may have its own parameters.
    let scaling = if scaling.has("full_attention") { scaling.within("full_attention") } else { scaling };
    let is_yarn = scaling.find("rope_type|type").is_some_and(|(_, kind)| kind == "yarn");
    let factor = scaling.table["factor"].as_f64().filter(|_| is_yarn).unwrap_or(0.0);
    Ok(stated.max((factor * f64::from(scaling.or("original_max_position_embeddings", stated)?)).min(1e9) as u32))
}

/// The weights of a vision tower's transformer, or 0 if its shape is not stated.
fn vision_params(keys: Keys) -> f64 {
    let size = |names| keys.count(names).ok().flatten().map(f64::from);
    let hidden = size("vt_hidden_size|embed_dim|hidden_size").unwrap_or(0.0);
    let width = size("vt_intermediate_size|intermediate_size").unwrap_or(4.0 * hidden);
    size("vt_num_hidden_layers|depth|num_hidden_layers").unwrap_or(0.0) * hidden * (4.0 * hidden + 2.0 * width)
}
