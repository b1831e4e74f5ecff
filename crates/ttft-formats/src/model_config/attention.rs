//! Through which kind of layer a token sees its past, in one layer of a `config.json`.

use serde_json::Value;
use ttft_sim::cost::layers::{
    BlockSparse, Compressed, GatedDeltaNet, Gqa, Indexer, Kda, Layer, LayerGroup, Mamba2, Mla, SlidingWindow, Sparse,
};

use super::keys::Keys;
use ttft_text::units::Complaint;

/// What a config says of one layer.
#[derive(Clone, Copy, PartialEq)]
pub enum LayerType {
    Full,
    Sliding,
    Recurrent,
    /// In Nemotron, an MLP or a set of experts may be a layer by itself.
    Mlp,
    Experts,
}

pub fn layer_type(keys: Keys, layer: u32) -> Result<LayerType, Complaint> {
    const LISTS: &str = "layer_types|layers_block_type|hybrid_override_pattern";
    let listed = match keys.find(LISTS) {
        Some((_, Value::String(pattern))) => pattern.chars().nth(layer as usize).map(String::from),
        _ => keys.of_layer(LISTS, layer)?.map(|entry| entry.as_str().map_or_else(|| entry.to_string(), String::from)),
    };
    Ok(match listed.as_deref() {
        Some("full_attention" | "attention" | "deepseek_sparse_attention" | "*") => LayerType::Full,
        Some("sliding_attention" | "chunked_attention") => LayerType::Sliding,
        Some("linear_attention" | "mamba" | "M") => LayerType::Recurrent,
        Some("mlp" | "-") => LayerType::Mlp,
        Some("moe" | "E") => LayerType::Experts,
        Some(other) => return Err(keys.not_modelled("a kind of layer", other)),
        None if is_recurrent(keys, layer)? => LayerType::Recurrent,
        None if has_window(keys, layer)? => LayerType::Sliding,
        None => LayerType::Full,
    })
}

fn is_recurrent(keys: Keys, layer: u32) -> Result<bool, Complaint> {
    // Kimi counts these layers from 1.
    let is_kda = keys.within("linear_attn_config").lists("kda_layers", layer + 1) == Some(true);
    Ok(is_kda || keys.has("linear_num_value_heads") && !ends_period(layer, keys.or("full_attention_interval", 4)?))
}

fn has_window(keys: Keys, layer: u32) -> Result<bool, Complaint> {
    if let Some(entry) = keys.of_layer("hybrid_layer_pattern", layer)? {
        return Ok(*entry == 1);
    }
    let period = keys.positive("sliding_window_pattern")?;
    let first = keys.count("max_window_layers")?.unwrap_or(0);
    Ok(period.map_or(layer >= first, |period| !ends_period(layer, period)))
}

fn ends_period(layer: u32, period: u32) -> bool {
    (layer + 1).is_multiple_of(period)
}

/// One layer as a group of its own, or `None` if the layer has only an MLP or experts.
pub fn read(keys: Keys, layer: u32, kind: LayerType) -> Result<Option<LayerGroup>, Complaint> {
    let is_left_out = keys.of_layer("block_configs", layer)?.is_some_and(|block| block["attention"]["no_op"] == true);
    let (layer, window) = match kind {
        _ if is_left_out => return Ok(None),
        LayerType::Mlp | LayerType::Experts => return Ok(None),
        LayerType::Recurrent => (recurrent(keys)?, None),
        _ if keys.has("compress_ratios") => (Layer::Compressed(compressed(keys, layer)?), None),
        LayerType::Full => (attention(keys, layer, false)?, None),
        LayerType::Sliding => (attention(keys, layer, true)?, window(keys, layer)?),
    };
    Ok(Some(LayerGroup { count: 1, layer, window }))
}

fn window(keys: Keys, layer: u32) -> Result<Option<SlidingWindow>, Complaint> {
    let sliding = keys
        .count_of_layer("sliding_window", layer)?
        .filter(|&tokens| tokens > 0 && keys.table["use_sliding_window"] != false);
    let tokens = sliding.or(keys.positive("attention_chunk_size")?);
    Ok(tokens.map(|tokens| SlidingWindow { tokens, chunked: sliding.is_none() }))
}

fn attention(keys: Keys, layer: u32, is_sliding: bool) -> Result<Layer, Complaint> {
    // With latent attention, `num_key_value_heads` does not describe the cache.
    if keys.positive("kv_lora_rank")?.is_some() {
        let latent = latent(keys)?;
        let Some(top_k) = keys.positive("index_topk")? else { return Ok(Layer::Mla(latent)) };
        let shares = keys.of_layer("indexer_types", layer)?.is_some_and(|kind| kind == "shared");
        let indexer = (!shares).then(|| indexer(keys, keys.or("index_kpool", 1)?)).transpose()?;
        return Ok(Layer::Sparse(Sparse { latent, top_k, indexer }));
    }
    if keys.positive("index_topk")?.is_some() {
        return Err(keys.not_modelled("an indexer beside grouped attention", "index_topk"));
    }
    let (grouped, sparse) = (grouped(keys, layer, is_sliding)?, keys.within("sparse_attention_config"));
    if !sparse.is_true("use_sparse_attention") || sparse.count_of_layer("sparse_attention_freq", layer)? == Some(0) {
        return Ok(Layer::Gqa(grouped));
    }
    let blocks = sparse.needed("sparse_topk_blocks")?
        + sparse.or("sparse_init_block", 0)?
        + sparse.or("sparse_local_block", 0)?;
    Ok(Layer::BlockSparse(BlockSparse {
        grouped,
        top_k: blocks.saturating_mul(sparse.needed("sparse_block_size")?),
        index_heads: sparse.needed("sparse_num_index_heads")?,
        index_dim: sparse.needed("sparse_index_dim")?,
    }))
}

fn grouped(keys: Keys, layer: u32, is_sliding: bool) -> Result<Gqa, Complaint> {
    // MiMo names its sliding layers' sizes apart, and Gemma 4 those of its full ones.
    let size = |name: &str, of_full: &str| {
        let own = if is_sliding { format!("swa_{name}") } else { of_full.to_owned() };
        Ok::<_, Complaint>(
            keys.count_of_layer(&format!("{name}_per_layer|{own}|{name}"), layer)?.filter(|&size| size > 0),
        )
    };
    let heads = size("num_attention_heads", "")?.map_or_else(|| keys.needed("num_attention_heads"), Ok)?;
    let block = keys.of_layer("block_configs", layer)?.map(|block| Keys { table: &block["attention"], ..keys });
    let kv_heads = match block {
        Some(block) => heads.div_ceil(block.needed("n_heads_in_group")?),
        None if keys.is_true("multi_query") => 1,
        None => size("num_key_value_heads", "num_global_key_value_heads")?.unwrap_or(heads),
    };
    if keys.table["num_key_value_heads"] == 0 || !heads.is_multiple_of(kv_heads) {
        return Err(keys.implausible(&format!("its {heads} heads cannot be shared out among its num_key_value_heads")));
    }
    let usual_dim = keys.or("attention_head_dim|kv_channels", keys.needed("hidden_size")?.div_ceil(heads))?;
    let head_dim = size("head_dim", "global_head_dim")?.unwrap_or(usual_dim);
    Ok(Gqa {
        heads,
        kv_heads,
        head_dim,
        value_dim: size("v_head_dim", "")?.filter(|&dim| dim != head_dim),
        gated: keys.is_true("attn_output_gate") || keys.is_true("attention_output_gate"),
        key_is_value: keys.is_true("attention_k_eq_v") && !is_sliding,
    })
}

fn latent(keys: Keys) -> Result<Mla, Complaint> {
    Ok(Mla {
        heads: keys.needed("num_attention_heads")?,
        query_rank: keys.or("q_lora_rank", 0)?,
        kv_rank: keys.needed("kv_lora_rank")?,
        nope_dim: keys.needed("qk_nope_head_dim")?,
        rope_dim: keys.count("qk_rope_head_dim")?.map_or_else(|| keys.needed("qk_rope_head_dim"), Ok)?,
        value_dim: keys.or("v_head_dim", keys.needed("qk_nope_head_dim")?)?,
        gated: keys.is_true("mla_use_output_gate"),
    })
}

fn indexer(keys: Keys, ratio: u32) -> Result<Indexer, Complaint> {
    Ok(Indexer { heads: keys.needed("index_n_heads")?, head_dim: keys.needed("index_head_dim")?, ratio })
}

fn compressed(keys: Keys, layer: u32) -> Result<Compressed, Complaint> {
    let ratio = keys.count_of_layer("compress_ratios", layer)?.unwrap_or(0);
    // DeepSeek-V4 has an indexer in the layers that merge four tokens.
    let indexer = (ratio == 4).then(|| indexer(keys, ratio)).transpose()?;
    Ok(Compressed {
        heads: keys.needed("num_attention_heads")?,
        head_dim: keys.needed("head_dim")?,
        rope_dim: keys.needed("qk_rope_head_dim")?,
        query_rank: keys.needed("q_lora_rank")?,
        output_groups: keys.needed("o_groups")?,
        output_rank: keys.needed("o_lora_rank")?,
        recent: keys.needed("sliding_window")?,
        ratio,
        top_k: indexer.map_or(Ok(0), |_| keys.needed("index_topk"))?,
        indexer,
    })
}

fn recurrent(keys: Keys) -> Result<Layer, Complaint> {
    let is_wide = keys.find("mamba_ssm_dtype|mamba_ssm_cache_dtype").is_some_and(|(_, format)| format == "float32");
    let (state_bits, kda) = (if is_wide { 32 } else { 16 }, keys.within("linear_attn_config"));
    if kda.has("kda_layers") {
        Ok(Layer::Kda(Kda {
            heads: kda.needed("num_heads")?,
            head_dim: kda.needed("head_dim")?,
            convolution: kda.or("short_conv_kernel_size", 4)?,
            full_rank_gate: kda.is_true("use_full_rank_gate"),
        }))
    } else if keys.has("mamba_num_heads") {
        Ok(Layer::Mamba2(Mamba2 {
            heads: keys.needed("mamba_num_heads")?,
            head_dim: keys.needed("mamba_head_dim")?,
            state_size: keys.needed("ssm_state_size")?,
            groups: keys.needed("mamba_num_groups|n_groups")?,
            convolution: keys.or("conv_kernel", 4)?,
            state_bits,
        }))
    } else if keys.has("linear_num_value_heads") {
        Ok(Layer::GatedDeltaNet(GatedDeltaNet {
            key_heads: keys.needed("linear_num_key_heads")?,
            key_dim: keys.needed("linear_key_head_dim")?,
            value_heads: keys.needed("linear_num_value_heads")?,
            value_dim: keys.needed("linear_value_head_dim")?,
            convolution: keys.or("linear_conv_kernel_dim", 4)?,
            state_bits,
        }))
    } else {
        Err(keys.not_modelled("a kind of linear attention or state-space layer", "layer_types"))
    }
}
