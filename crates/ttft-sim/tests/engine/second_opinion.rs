//! The real engine, fast path and all, against the naive one, on seeded random requests.

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use ttft_sim::cost::{StepCost, Timing};
use ttft_sim::engine::{MaxTokens, SchedulerConfig, SchedulerPolicy, UNLIMITED};
use ttft_sim::time::Nanos;

use crate::harness::*;
use crate::naive::{self, Engine};

const CASES: u64 = 600;

fn random_case(random: &mut Xoshiro256PlusPlus, engine: Engine) -> Case {
    let mut one_of = |options: &[u32]| *options.choose(random).unwrap();
    let (block_size, pool_tokens) = (one_of(&[1, 4, 16]), one_of(&[192, 400, 1600]));
    let (prefix_caching, is_vllm) = (one_of(&[0, 1, 1]) == 1, engine == Engine::Vllm);
    let policy = match engine {
        Engine::Vllm => SchedulerPolicy::VLLM,
        Engine::Sglang { ignore_eos } => SchedulerPolicy::SGLANG.for_clients(ignore_eos, prefix_caching),
        Engine::Trtllm => SchedulerPolicy::TRTLLM,
    };
    let config = SchedulerConfig {
        block_size,
        kv_blocks: (pool_tokens / block_size).into(),
        max_model_len: pool_tokens.min(one_of(&[150, UNLIMITED])),
        max_num_seqs: one_of(&[2, 6, 64]),
        max_num_batched_tokens: one_of(&[16, 64, 256]),
        max_prefill_tokens: if policy.prefill_first { one_of(&[90, UNLIMITED]) } else { UNLIMITED },
        long_prefill_token_threshold: if is_vllm { one_of(&[12, UNLIMITED, UNLIMITED]) } else { UNLIMITED },
        watermark_blocks: if is_vllm { one_of(&[0, 0, 2]).into() } else { 0 },
        reserve_full_prompt: one_of(&[0, 1]) == 1,
        by_priority: one_of(&[0, 0, 1]) == 1,
        async_scheduling: one_of(&[0, 1]) == 1,
        prefix_caching,
        ..unlimited(policy)
    };
    let max_tokens = match engine {
        Engine::Sglang { ignore_eos: true } => MaxTokens::Exact,
        _ => [MaxTokens::Exact, MaxTokens::Given(50), MaxTokens::Given(120)][one_of(&[0, 1, 2]) as usize],
    };
    let timing = Timing {
        step: Nanos(1000),
        per_prefill_token: Nanos(one_of(&[0, 30]).into()),
        per_decode_token: Nanos(one_of(&[0, 50]).into()),
        per_context_token: one_of(&[0, 3]).into(),
        latency: Nanos::ZERO,
    };
    let (gap, mut now) = (u64::from(one_of(&[2, 10, 60])), Nanos::ZERO);
    let arrival = |_| {
        now += Nanos(1000) * random.random_range(0..gap);
        let (prompt, group) = (random.random_range(1..120), random.random_range(0..4));
        let plain = request(prompt, random.random_range(1..90), random.random_range(0..3));
        (now, if group == 3 { plain } else { with_prefix(plain, group, prompt.min(random.random_range(0..80))) })
    };
    Case { config, cost: StepCost::Timing(timing), max_tokens, requests: (0..40).map(arrival).collect() }
}

/// Returns how many of the cases had a preemption, and how many a cache hit.
fn compare(engine: Engine) -> (u64, u64) {
    let (mut preempting, mut hitting) = (0, 0);
    for seed in 0..CASES {
        let case = random_case(&mut Xoshiro256PlusPlus::seed_from_u64(seed), engine);
        let (real, naive) = (case.outcomes(false), naive::run(&case, engine));
        for (id, (real, naive)) in real.iter().zip(&naive).enumerate() {
            assert_eq!(real, naive, "request {id} of seed {seed}: {:?}, {:?}", case.config, case.max_tokens);
        }
        preempting += u64::from(naive.iter().any(|outcome| outcome.preemptions > 0));
        hitting += u64::from(naive.iter().any(|outcome| outcome.cached > 0));
    }
    (preempting, hitting)
}

#[test]
fn the_naive_engine_agrees_under_vllm() {
    let (preempting, hitting) = compare(Engine::Vllm);
    assert!(preempting > CASES / 4 && hitting > CASES / 4, "{preempting} and {hitting}");
}

#[test]
fn the_naive_engine_agrees_under_sglang() {
    for ignore_eos in [false, true] {
        let (preempting, hitting) = compare(Engine::Sglang { ignore_eos });
        assert!(preempting > CASES / 50 && hitting > CASES / 4, "{preempting} and {hitting}");
    }
}

#[test]
fn the_naive_engine_agrees_under_tensorrt_llm() {
    let (preempting, hitting) = compare(Engine::Trtllm);
    assert!(preempting == 0 && hitting > CASES / 4, "{preempting} and {hitting}");
}
