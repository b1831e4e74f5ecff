//! Recordings of the real schedulers, replayed with and without the fast path. `tests/data/README.md` has their format.

use std::path::Path;

use serde_json::Value;
use ttft_sim::engine::{MaxTokens, SchedulerConfig, SchedulerPolicy, UNLIMITED};
use ttft_sim::time::Nanos;

use crate::harness::*;

/// These cases turn on rules that are left out. `docs/engines.md` lists the rules.
const LEFT_OUT: [&str; 7] = [
    "sglang-scheduler/open_09",
    "sglang-scheduler/open_11",
    "sglang-scheduler/open_13",
    "vllm-async/open_02",
    "vllm-async/open_04",
    "vllm-async/open_08",
    "vllm-async/open_09",
];

fn count(value: &Value) -> u32 {
    value.as_u64().unwrap() as u32
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

fn vllm(given: &Value) -> (SchedulerConfig, &Value) {
    let (kv_blocks, block_size) = (count(&given["num_blocks"]), count(&given["block_size"]));
    let config = SchedulerConfig {
        kv_blocks: kv_blocks.into(),
        block_size,
        max_num_seqs: count(&given["max_num_seqs"]),
        max_num_batched_tokens: count(&given["max_num_batched_tokens"]),
        max_model_len: count(&given["max_model_len"]).min(kv_blocks * block_size),
        prefix_caching: given["enable_prefix_caching"] == true,
        chunked_prefill: given["enable_chunked_prefill"] == true,
        long_prefill_token_threshold: Some(count(&given["long_prefill_token_threshold"]))
            .filter(|&most| most > 0)
            .unwrap_or(UNLIMITED),
        by_priority: given["policy"] == "priority",
        reserve_full_prompt: given["scheduler_reserve_full_isl"] == true,
        watermark_blocks: (given["watermark"].as_f64().unwrap() * f64::from(kv_blocks + 1)) as u64,
        async_scheduling: given["async_scheduling"] == true,
        ..unlimited(SchedulerPolicy::VLLM)
    };
    (config, &given["max_tokens"])
}

fn sglang(given: &Value) -> (SchedulerConfig, &Value) {
    let (pool, prefix_caching) = (count(&given["max_total_tokens"]), given["disable_radix_cache"] == false);
    let config = SchedulerConfig {
        kv_blocks: pool.into(),
        max_num_seqs: count(&given["max_running_requests"]),
        max_num_batched_tokens: count(&given["chunked_prefill_size"]),
        max_prefill_tokens: count(&given["max_prefill_tokens"]),
        // SGLang leaves two tokens of its context unused.
        max_model_len: count(&given["context_length"]).min(pool) - 2,
        prefix_caching,
        async_scheduling: given["disable_overlap_schedule"] == false,
        recv_interval: count(&given["scheduler_recv_interval"]),
        ..unlimited(SchedulerPolicy::SGLANG.for_clients(given["ignore_eos"] == true, prefix_caching))
    };
    (config, &given["max_new_tokens"])
}

/// Each recording's name, its case and its JSON. Those that are left out must still agree with `--stepwise`.
fn recordings(folder: &str, engine: fn(&Value) -> (SchedulerConfig, &Value)) -> Vec<(String, Case, Value)> {
    let files = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(folder)).unwrap();
    let read = |file: std::io::Result<std::fs::DirEntry>| {
        let file = file.unwrap();
        let json: Value = serde_json::from_slice(&std::fs::read(file.path()).unwrap()).unwrap();
        let arrival = |recorded: &Value| {
            let priority = recorded["priority"].as_i64().unwrap() as i32;
            let mut request = request(count(&recorded["prompt_tokens"]), count(&recorded["output_tokens"]), priority);
            if let Some(group) = recorded["prefix_id"].as_u64() {
                request = with_prefix(request, group, count(&recorded["prefix_tokens"]));
            }
            (count(&recorded["arrival_step"]).into(), request)
        };
        let (config, limit) = engine(&json["config"]);
        let max_tokens = limit.as_u64().map_or(MaxTokens::Exact, |limit| MaxTokens::Given(limit as u32));
        let case = Case { max_tokens, ..Case::in_steps(config, &Vec::from_iter(list(&json["requests"]).map(arrival))) };
        (format!("{folder}/{}", file.file_name().display()), case, json)
    };
    let all = Vec::from_iter(files.map(read));
    for (name, case, _) in &all {
        assert_eq!(case.outcomes(false), case.outcomes(true), "{name} differs under --stepwise");
    }
    all.into_iter().filter(|(name, ..)| !LEFT_OUT.iter().any(|left_out| name.starts_with(left_out))).collect()
}

/// Every request must fare as recorded. In a random mix, the summed times may differ by a share of `tolerance`.
fn assert_outcomes(recordings: &[(String, Case, Value)], tolerance: f64) {
    for (name, case, json) in recordings {
        let outcome = |result: &Value| Outcome {
            first_token: SECOND * u64::from(count(&result["first_token_step"]) + 1),
            last_token: SECOND * u64::from(count(&result["finish_step"]) + 1),
            cached: count(&result["cached_tokens"]),
            preemptions: count(&result["preemptions"]),
        };
        let (ours, real) = (case.outcomes(false), Vec::from_iter(list(&json["results"]).map(outcome)));

        if tolerance == 0.0 || !name.contains("_mix_") {
            assert_eq!(ours, real, "{name}");
        }
        let clocks: [fn(&Outcome) -> Nanos; 2] = [|outcome| outcome.first_token, |outcome| outcome.last_token];
        for clock in clocks {
            let sum = |outcomes: &[Outcome]| -> f64 {
                outcomes
                    .iter()
                    .zip(&case.requests)
                    .map(|(outcome, (arrival, _))| (clock(outcome) - *arrival).secs())
                    .sum()
            };
            assert!(
                (sum(&ours) / sum(&real) - 1.0).abs() <= tolerance,
                "{name}: {} against {}",
                sum(&ours),
                sum(&real)
            );
        }
    }
}

#[test]
fn every_step_is_as_vllm_decided_it() {
    let recordings = recordings("vllm-scheduler", vllm);
    assert_eq!(recordings.len(), 24);
    assert_outcomes(&recordings, 0.0);
    for (name, case, json) in recordings {
        for (step, ours) in case.decisions() {
            let real = &json["steps"][step as usize];
            let real = Decision {
                scheduled: serde_json::from_value(real["scheduled"].clone()).unwrap(),
                preempted: serde_json::from_value(real["preempted"].clone()).unwrap(),
                free_blocks: count(&real["free_blocks"]).into(),
            };
            assert_eq!(ours, real, "{name}, step {step}");
        }
    }
}

#[test]
fn requests_fare_as_under_asynchronous_vllm() {
    let recordings = recordings("vllm-async", vllm);
    assert_eq!(recordings.len(), 10);
    assert_outcomes(&recordings, 0.02);
}

#[test]
fn requests_fare_as_under_sglang() {
    let recordings = recordings("sglang-scheduler", sglang);
    assert_eq!(recordings.len(), 14);
    assert_outcomes(&recordings, 0.02);
}
