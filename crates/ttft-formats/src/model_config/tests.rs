//! Small configs of our own, whose expected figures are worked out by hand.

use ttft_sim::cost::layers::Gqa;

use super::*;
use ttft_presets::MODELS;

const SMALL: &str = r#""num_hidden_layers": 4, "hidden_size": 1024, "num_attention_heads": 8, "intermediate_size": 4096,
    "vocab_size": 1000, "max_position_embeddings": 2048"#;
const EXPERTS: &str = r#""num_experts": 16, "num_experts_per_tok": 2, "moe_intermediate_size": 256"#;

fn config(keys: &str) -> Result<Model, String> {
    read_config("config.json", &format!("{{ {keys} }}"), None, None).map(|config| config.model)
}

fn with(keys: &str) -> Model {
    config(&format!("{SMALL}, {keys}")).unwrap()
}

fn kv_bytes(model: &Model) -> f64 {
    model.sum(|group| group.kind().kv_bytes(model.kv, 1))
}

fn state_bytes(model: &Model) -> f64 {
    model.sum(|group| group.kind().state_bytes(model.kv, 1))
}

#[test]
fn a_latent_config_gives_the_preset() {
    let keys = r#""model_type": "deepseek_v3", "num_hidden_layers": 61, "first_k_dense_replace": 3, "hidden_size": 7168,
        "intermediate_size": 18432, "moe_intermediate_size": 2048, "n_routed_experts": 256, "n_shared_experts": 1,
        "num_experts_per_tok": 8, "n_group": 8, "topk_group": 4, "num_attention_heads": 128, "num_key_value_heads": 128,
        "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
        "vocab_size": 129280, "max_position_embeddings": 163840, "num_nextn_predict_layers": 1,
        "quantization_config": { "quant_method": "fp8", "weight_block_size": [128, 128] }"#;
    assert_eq!(config(keys), Ok(Model { source: "config.json".to_owned(), ..MODELS["deepseek-r1"].clone() }));
}

#[test]
fn a_configs_traps_are_read_rightly() {
    let with_window = |keys| with(keys).sum(|group| f64::from(u8::from(group.window.is_some())));
    let narrow = Gqa { heads: 8, kv_heads: 2, head_dim: 64, value_dim: None, gated: false, key_is_value: false };
    assert_eq!(with(r#""head_dim": 64, "num_key_value_heads": 2"#).layers[0].layer, Layer::Gqa(narrow));
    assert_eq!(with_window(r#""sliding_window": 512, "use_sliding_window": false"#), 0.0);
    assert_eq!(with_window(r#""sliding_window": 512"#), 4.0);
    assert_eq!(with_window(r#""sliding_window": 512, "model_type": "gemma2""#), 2.0);
    assert_eq!(with_window(r#""attention_chunk_size": 512, "model_type": "llama4_text""#), 3.0);
    for name in ["n_routed_experts", "num_local_experts", "num_experts"] {
        // Attention has 4 matrices of 1,024², an expert 3 of 1,024 × 4,096, and the router 16 rows.
        let model = with(&format!(r#""{name}": 16, "num_experts_per_tok": 2, "tie_word_embeddings": true"#));
        assert_eq!(model.active_params(), 1024.0 * (1000.0 + 4.0 * (4.0 * 1024.0 + 2.0 * 3.0 * 4096.0 + 16.0)));
    }
    assert_eq!(with(&format!(r#"{EXPERTS}, "moe_layer_freq": [0, 1, 1, 0]"#)).expert_layers(), 2);
    assert_eq!(
        config(&format!(r#""text_config": {{ {SMALL} }}, "torch_dtype": "float16""#)).unwrap().format(),
        Format::Fp16
    );
    assert_eq!(with(r#""rope_scaling": { "type": "yarn", "factor": 4 }"#).context, 8192);
    assert_eq!(with(r#""rope_scaling": { "rope_type": "llama3", "factor": 8 }"#).context, 2048);
    let tower = r#""vision_config": { "depth": 2, "hidden_size": 10, "intermediate_size": 30 }"#;
    assert_eq!(with(tower).vision_params, 2.0 * (4.0 * 100.0 + 2.0 * 300.0));
}

#[test]
fn each_kind_of_layer_holds_what_its_sizes_say() {
    let latent = r#""kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128"#;
    let index = r#""index_topk": 2048, "index_n_heads": 4, "index_head_dim": 128"#;
    let sparse = with(&format!(r#"{latent}, {index}, "indexer_types": ["full", "shared", "shared", "full"]"#));
    assert_eq!(kv_bytes(&sparse), 4.0 * 1152.0 + 2.0 * 132.0);
    assert_eq!(kv_bytes(&Model { kv: KvFormat::Fp8, ..sparse }), 4.0 * 656.0 + 2.0 * 132.0);

    let compressed = with(&format!(
        r#"{index}, "compress_ratios": [0, 4, 128, 4, 0], "head_dim": 512, "qk_rope_head_dim": 64, "q_lora_rank": 64,
        "o_groups": 2, "o_lora_rank": 64, "sliding_window": 128"#
    ));
    assert_eq!(kv_bytes(&compressed), 2.0 * (584.0 + 132.0) / 4.0 + 584.0 / 128.0);
    assert_eq!(state_bytes(&compressed), 4.0 * 128.0 * 584.0);

    let blocks = r#""sparse_attention_config": { "use_sparse_attention": true, "sparse_attention_freq": [0, 1, 1, 1],
        "sparse_block_size": 128, "sparse_topk_blocks": 4, "sparse_index_dim": 64, "sparse_num_index_heads": 2 }"#;
    assert_eq!(kv_bytes(&with(blocks)), 4.0 * 4096.0 + 3.0 * 128.0);

    let kda = with(r#""linear_attn_config": { "kda_layers": [1, 2, 4], "num_heads": 2, "head_dim": 8 }"#);
    assert_eq!((kv_bytes(&kda), state_bytes(&kda)), (4096.0, 3.0 * (4.0 * 2.0 * 64.0 + 2.0 * 3.0 * 3.0 * 16.0)));

    let mamba = with(&format!(
        r#"{EXPERTS}, "model_type": "nemotron_h", "hybrid_override_pattern": "ME*-M", "mamba_num_heads": 2,
        "mamba_head_dim": 8, "ssm_state_size": 4, "n_groups": 1, "mamba_ssm_cache_dtype": "float32""#
    ));
    assert_eq!((mamba.blocks(), mamba.mlp_layers, mamba.expert_params()), (5, 1, 2.0 * 1024.0 * 256.0));
    assert_eq!(state_bytes(&mamba), 2.0 * (4.0 * 16.0 * 4.0 + 2.0 * 3.0 * (16.0 + 8.0)));

    let mixed = r#""hybrid_layer_pattern": [0, 1, 1, 1], "sliding_window": 128, "num_key_value_heads": 1,
        "swa_num_key_value_heads": 2, "head_dim": 192, "v_head_dim": 128"#;
    assert_eq!(kv_bytes(&with(mixed)), 2.0 * 320.0 * (1.0 + 3.0 * 2.0));
}

#[test]
fn only_the_modules_that_a_quantizer_names_are_narrow() {
    let bytes = |quantization: &str| {
        let keys = format!(r#"{EXPERTS}, "first_k_dense_replace": 1, "quantization_config": {{ {quantization} }}"#);
        let Weights { attention, mlp, experts, head, .. } = with(&keys).weights;
        [attention, mlp, experts, head].map(|precision| precision.bytes())
    };
    const FP4: f64 = 0.5625;
    let group = |targets, weights| format!(r#"{{ "targets": [{targets}], "weights": {{ {weights} }} }}"#);
    let (int8, fp4) = (r#""num_bits": 8, "type": "int""#, r#""num_bits": 4, "type": "float", "group_size": 16"#);
    let groups = format!(
        r#""config_groups": {{ "a": {}, "b": {} }}"#,
        group(r#""re:.*experts.*""#, fp4),
        group(r#""Linear""#, int8)
    );
    for (quantization, expected) in [
        (r#""quant_algo": "NVFP4", "exclude_modules": ["*self_attn*", "mtp.layers.0*"]"#, [2.0, FP4, FP4, 2.0]),
        // The output's matrix is a quarter of attention, and this is one layer of four.
        (r#""quant_method": "fp8", "ignored_layers": ["model.layers.1.self_attn.o_proj"]"#, [1.0625, 1.0, 1.0, 2.0]),
        (r#""quant_method": "fp8", "modules_to_not_convert": ["gate", "visual.layers.0"]"#, [1.0, 1.0, 1.0, 2.0]),
        (
            r#""quant_method": "gptq", "bits": 8, "group_size": 32, "dynamic": { "-:.*attn.*": {} }"#,
            [2.0, 1.09375, 1.09375, 2.0],
        ),
        (
            r#""quant_algo": "MIXED_PRECISION", "quantized_layers": { "lm_head": { "quant_algo": "FP8" } }"#,
            [2.0, 2.0, 2.0, 1.0],
        ),
        (
            r#""bits": 8, "extra_config": { "model.layers.1.self_attn.o_proj": { "bits": 16 } }"#,
            [1.0625, 1.0, 1.0, 2.0],
        ),
        (&groups, [1.0, 1.0, FP4, 2.0]),
    ] {
        assert_eq!(bytes(quantization), expected, "{quantization}");
    }
    let beside = r#"{ "quantization": { "quant_algo": "FP8", "kv_cache_quant_algo": "FP8" } }"#;
    let model = read_config("config.json", &format!("{{ {SMALL} }}"), Some(beside), None).unwrap().model;
    assert_eq!((model.format(), model.kv), (Format::Fp8, KvFormat::Fp8));
    assert_eq!(with(r#""compression_config": { "quant_method": "fp8" }"#).format(), Format::Fp8);
}

#[test]
fn a_config_that_cannot_be_modelled_is_refused_by_name() {
    for (keys, words) in [
        (r#""layer_types": ["full_attention", "linear_attention"]"#, "linear attention"),
        (r#""head_dim": -1"#, "head_dim"),
        (r#""layer_types": ["full_attention", "conv"]"#, "conv"),
        (r#""layer_types": ["full_attention"]"#, "too few layers"),
        (r#""num_experts": 8"#, "num_experts_per_tok"),
        (r#""num_experts": 8, "moe_topk": [1, 2, 1, 2]"#, "layers that differ"),
        (r#""model_type": "bert""#, "encoder"),
        (r#""model_type": "Dream""#, "diffusion"),
        (r#""total_ut_steps": 4"#, "several times"),
        (r#""cross_attention_layers": [3]"#, "cross-attention"),
    ] {
        assert!(config(&format!("{SMALL}, {keys}")).unwrap_err().contains(words), "{keys}");
    }
    assert_eq!(with(r#""num_experts": 8, "moe_topk": [2, 2, 2, 2]"#), with(r#""num_experts": 8, "moe_topk": 2"#));
    assert!(config("").unwrap_err().contains("num_hidden_layers"));
}
