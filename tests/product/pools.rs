//! Prefill pools, wide expert parallelism and speculation, worked by hand.

use serde_json::json;

use crate::harness::*;

/// A prompt of 100 tokens takes 110 ms, and a decode 10 ms.
const SPLIT: &str = "timing = { step = '10ms', per_prefill_token = '1ms' }\nprefill.replicas = 1";
const WIDE: &str = "engine = { dp = 32, ep = 32 }\n\
    workload = { concurrency = 4096, requests = 4096, prompt_tokens = 16, answer_tokens = 40 }";

#[test]
fn a_prompt_stalls_no_decode_in_another_pool() {
    let case = Case::replaying(&[SPLIT], &format!("{PLAIN}0,100,21\n0.15,100,1\n"));
    let (split, whole) = (case.run(&[]), case.run(&["prefill=none"]));
    assert_eq!([split.column("ttft_ms"), split.column("e2e_ms")], [[110.0, 110.0], [310.0, 110.0]]);
    assert_eq!(whole.column("e2e_ms"), [410.0, 110.0]);
    assert_eq!((&split.points[0]["gpus"], &whole.points[0]["gpus"]), (&json!(2), &json!(1)));
}

#[test]
fn transfers_take_turns_on_their_replicas_link() {
    // Llama-3.1-8B has 32 layers of 2 × 8 heads of 128, in two bytes: 131,072 bytes a token.
    let case = Case::replaying(
        &[LLAMA, "prefill.link = '1GB/s'\nengine.tokenization_per_token = 0"],
        &format!("{PLAIN}0,1000,2\n0,1000,2\n"),
    );
    let shared = case.run(&[]);
    assert_near(shared.part("kv_transfer")[0], 131.072, 1e-6);
    let [first, second] = shared.column("ttft_ms")[..] else { panic!("there are two requests") };
    assert_near(second - first, 131.072, 0.15);
    assert_eq!(case.run(&["prefill.replicas=2"]).part("kv_transfer"), [131.072; 2]);
    assert_eq!(case.run(&["prefill.replicas=2", "model.kv=fp8"]).part("kv_transfer"), [65.536; 2]);
}

#[test]
fn a_full_decode_pool_holds_prefill_back() {
    // The first decodes until 1,110 ms. The second's KV fills the prefill pool until then, so the third cannot begin.
    let limits = "engine.max_num_seqs = 1\nprefill.kv_blocks = 7";
    let run = Case::replaying(&[SPLIT, limits], &format!("{PLAIN}0,100,101\n0.2,100,1\n0.4,100,1\n")).run(&[]);
    assert_eq!([run.part("decode_wait"), run.part("kv_wait")], [[0.0, 800.0, 0.0], [0.0, 0.0, 710.0]]);
    assert_eq!(run.column("ttft_ms"), [110.0, 910.0, 820.0]);
}

#[test]
fn a_request_fails_with_the_prefill_replica_that_holds_its_kv() {
    let failure = "engine.max_num_seqs = 1\nfailures.a = { start = '500ms', pool = 'prefill' }";
    let run = Case::replaying(&[SPLIT, failure], &format!("{PLAIN}0,100,101\n0.2,100,1\n")).run(&[]);
    assert_eq!(run.outcomes(), ["completed", "failed"]);
}

/// A prefill replica does 10 requests a second. A decode replica has 4 slots, and each takes a second.
const STEADY: &str = "timing = { step = '10ms', per_prefill_token = '1ms' }\nengine.max_num_seqs = 4\nprefill.max_num_seqs = 1\n\
    slo = { ttft.p95 = '300ms', tpot.p95 = '11ms' }\n\
    workload = { rate = 25, arrivals = 'constant', requests = 2000, prompt_tokens = 90, answer_tokens = 101 }";

#[test]
fn a_plan_sizes_both_pools_and_sets_one_pool_beside_them() {
    let case = Case::new(&[STEADY]);
    let plan = case.ask("plan", &[]).1;
    assert_eq!((&plan["prefill_replicas"], &plan["replicas"], &plan["gpus"]), (&json!(3), &json!(7), &json!(10)));
    assert_near(figure(&plan, "one_prefill_fewer.utilization"), 25.0 / 20.0, 0.01);
    assert_near(figure(&plan, "one_fewer.utilization"), 25.0 / 24.0, 0.01);
    // One other prompt makes a token 10.9 ms, and two are too many: a replica's requests must come 0.595 s apart.
    assert_eq!(plan["colocated"]["fleet"]["replicas"], 15);
    assert_eq!(Case::new(&[&case.read("out/plan.toml")]).point(&[])["slo_met"], true);
}

#[test]
fn explain_names_the_pool_that_is_short() {
    let tight = ["--set", "fleet.replicas=7", "--set", "prefill.replicas=6", "--set", "workload.arrivals=poisson"];
    let answer = Case::new(&[STEADY]).ask("explain", &tight).1;
    // Twice the slots end the wait, on the same GPUs or on twice as many.
    let best = [0, 1].map(|at| &answer["fixes"][at]["name"]);
    assert_eq!(
        (&answer["cause"], best),
        (&json!("decode_wait"), [&json!("batches of 8"), &json!("14 decode replicas")])
    );
}

#[test]
fn a_key_of_the_prefill_pool_is_refused_or_warned_of_by_its_own_name() {
    let case = Case::new(&[LLAMA, ONE_REQUEST]);
    assert!(case.refusal(&["prefill.tp=3"]).contains("prefill.tp: 32 attention heads"));
    assert!(case.refusal(&["prefill.replica=3"]).contains("did you mean `replicas`"));
    assert!(case.refusal(&["prefill.link=5"]).contains("prefill.link"));
    let point = case.point(&["prefill.speculation={draft_tokens=1,acceptance_length=2}"]);
    assert!(warning(&point, "unused_key").unwrap().starts_with("prefill.speculation"));
}

#[test]
fn drafts_that_are_always_right_or_always_wrong() {
    // A step takes 10 ms and 1 ms for each token that it verifies; twelve tokens follow the first.
    let drafts = "timing = { step = '10ms', per_decode_token = '1ms' }\nclient.max_tokens = 100\nengine.speculation.draft_tokens = 3";
    let case = Case::replaying(&[drafts], &format!("{PLAIN}0,10,13\n"));
    assert_eq!(case.run(&["engine.speculation.acceptance_length=4"]).column("e2e_ms"), [10.0 + 3.0 * 14.0]);
    assert_eq!(case.run(&["engine.speculation.acceptance_length=1"]).column("e2e_ms"), [10.0 + 12.0 * 14.0]);
    assert!(case.refusal(&["engine.speculation.acceptance_length=4.1"]).contains("at most 3 accepted drafts"));
}

#[test]
fn the_gain_of_speculation_fades_in_large_batches() {
    let traffic = "workload = { concurrency = 1, requests = 512, prompt_tokens = 32, answer_tokens = 200 }";
    let case = Case::new(&[LLAMA, traffic]);
    let gain = |clients: &str| {
        let tpot = |changes: &[&str]| figure(&case.point(changes), "tpot_ms.mean");
        tpot(&[clients]) / tpot(&[clients, "engine.speculation={draft_tokens=3,acceptance_length=2.5}"])
    };
    // Alone, a step is the reading of the weights, and of the output head for each draft. At 512, four tokens of arithmetic yield two and a half.
    let (alone, crowded) = (gain("workload.concurrency=1"), gain("workload.concurrency=512"));
    assert!((1.5..2.5).contains(&alone) && crowded < 1.0, "{alone} and {crowded}");
}

#[test]
fn skew_costs_time_which_redundant_experts_win_back_and_one_domain_sends_faster() {
    let case = Case::new(&[R1, WIDE]);
    let tpot = |changes: &[&str]| figure(&case.point(changes), "tpot_ms.p50");
    let (skewed, balanced) = (tpot(&[]), tpot(&["engine.redundant_experts=32"]));
    assert!(tpot(&["model.expert_skew=0"]) < balanced && balanced < skewed && skewed < tpot(&["model.expert_skew=2"]));
    assert!(tpot(&["hardware.scale_up_domain=72"]) < 0.8 * skewed);
}

/// DeepSeek's figures for a node of eight GPUs, to which nothing is fitted. `docs/accuracy.md` records both misses.
#[test]
fn deepseeks_day_is_a_known_miss_in_pace_and_in_memory() {
    let sevenths =
        ["fleet.replicas=1", "prefill.replicas=4", "workload.rate=229.3"].map(|change| ["--set", change]).concat();
    let printed = Case::new(&[])
        .print(&[&["run", "deepseek-production", "--json", "--no-plots", "--no-requests"], &sevenths[..]].concat());
    let point = &serde_json::from_str::<serde_json::Value>(&printed).unwrap()["points"][0];
    assert!(warning(point, "overloaded").is_none());
    assert_near(8.0 * figure(point, "pools.0.tokens_per_s_per_gpu"), 14_800.0, 0.2);
    assert_near(8.0 * figure(point, "pools.1.tokens_per_s_per_gpu"), 73_700.0, 0.2);
    // DeepSeek reports 20 to 22. This fails if the miss grows, and also once it is mended.
    let pace = figure(point, "user_tokens_per_s");
    assert!((15.0..20.0).contains(&pace), "{pace}");
    // The scenario assumes 97% of the memory. With vLLM's default share, the batch that DeepSeek ran does not fit.
    let shown =
        Case::new(&[]).print(&["show", "deepseek-production", "--json", "--set", "engine.gpu_memory_utilization=0.92"]);
    assert!(figure(&serde_json::from_str(&shown).unwrap(), "memory.kv_tokens") < 128.0 * 4989.0);
}
