//! Rules on which no recording depends, worked by hand.

use ttft_sim::engine::{SchedulerConfig, SchedulerPolicy as Policy};
use ttft_sim::workload::Request;

use crate::harness::*;

fn decision(config: SchedulerConfig, requests: &[(u64, Request)], step: usize) -> Decision {
    Case::in_steps(config, requests).decisions().remove(step).1
}

/// The step that samples each request's first token.
fn first_steps(config: SchedulerConfig, requests: &[(u64, Request)]) -> Vec<u64> {
    let outcomes = Case::in_steps(config, requests).outcomes(false);
    outcomes.iter().map(|outcome| outcome.first_token.0 / SECOND.0 - 1).collect()
}

#[test]
fn a_scheduled_victim_refunds_its_tokens() {
    let config = SchedulerConfig {
        kv_blocks: 22,
        max_model_len: 22,
        max_num_batched_tokens: 10,
        long_prefill_token_threshold: 4,
        by_priority: true,
        reserve_full_prompt: false,
        ..unlimited(Policy::VLLM)
    };
    let requests = [(0, request(4, 9, 1)), (1, request(20, 1, 0)), (1, request(20, 1, 0)), (1, request(20, 1, 0))];
    assert_eq!(decision(config.clone(), &requests, 1).scheduled, [(0, 1), (1, 4), (2, 4), (3, 1)]);
    // Of 8 free blocks, requests 0 and 1 take 5. Request 2 needs 4 and evicts request 0, whose
    // token goes to request 3: it gets 2, not 1.
    let want = Decision { scheduled: vec![(1, 4), (2, 4), (3, 2)], preempted: vec![0], free_blocks: 3 };
    assert_eq!(decision(config, &requests, 2), want);
}

#[test]
fn of_victims_with_equal_priority_the_later_arrival_goes() {
    let config = SchedulerConfig { kv_blocks: 3, block_size: 16, by_priority: true, ..unlimited(Policy::VLLM) };
    let requests = [(0, request(4, 9, 1)), (0, request(4, 9, 1)), (1, request(16, 9, 0))];
    let want = Decision { scheduled: vec![(0, 1), (2, 1)], preempted: vec![1], free_blocks: 0 };
    assert_eq!(decision(config, &requests, 2), want);
}

/// After the first prompt 90 tokens are free, and 0.7 × 39 = 27.3 are kept for its output.
/// The second needs its 10 tokens, its output and one more to be fewer than the other 62.7.
#[test]
fn sglang_admits_what_fits_beside_the_output_that_it_expects() {
    let config = SchedulerConfig { kv_blocks: 100, ..unlimited(Policy::SGLANG) };
    let second =
        |answer| decision(config.clone(), &[(0, request(10, 40, 0)), (1, request(10, answer, 0))], 1).scheduled;
    assert_eq!([second(51), second(52)], [[(1, 10)], [(0, 1)]]);
}

#[test]
fn sglang_admits_a_lone_request_that_fills_the_whole_pool() {
    let config = SchedulerConfig { kv_blocks: 100, max_model_len: 100, ..unlimited(Policy::SGLANG) };
    assert_eq!(first_steps(config, &[(0, request(60, 40, 0))]), [0]);
}

#[test]
fn a_prefix_can_be_hit_as_soon_as_the_engine_has_cached_it() {
    let shared = with_prefix(request(40, 9, 0), 0, 32);
    let requests = [(0, shared.clone()), (0, shared.clone()), (0, shared.clone()), (0, shared)];
    // Each step of 40 tokens has room for one whole prompt, and the first has room for none beside it.
    let cached = |policy, async_scheduling, max_num_batched_tokens| {
        let config = SchedulerConfig { async_scheduling, max_num_batched_tokens, ..unlimited(policy) };
        Vec::from_iter(Case::in_steps(config, &requests).outcomes(false).iter().map(|outcome| outcome.cached))
    };
    assert_eq!(cached(Policy::VLLM, false, 160), [0, 32, 32, 32]);
    assert_eq!(cached(Policy::TRTLLM, false, 160), [0, 0, 0, 0]);
    assert_eq!(cached(Policy::SGLANG, false, 40), [0, 32, 32, 32]);
    assert_eq!(cached(Policy::SGLANG, true, 40), [0, 0, 32, 32]);
}

/// Each request needs two of the three blocks in the end, though only one at first.
#[test]
fn tensorrt_llm_admits_only_what_it_will_never_evict() {
    let requests = [(0, request(10, 40, 0)), (0, request(10, 40, 0))];
    let config = |policy| SchedulerConfig { kv_blocks: 3, block_size: 32, ..unlimited(policy) };
    assert_eq!(first_steps(config(Policy::TRTLLM), &requests), [0, 40]);
    assert_eq!(first_steps(config(Policy::VLLM), &requests), [0, 0]);
}

#[test]
fn sglangs_token_budget_does_not_limit_its_decodes() {
    let requests = [(0, request(2, 9, 0)), (0, request(2, 9, 0)), (0, request(2, 9, 0))];
    let config = SchedulerConfig { max_num_batched_tokens: 2, ..unlimited(Policy::SGLANG) };
    assert_eq!(decision(config, &requests, 3).scheduled, [(0, 1), (1, 1), (2, 1)]);
}
