//! What is known of model families by their names: which have been checked, what their configs leave unsaid, and which
//! cannot be simulated.

use serde_json::{Value, json};

use super::keys::Keys;
use ttft_text::units::{Complaint, complaint};

/// The families whose configs have been checked against their published sizes, or that name their shapes as those do.
const KNOWN: &str = "deepseek_ref deepseek_v2 deepseek_v3 deepseek_v32 deepseek_v4 gemma2 gemma3_text gemma4_text glm4_moe \
    glm4_moe_lite glm5_next_text glm_moe_dsa gpt_oss hy_v3 kimi_k2 kimi_linear laguna llama llama4_text mimo mimo_v2_flash \
    minimax_m2 minimax_m3 minimax_m3_vl ministral3 mistral mixtral nemotron-nas nemotron_h phi3 qwen2 qwen2_moe qwen3 \
    qwen3_5_moe_text qwen3_5_text qwen3_moe qwen3_next qwen3_vl_moe_text qwen3_vl_text step3p7";

/// The families whose MLPs have no gate, whatever their activation is called.
const UNGATED: &str =
    "apertus arcee bloom falcon gpt2 gpt_bigcode gpt_neox gptj nemotron nemotron_h opt persimmon phi starcoder2";

/// Parts of the names of keys that describe what is not modelled.
const UNMODELLED: [(&str, &str); 11] = [
    ("attn_type_list", "lightning attention"),
    ("layer_group_size", "lightning attention"),
    ("mamba_d_", "a kind of state-space layer"),
    ("conv_L_cache", "a kind of convolutional layer"),
    ("num_kv_shared_layers", "a KV cache that layers share"),
    ("kv_source_layer", "a KV cache that layers share"),
    ("engram_layer", "a lookup memory"),
    ("zero_expert_num", "a kind of expert that computes nothing"),
    ("encoder_layers", "an encoder"),
    ("is_encoder_decoder", "an encoder"),
    ("cross_attention", "cross-attention"),
];

pub fn is_known(family: &str) -> bool {
    KNOWN.split(' ').any(|known| known == family)
}

pub fn is_ungated(keys: Keys) -> bool {
    let is_squared = keys.find("mlp_hidden_act|hidden_act").is_some_and(|(_, activation)| activation == "relu2");
    is_squared || UNGATED.split(' ').any(|known| known == keys.family)
}

/// The values that a family's config leaves out, because they are the defaults of its class in Transformers.
pub fn defaults(family: &str) -> Value {
    match family {
        "gemma3_text" => json!({
            "vocab_size": 262_144, "max_position_embeddings": 131_072, "tie_word_embeddings": true,
            "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "sliding_window_pattern": 6,
        }),
        "gemma2" => json!({ "tie_word_embeddings": true, "sliding_window_pattern": 2 }),
        _ if family.starts_with("gemma") => json!({ "tie_word_embeddings": true }),
        "llama4_text" => json!({ "n_shared_experts": 1, "sliding_window_pattern": 4 }),
        "qwen3_next" => json!({ "attn_output_gate": true }),
        _ => json!({}),
    }
}

/// Refuses a model that does not generate text, or that has a part which is not modelled.
pub fn check(keys: Keys, architecture: &str) -> Result<(), Complaint> {
    let is_encoder = ["bert", "mpnet", "electra", "clip", "siglip"].iter().any(|word| keys.family.contains(word));
    let has_other_head =
        ["Classification", "MaskedLM", "Embedding", "Reward", "Ranking"].iter().any(|word| architecture.contains(word));
    if is_encoder || has_other_head || keys.table["is_causal"] == false {
        let name = if architecture.is_empty() { keys.family } else { architecture };
        return Err(complaint(
            format!("{name} is an encoder or a scoring model, and generates no tokens"),
            "give the config.json of a model that generates text",
        ));
    }
    if ["mamba", "rwkv", "recurrent", "xlstm"].iter().any(|word| keys.family.contains(word)) {
        return Err(keys.not_modelled("a kind of state-space layer", "model_type"));
    }
    if ["dream", "llada", "sdar", "diffusion"].iter().any(|word| keys.family.to_lowercase().contains(word)) {
        return Err(keys.not_modelled("decoding by diffusion", "model_type"));
    }
    if keys.is_true("use_cla") {
        return Err(keys.not_modelled("a KV cache that layers share", "use_cla"));
    }
    if keys.or("total_ut_steps", 1)? > 1 {
        return Err(keys.not_modelled("layers that run several times", "total_ut_steps"));
    }
    // In MiniMax's `attn_type_list`, 1 is full attention.
    let is_off = |name: &str, value: &Value| match value {
        Value::Array(list) => list.iter().all(|entry| name == "attn_type_list" && entry == 1),
        value => value.is_null() || value == 0 || value == false,
    };
    for (name, _) in keys.table.as_object().into_iter().flatten().filter(|(name, value)| !is_off(name, value)) {
        if let Some((_, what)) = UNMODELLED.iter().find(|(part, _)| name.contains(part)) {
            return Err(keys.not_modelled(what, name));
        }
    }
    Ok(())
}
