//! Checkpoints by name, the KV pools that engines make, GPUs, and pipelines.

use serde_json::Value;

use crate::harness::*;

const GIB: f64 = (1_u64 << 30) as f64;
const ROOMY: &str = "hardware = { gpu = 'b200', memory = '9TB' }\n";

fn shown(case: &Case, changes: &[&str]) -> Value {
    let sets = changes.iter().flat_map(|change| ["--set", change]);
    serde_json::from_str(&case.print(&Vec::from_iter(["show", "case.toml", "--json"].into_iter().chain(sets)))).unwrap()
}

/// `cargo test kv_pools -- --nocapture` prints the figures that `docs/models.md` gives.
#[test]
fn kv_pools_agree_with_the_logs() {
    let mut gaps = Vec::new();
    for line in include_str!("../../validation/kv_pools.jsonl").lines() {
        let log: Value = serde_json::from_str(line).unwrap();
        let case = Case::new(&[ONE_REQUEST, &toml::to_string(&log["scenario"]).unwrap()]);
        if log["kv_tokens"] == 0 {
            assert!(case.refusal(&[]).contains("no room"));
            continue;
        }
        let ours = shown(&case, &[]);
        let bytes = figure(&ours, "memory.kv_bytes");
        let by_tokens = log["kv_tokens"].as_f64().map(|tokens| bytes * tokens / figure(&ours, "memory.kv_tokens"));
        gaps.push(((bytes - by_tokens.unwrap_or_else(|| figure(&log, "kv_gib") * GIB)) / GIB).abs());
    }
    gaps.sort_by(f64::total_cmp);
    let (median, worst) = (gaps[gaps.len() / 2], gaps[gaps.len() - 1]);
    println!("{} logs: off by a median {median:.2} GiB, and {worst:.1} at worst", gaps.len());
    assert!(median < 0.3 && worst < 3.0, "{gaps:?}");
}

#[test]
fn a_checkpoints_name_brings_its_formats() {
    let case = Case::new(&[ROOMY, ONE_REQUEST]);
    for (name, weights, kv) in [
        ("nvidia/Llama-3.1-8B-Instruct-FP8", "fp8", "fp8"),
        ("RedHatAI/Llama-3.3-70B-Instruct-FP8-dynamic", "fp8", "bf16"),
        ("RedHatAI/Meta-Llama-3.1-8B-Instruct-quantized.w8a8", "int8", "bf16"),
        ("Qwen/Qwen2.5-72B-Instruct-GPTQ-Int4", "int4", "bf16"),
        ("nvidia/DeepSeek-R1-0528-FP4-v2", "nvfp4", "fp8"),
        ("nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-FP8", "fp8", "fp8"),
        ("moonshotai/Kimi-K2.5", "int4", "bf16"),
        ("zai-org/GLM-5.2-FP8", "fp8", "bf16"),
    ] {
        let model = &shown(&case, &[&format!("model.preset={name}")])["scenario"]["model"];
        assert_eq!((&model["weights"], &model["kv"]), (&weights.into(), &kv.into()), "{name}");
    }
    // Its attention has 16 bits, so it has 31 GB where the usual NVFP4 checkpoint would have 19.
    let gemma = shown(&case, &["model.preset=nvidia/Gemma-4-31B-IT-NVFP4"]);
    assert_near(figure(&gemma, "memory.weight_bytes_per_gpu"), 31.5e9, 0.04);
    assert!(case.refusal(&["model.preset=Qwen/Qwen3-32B-FP8-Distill"]).contains("is not known"));
}

#[test]
fn engines_keep_states_in_their_own_ways() {
    let case = Case::new(&["model.preset = 'qwen3.5-27b'\nhardware.gpu = 'h200'\n", ONE_REQUEST]);
    // A layer's state has 4 × 48 × 128² + 2 × 3 × 10,240 bytes, which is the KV of 783 tokens in one layer.
    assert_eq!(shown(&case, &[])["memory"]["block_size"], 784);
    // SGLang gives 0.9 parts of 1.9 to states, and counts three of them for each request.
    let sglang = shown(&case, &["engine.kind=sglang"]);
    let bytes = figure(&sglang, "memory.kv_bytes");
    assert_near(figure(&sglang, "memory.kv_tokens") * 65_536.0, bytes / 1.9, 0.005);
    assert_near(figure(&sglang, "scenario.engine.max_num_seqs"), bytes * 0.9 / 1.9 / 153_944_064.0 / 3.0, 0.02);
}

#[test]
fn a_gpu_of_ones_own_is_timed_as_its_kind() {
    let case = Case::new(&["model.preset = 'qwen3-30b-a3b'\nhardware.gpu = 'b200'\n", ONE_REQUEST]);
    let time = |changes: &[&str]| figure(&case.point(changes), "e2e_ms.p50");
    let figures = "hardware={gpu='mine',memory='178.2GiB',memory_bandwidth='8TB/s',bf16_tflops=2250}";
    assert_eq!([time(&["hardware={gpu='mine',like='b200'}"]), time(&[figures])], [time(&[]); 2]);
}

#[test]
fn each_pool_has_its_own_gpu_and_price() {
    let case =
        Case::new(&[LLAMA, ONE_REQUEST, "hardware.price_per_gpu_hour = 3\nprefill = { replicas = 2, gpu = 'a100' }"]);
    assert!(case.point(&[])["cost"]["gpu_usd"].is_null(), "the A100 took the H100's price");
    let point = case.point(&["prefill.price_per_gpu_hour=1"]);
    assert_near(figure(&point, "cost.gpu_usd") / figure(&point, "cost.gpu_hours"), (3.0 + 2.0) / 3.0, 1e-4);
}

#[test]
fn a_pipeline_overlaps_chunks_and_steps_wait_for_its_stages() {
    const STAGES: &str = "engine = { pp = 2, max_num_batched_tokens = 100 }\n";
    // Four chunks take five turns of 5 ms, and a decode passes both stages.
    let alone = Case::replaying(&[TEN_MS, STAGES], &format!("{PLAIN}0,400,3\n")).run(&[]);
    assert_eq!([alone.column("ttft_ms"), alone.part("prefill"), alone.column("e2e_ms")], [[25.0], [25.0], [45.0]]);

    // A step of 100 tokens takes 10 ms in each stage, and one of 20 takes 2. The short one enters at 10 ms, waits
    // from 12 to 20 for the second stage, and leaves it at 22.
    let timing = "timing = { step = '1ns', per_prefill_token = '0.2ms' }\n";
    let behind = Case::replaying(&[timing, STAGES], &format!("{PLAIN}0,100,1\n0,20,1\n")).run(&[]);
    for (got, want) in
        [(behind.column("ttft_ms"), 22.0), (behind.part("queue"), 10.0), (behind.part("stage_wait"), 8.0)]
    {
        assert_near(got[1], want, 1e-5);
    }
}

#[test]
fn each_stage_adds_a_stages_throughput() {
    // Under SGLang, 8 requests make two steps of 4. A step takes 10 + 4 ms, and so a token does.
    let busy = "timing = { step = '10ms', per_decode_token = '1ms' }\nengine = { kind = 'sglang', pp = 2 }\n\
        workload = { concurrency = 8, requests = 8, prompt_tokens = 1, answer_tokens = 2000 }";
    assert_near(figure(&Case::new(&[busy]).point(&[]), "tpot_ms.p50"), 14.0, 0.002);
}

#[test]
fn a_model_too_large_for_a_node_is_planned_in_stages() {
    let traffic =
        "workload = { rate = 0.2, requests = 100, prompt_tokens = 500, answer_tokens = 20 }\nslo.ttft.p95 = '2s'\n";
    let case = Case::new(&["model.preset = 'deepseek-r1'\nhardware.gpu = 'h100'\nengine.tp = 8\n", traffic]);
    assert!(case.refusal(&[]).contains("engine.pp = 2"));
    assert!(case.ask("plan", &["--layouts"]).1.to_string().contains(r#""engine.pp":2"#));
}
