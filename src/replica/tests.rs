//! The scheduler, step by step, against decisions recorded from vLLM.

use serde_json::Value;

use super::*;
use crate::cost::{StepCost, Timing};
use crate::kv::Text;
use crate::metrics::Gaps;
use crate::random::Dice;
use crate::scenario::Scenario;
use crate::workload::Request;

const STEP: Nanos = Nanos(1_000_000_000);

/// What one step decided: tokens by request in batch order, who was preempted, and the free blocks.
#[derive(Debug, PartialEq)]
struct Decision {
    scheduled: Vec<(u64, u32)>,
    preempted: Vec<u64>,
    free_blocks: u64,
}

/// Of a finished request: its first cache hit, and the steps of its first and last token.
type Fate = [u64; 3];

/// The first `steps` decisions for requests that arrive at the given steps.
fn decide(rules: &Rules, arrivals: &[(u64, Request)], steps: u64) -> (Vec<Decision>, Vec<Fate>) {
    let cost = StepCost::Timing(Timing { step: STEP, ..Timing::default() });
    let terms = Terms { max_tokens: MaxTokens::Exact, hides_reasoning: false, buffer: 1 };
    let mut shared = Shared::new([&cost], terms, Dice::new(1, 0), Gaps::new(Nanos::ZERO), true);
    let mut replica = Replica::new(rules, 0, &[], &shared, &[]);
    let decide = |step: u64| {
        let now = STEP * step;
        for (id, (_, request)) in (0..).zip(arrivals).filter(|(_, arrival)| arrival.0 == step) {
            let key = shared.sequences.insert(Sequence::new(id, request, terms, rules));
            replica.accept(key, None, now, &mut shared);
        }
        let before: Vec<(Key, u32)> =
            shared.sequences.iter().map(|(key, sequence)| (key, sequence.preemptions)).collect();
        replica.begin(now, &mut shared);
        let (rank, sequences) = (&replica.cores[0].ranks[0], &shared.sequences);
        let batch = rank.running.iter().map(|&key| (sequences[key].id, sequences[key].scheduled));
        let victims = before.iter().filter(|&&(key, preemptions)| sequences[key].preemptions > preemptions);
        let decision = Decision {
            scheduled: batch.filter(|&(_, tokens)| tokens > 0).collect(),
            preempted: victims.map(|&(key, _)| sequences[key].id).collect(),
            free_blocks: rank.pool.free(),
        };
        replica.wake(now + STEP, &mut shared);
        decision
    };
    let decisions = (0..steps).map(decide).collect();
    let step_ending = |time: Nanos| time.0 / STEP.0 - 1;
    let fate = |sequence: &Sequence| {
        [sequence.cached.into(), step_ending(sequence.first_token), step_ending(sequence.last_token)]
    };
    (decisions, shared.sequences.values().map(fate).collect())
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
        let renamed = [
            ("kv_blocks", "num_blocks"),
            ("prefix_caching", "enable_prefix_caching"),
            ("chunked_prefill", "enable_chunked_prefill"),
            ("reserve_full_prompt", "scheduler_reserve_full_isl"),
        ];
        let same = [
            "block_size",
            "max_num_seqs",
            "max_num_batched_tokens",
            "max_model_len",
            "long_prefill_token_threshold",
            "policy",
            "watermark",
        ];
        let keys = renamed
            .into_iter()
            .chain(same.map(|key| (key, key)))
            .map(|(ours, theirs)| format!("{ours} = {}", config[theirs]));
        let rules = rules(&keys.collect::<Vec<_>>().join(", "));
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
        let (decisions, fates) = decide(&rules, &arrivals, steps.len() as u64);
        let fate = |result: &Value| {
            ["cached_tokens", "first_token_step", "finish_step"].map(|key| result[key].as_u64().unwrap())
        };
        assert_eq!(fates, list(&recording["results"]).iter().map(fate).collect::<Vec<_>>(), "{}", path.display());
        for (step, (ours, theirs)) in decisions.into_iter().zip(steps).enumerate() {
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

/// The rules that these `[engine]` keys resolve to, with all else unlimited.
fn rules(engine: &str) -> Rules {
    let text = format!(
        "timing.step = '1s'\nengine = {{ {engine} }}\nworkload = {{ rate = 1, requests = 1, prompt_tokens = 1, answer_tokens = 1 }}"
    );
    Scenario::from_toml("rules", &text).unwrap().points().unwrap().remove(0).setup.providers.remove(0).pool.rules
}

fn batches(engine: &str, arrivals: &[(u64, Request)], steps: u64) -> Vec<Vec<(u64, u32)>> {
    decide(&rules(engine), arrivals, steps).0.into_iter().map(|decision| decision.scheduled).collect()
}

fn request(prompt: u32, answer: u32, priority: i32) -> Request {
    Request { prompt, answer, priority, ..Request::default() }
}

/// No recording depends on this. Blocks are single tokens, the pool has 22, and the budget is 10.
#[test]
fn a_scheduled_victim_refunds_its_tokens() {
    let rules = rules(
        "block_size = 1, kv_blocks = 22, max_num_batched_tokens = 10, long_prefill_token_threshold = 4, \
         policy = 'priority', reserve_full_prompt = false",
    );
    let arrivals = [(0, request(4, 9, 1)), (1, request(20, 1, 0)), (1, request(20, 1, 0)), (1, request(20, 1, 0))];
    let decisions = decide(&rules, &arrivals, 3).0;
    assert_eq!(decisions[1].scheduled, [(0, 1), (1, 4), (2, 4), (3, 1)]);
    // Of 8 free blocks, requests 0 and 1 take 5. Request 2 needs 4 and evicts request 0, whose
    // token goes to request 3: it gets 2, not 1.
    assert_eq!(decisions[2], Decision { scheduled: vec![(1, 4), (2, 4), (3, 2)], preempted: vec![0], free_blocks: 3 });
}

/// No recording depends on this either.
#[test]
fn of_victims_with_equal_priority_the_later_arrival_goes() {
    let rules = rules("kv_blocks = 3, policy = 'priority'");
    let arrivals = [(0, request(4, 9, 1)), (0, request(4, 9, 1)), (1, request(16, 9, 0))];
    assert_eq!(
        decide(&rules, &arrivals, 3).0[2],
        Decision { scheduled: vec![(0, 1), (2, 1)], preempted: vec![1], free_blocks: 0 }
    );
}

#[test]
fn planning_ahead_sees_arrivals_and_free_slots_a_step_late() {
    let arrivals = [(0, request(4, 9, 0)), (1, request(5, 1, 0)), (1, request(6, 1, 0))];
    let batches = batches("async_scheduling = true, max_num_seqs = 2", &arrivals, 5);
    assert_eq!(batches, [vec![(0, 4)], vec![(0, 1)], vec![(0, 1), (1, 5)], vec![(0, 1)], vec![(0, 1), (2, 6)]]);
}

#[test]
fn sglang_stalls_its_decodes_for_a_prompt() {
    let arrivals = [(0, request(4, 9, 0)), (2, request(12, 2, 0))];
    let batches = batches("kind = 'sglang', max_num_batched_tokens = 8", &arrivals, 5);
    assert_eq!(batches, [vec![(0, 4)], vec![(0, 1)], vec![(1, 8)], vec![(1, 4)], vec![(0, 1), (1, 1)]]);
}

/// After the first prompt 90 tokens are free, and 0.7 × 39 = 27 are kept for its output.
#[test]
fn sglang_admits_what_fits_beside_the_output_that_it_expects() {
    let second_batch = |answer| {
        batches("kind = 'sglang', kv_blocks = 100", &[(0, request(10, 40, 0)), (1, request(10, answer, 0))], 2)
            .remove(1)
    };
    assert_eq!([second_batch(53), second_batch(54)], [[(1, 10)], [(0, 1)]]);
}

/// The two hold 20 tokens after step 1, and two more after each step: step 42 finds the pool full.
#[test]
fn sglang_retracts_the_request_with_fewest_outputs_to_the_back_of_the_queue() {
    let arrivals = [(0, request(10, 45, 0)), (1, request(10, 45, 0)), (3, request(30, 1, 0))];
    let (decisions, fates) = decide(&rules("kind = 'sglang', kv_blocks = 100, max_num_seqs = 2"), &arrivals, 60);
    assert_eq!(decisions[42], Decision { scheduled: vec![(0, 1)], preempted: vec![1], free_blocks: 49 });
    assert_eq!(decisions[43].scheduled, [(2, 30)]);
    assert_eq!(fates[2][2], 43);
}

#[test]
fn only_vllm_shares_a_prefix_within_the_step_that_computes_it() {
    let shared = Request { prefix: [Piece { text: Text(0), end: 32 }].into(), ..request(40, 1, 0) };
    let arrivals = [(0, shared.clone()), (0, shared.clone()), (1, shared)];
    let cached = |kind| decide(&rules(kind), &arrivals, 2).1.iter().map(|fate| fate[0]).collect::<Vec<_>>();
    assert_eq!(
        ["kind = 'vllm'", "kind = 'sglang'", "kind = 'trtllm'"].map(cached),
        [[0, 32, 32], [0, 0, 32], [0, 0, 32]]
    );
}

/// It looks after the prompt's step, and then after every third decode.
#[test]
fn sglang_looks_for_requests_every_so_many_steps() {
    let arrivals = [(0, request(4, 20, 0)), (2, request(5, 1, 0))];
    assert_eq!(decide(&rules("kind = 'sglang', scheduler_recv_interval = 3"), &arrivals, 6).1[1][1], 4);
}

/// Each needs two of the three blocks in the end, though only one at first.
#[test]
fn tensorrt_llm_admits_only_what_it_will_never_evict() {
    let arrivals = [(0, request(10, 40, 0)), (0, request(10, 40, 0))];
    let first_tokens = |kind| decide(&rules(kind), &arrivals, 90).1.iter().map(|fate| fate[1]).collect::<Vec<_>>();
    assert_eq!(first_tokens("kind = 'trtllm', kv_blocks = 3"), [0, 40]);
    assert_eq!(first_tokens("kind = 'vllm', kv_blocks = 3, block_size = 32"), [0, 0]);
}

#[test]
fn sglangs_token_budget_does_not_limit_its_decodes() {
    let arrivals = [(0, request(2, 9, 0)), (0, request(2, 9, 0)), (0, request(2, 9, 0))];
    assert_eq!(batches("kind = 'sglang', max_num_batched_tokens = 2", &arrivals, 4)[3], [(0, 1), (1, 1), (2, 1)]);
}
