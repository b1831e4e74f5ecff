//! The MLP or the experts of one layer of a `config.json`.

use ttft_sim::cost::Experts;

use super::attention::LayerType;
use super::keys::Keys;
use ttft_text::units::{Complaint, complaint};

const EXPERT_COUNT: &str = "n_routed_experts|num_local_experts|moe_num_experts|num_experts";

#[derive(Clone, Copy, PartialEq)]
pub enum FeedForward {
    None,
    Mlp { width: u32 },
    Experts,
}

pub fn read(keys: Keys, layer: u32, kind: LayerType) -> Result<FeedForward, Complaint> {
    if let Some(block) = keys.of_layer("block_configs", layer)? {
        return Ok(searched_mlp(keys.needed("hidden_size")?, &block["ffn"]));
    }
    let has_experts = match kind {
        LayerType::Experts | LayerType::Mlp => kind == LayerType::Experts,
        _ if keys.has("hybrid_override_pattern|layers_block_type") => return Ok(FeedForward::None),
        _ => {
            keys.positive(EXPERT_COUNT)?.is_some() && keys.table["enable_moe_block"] != false && is_sparse(keys, layer)?
        }
    };
    if has_experts {
        return Ok(FeedForward::Experts);
    }
    let names = "intermediate_size_mlp|dense_intermediate_size|ffn_hidden_size|intermediate_size";
    let width = keys.count_of_layer(names, layer)?.filter(|&width| width > 0);
    Ok(FeedForward::Mlp { width: width.map_or_else(|| keys.needed(names), Ok)? })
}

/// The MLP of a layer whose shape was found by a search, as in Llama-Nemotron. Its width is a multiple of 256.
fn searched_mlp(hidden: u32, given: &serde_json::Value) -> FeedForward {
    let width = |factor: f64| ((2.0 * factor * f64::from(hidden) / 3.0) as u32).min(1 << 24).next_multiple_of(256);
    let factor = given["ffn_mult"].as_f64().filter(|_| given["no_op"] != true);
    factor.map_or(FeedForward::None, |factor| FeedForward::Mlp { width: width(factor) })
}

/// Whether a layer of a mixture has experts.
fn is_sparse(keys: Keys, layer: u32) -> Result<bool, Complaint> {
    if let Some(entry) = keys.of_layer("mlp_layer_types|moe_layer_freq", layer)? {
        return Ok(entry == "sparse" || entry == 1);
    }
    if let Some(is_listed) = keys.lists("moe_layers", layer) {
        return Ok(is_listed);
    }
    // DeepSeek's period begins with a layer of experts. Qwen's and Llama's end with one.
    let in_step = layer.is_multiple_of(keys.or("moe_layer_freq", 1)?)
        && (layer + 1).is_multiple_of(keys.or("decoder_sparse_step|interleave_moe_layer_step|moe_layer_interval", 1)?);
    let first = keys.or("first_k_dense_replace|num_dense_layers|moe_layer_start_index", 0)?;
    Ok(in_step && layer >= first && keys.lists("mlp_only_layers", layer) != Some(true))
}

/// The experts that so many layers have.
pub fn experts(keys: Keys, layers: u32) -> Result<Experts, Complaint> {
    let (count, width) = (keys.needed(EXPERT_COUNT)?, keys.needed("moe_intermediate_size|intermediate_size")?);
    let active = keys
        .needed("experts_per_token|moe_k|moe_topk|moe_top_k|top_k_experts|num_experts_per_token|num_experts_per_tok")?;
    if active > count {
        return Err(complaint("num_experts_per_tok is more than the number of experts", "correct one of the two"));
    }
    let shared = keys.or("n_shared_experts|num_shared_expert|num_shared_experts|moe_num_shared_experts", 0)?;
    let shared_width = match keys.is_true("enable_moe_block") {
        // Gemma 4 has its dense MLP beside the experts.
        true => keys.count("intermediate_size")?,
        false => keys.count(
            "shared_expert_intermediate_size|moe_shared_expert_intermediate_size|shared_intermediate_size|share_expert_dim",
        )?,
    };
    let has_more_groups = |groups: &u32| keys.table["n_group"].as_u64() > Some((*groups).into());
    Ok(Experts {
        count,
        active,
        width,
        shared_width: shared_width.unwrap_or(shared.saturating_mul(width)),
        layers,
        node_limit: keys.positive("topk_group")?.filter(has_more_groups),
        latent: keys.positive("moe_latent_size|routed_expert_hidden_size")?,
    })
}
