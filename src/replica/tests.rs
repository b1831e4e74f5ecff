//! The scheduler, step by step, against decisions recorded from vLLM.

use serde_json::Value;

use super::*;
use crate::cost::{StepCost, Timing};
use crate::kv::Text;
use crate::workload::Request;

const STEP: Nanos = Nanos(1_000_000_000);

/// What one step decided: tokens by request in batch order, who was preempted, and the free blocks.
#[derive(Debug, PartialEq)]
struct Decision {
    scheduled: Vec<(u64, u32)>,
    preempted: Vec<u64>,
    free_blocks: u64,
}

/// The first `steps` decisions for requests that arrive at the given steps.
fn decide(rules: &Rules, arrivals: &[(u64, Request)], steps: u64) -> Vec<Decision> {
    let cost = StepCost::Timing(Timing { step: STEP, per_prefill_token: Nanos::ZERO, per_decode_token: Nanos::ZERO });
    let mut gaps = Gaps::new(Nanos::ZERO);
    let mut context = Context::new(rules, &cost, &mut gaps, true, false);
    let mut replica = Replica::new(rules, &[]);
    let decide = |step: u64| {
        let now = STEP * step;
        for (id, (_, request)) in (0..).zip(arrivals).filter(|(_, arrival)| arrival.0 == step) {
            let key = context.sequences.insert(Sequence::new(id, request.clone(), rules.context, false));
            replica.accept(key, now, &mut context);
        }
        let before: Vec<(Key, u32)> =
            context.sequences.iter().map(|(key, sequence)| (key, sequence.preemptions)).collect();
        replica.begin(now, &mut context);
        let (rank, sequences) = (&replica.ranks[0], &context.sequences);
        let batch = rank.running.iter().map(|&key| (sequences[key].id, sequences[key].scheduled));
        let victims = before.iter().filter(|&&(key, preemptions)| sequences[key].preemptions > preemptions);
        let decision = Decision {
            scheduled: batch.filter(|&(_, tokens)| tokens > 0).collect(),
            preempted: victims.map(|&(key, _)| sequences[key].id).collect(),
            free_blocks: rank.pool.free(),
        };
        replica.wake(now + STEP, &mut context);
        decision
    };
    (0..steps).map(decide).collect()
}

#[test]
fn every_step_is_as_vllm_decided_it() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/vllm-scheduler");
    let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let recordings: Vec<_> = files.filter(|path| path.extension().unwrap() == "json").collect();
    assert_eq!(recordings.len(), 24);
    for path in recordings {
        let recording: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        let (config, list) = (&recording["config"], |value: &Value| value.as_array().unwrap().clone());
        let count = |value: &Value| value.as_u64().unwrap() as u32;
        let kv_blocks = config["num_blocks"].as_u64().unwrap();
        let rules = Rules {
            ranks: 1,
            max_num_seqs: count(&config["max_num_seqs"]),
            token_budget: count(&config["max_num_batched_tokens"]),
            context: count(&config["max_model_len"]),
            kv_blocks,
            block_size: count(&config["block_size"]),
            prefix_caching: config["enable_prefix_caching"] == true,
            chunked_prefill: config["enable_chunked_prefill"] == true,
            chunk_cap: Some(count(&config["long_prefill_token_threshold"])).filter(|&cap| cap > 0).unwrap_or(UNLIMITED),
            by_priority: config["policy"] == "priority",
            reserve_full_prompt: config["scheduler_reserve_full_isl"] == true,
            watermark_blocks: (config["watermark"].as_f64().unwrap() * (kv_blocks + 1) as f64) as u64,
            ..roomy()
        };
        let arrival = |recorded: &Value| {
            let shared = recorded["prefix_id"]
                .as_u64()
                .map(|id| Piece { text: Text(id), end: count(&recorded["prefix_tokens"]) });
            let priority = recorded["priority"].as_i64().unwrap() as i32;
            let request = request(count(&recorded["prompt_tokens"]), count(&recorded["output_tokens"]), priority);
            (recorded["arrival_step"].as_u64().unwrap(), Request { prefix: shared.into_iter().collect(), ..request })
        };
        let arrivals: Vec<_> = list(&recording["requests"]).iter().map(arrival).collect();
        let steps = list(&recording["steps"]);
        for (step, (ours, theirs)) in decide(&rules, &arrivals, steps.len() as u64).into_iter().zip(steps).enumerate() {
            let mut theirs = Decision {
                scheduled: serde_json::from_value(theirs["scheduled"].clone()).unwrap(),
                preempted: serde_json::from_value(theirs["preempted"].clone()).unwrap(),
                free_blocks: theirs["free_blocks"].as_u64().unwrap(),
            };
            theirs.preempted.sort_unstable();
            assert_eq!(ours, theirs, "{}, step {step}", path.display());
        }
    }
}

fn roomy() -> Rules {
    Rules {
        ranks: 1,
        max_num_seqs: UNLIMITED,
        token_budget: UNLIMITED,
        context: UNLIMITED,
        kv_blocks: UNLIMITED_BLOCKS,
        block_size: 16,
        prefix_caching: false,
        chunked_prefill: true,
        chunk_cap: UNLIMITED,
        by_priority: true,
        reserve_full_prompt: false,
        watermark_blocks: 0,
        async_scheduling: false,
    }
}

fn request(prompt: u32, answer: u32, priority: i32) -> Request {
    Request { prompt, answer, priority, ..Request::default() }
}

/// No recording depends on this. Blocks are single tokens, the pool has 22, and the budget is 10.
#[test]
fn a_scheduled_victim_refunds_its_tokens() {
    let rules = Rules { block_size: 1, kv_blocks: 22, token_budget: 10, chunk_cap: 4, ..roomy() };
    let arrivals = [(0, request(4, 9, 1)), (1, request(20, 1, 0)), (1, request(20, 1, 0)), (1, request(20, 1, 0))];
    let decisions = decide(&rules, &arrivals, 3);
    assert_eq!(decisions[1].scheduled, [(0, 1), (1, 4), (2, 4), (3, 1)]);
    // Of 8 free blocks, requests 0 and 1 take 5. Request 2 needs 4 and evicts request 0, whose
    // token goes to request 3: it gets 2, not 1.
    assert_eq!(decisions[2], Decision { scheduled: vec![(1, 4), (2, 4), (3, 2)], preempted: vec![0], free_blocks: 3 });
}

/// No recording depends on this either.
#[test]
fn of_victims_with_equal_priority_the_later_arrival_goes() {
    let rules = Rules { kv_blocks: 3, ..roomy() };
    let arrivals = [(0, request(4, 9, 1)), (0, request(4, 9, 1)), (1, request(16, 9, 0))];
    assert_eq!(
        decide(&rules, &arrivals, 3)[2],
        Decision { scheduled: vec![(0, 1), (2, 1)], preempted: vec![1], free_blocks: 0 }
    );
}

#[test]
fn planning_ahead_sees_arrivals_and_free_slots_a_step_late() {
    let rules = Rules { async_scheduling: true, max_num_seqs: 2, ..roomy() };
    let arrivals = [(0, request(4, 9, 0)), (1, request(5, 1, 0)), (1, request(6, 1, 0))];
    let batches: Vec<_> = decide(&rules, &arrivals, 5).into_iter().map(|decision| decision.scheduled).collect();
    assert_eq!(batches, [vec![(0, 4)], vec![(0, 1)], vec![(0, 1), (1, 5)], vec![(0, 1)], vec![(0, 1), (2, 6)]]);
}
