//! Conversations, classes, objectives and money, worked by hand.

use crate::harness::*;

const AGENT: &str = "workload = { concurrency = 1, requests = 1, prompt_tokens = 1600, reasoning_tokens = 320, \
    answer_tokens = 160, conversation = { turns = 3, added_tokens = 80, pause = '1s' } }";
const PRICE: &str = "price = { input = 1, cache_write = 1.25, cache_read = 0.1, reasoning = 3, answer = 4 }";

#[test]
fn a_history_grows_and_its_hit_ends_where_the_reasoning_was() {
    let case = Case::new(&[TEN_MS, AGENT]);
    let lengths = |changes: &[&str]| ["prompt_tokens", "cached_tokens"].map(|column| case.run(changes).column(column));
    assert_eq!(lengths(&[]), [[1600.0, 1840.0, 2080.0], [0.0, 1600.0, 1840.0]]);
    // Otherwise it goes on through the output, less the last token, which has no KV, and so less its block.
    assert_eq!(
        lengths(&["workload.conversation.keep_reasoning=true"]),
        [[1600.0, 2160.0, 2720.0], [0.0, 2064.0, 2624.0]]
    );
    assert_eq!(lengths(&["workload.reasoning_tokens=0"]), [[1600.0, 1840.0, 2080.0], [0.0, 1744.0, 1984.0]]);
}

#[test]
fn a_task_takes_its_turns_and_its_pauses_and_ends_with_a_turn_that_fails() {
    let case = Case::new(&[TEN_MS, AGENT]);
    assert_eq!(figure(&case.point(&[]), "tasks.e2e_all_ms.p50"), 3.0 * 4800.0 + 2000.0);
    let connected = case.run(&["network.rtt=10ms", "network.handshakes=2"]);
    assert_eq!(connected.part("connection"), [20.0, 0.0, 0.0]);
    let failed = case.run(&["engine.max_model_len=2100"]);
    assert_eq!(failed.outcomes(), ["completed", "unanswered"]);
    assert_eq!(["tasks.ended", "tasks.completed"].map(|path| figure(&failed.points[0], path)), [1.0, 0.0]);
}

#[test]
fn conversations_load_a_fleet_with_all_their_turns_and_only_their_misses() {
    // A task has 3 × 480 steps of 10 ms, and computes 1,600 + 2 × 240 prompt tokens at 1 ms.
    let changes =
        ["workload.rate=0.03", "workload.requests=50", "engine.max_num_seqs=1", "timing.per_prefill_token=1ms"];
    assert_near(figure(&Case::new(&[TEN_MS, AGENT]).point(&changes), "utilization"), 0.03 * (14.4 + 2.08), 0.01);
}

#[test]
fn classes_wait_as_in_cobhams_priority_queue() {
    // The work in progress is 40 ms. With loads of 0.2 and 0.6, they wait 40 / 0.8 and 40 / (0.8 × 0.2).
    let classes = "engine.policy = 'priority'\nclasses.first = { share = 1, slo.ttft.p95 = '1s' }\n\
        classes.second = { share = 3, priority = 1, slo.ttft.p95 = '200ms' }";
    let point = Case::new(&[MD1, classes]).point(&["workload.requests=200000"]);
    assert_near(figure(&point, "classes.first.requests.offered"), 50_000.0, 0.02);
    assert_near(figure(&point, "classes.first.ttft_all_ms.mean"), 150.0, 0.01);
    assert_near(figure(&point, "classes.second.ttft_all_ms.mean"), 350.0, 0.04);
    let verdicts = [&point["classes"]["first"]["slo_met"], &point["classes"]["second"]["slo_met"], &point["slo_met"]];
    assert_eq!(verdicts, [true, false, false]);
}

#[test]
fn what_is_rejected_or_never_answered_uses_the_error_budget() {
    // Of five, one is late, one is rejected, and one streams its reasoning in time but never answers.
    let limits = "engine = { max_num_seqs = 1, max_model_len = 100 }\nslo.ttft = { p10 = '5ms', p80 = '15ms' }";
    let rows = "0,10,0,1\n1,10,0,1\n1,10,0,1\n2,200,0,1\n4,90,50,1\n";
    let trace = format!("arrival_s,prompt_tokens,reasoning_tokens,answer_tokens\n{rows}");
    let point = Case::replaying(&[TEN_MS, limits], &trace).point(&[]);
    assert_eq!(
        ["slo.1.late_share", "slo.1.goodput.share", "goodput.share"].map(|path| figure(&point, path)),
        [0.4, 0.4, 0.4]
    );
    assert_near(figure(&point, "slo.1.error_budget_used"), 0.6 / 0.2, 1e-9);
    assert_near(
        figure(&point, "goodput.requests_per_s"),
        figure(&point, "throughput.requests_per_s") * 2.0 / 3.0,
        1e-9,
    );
}

#[test]
fn tokens_are_billed_by_kind_and_a_cache_saves_money_and_time_apart() {
    let case = Case::new(&[TEN_MS, AGENT, PRICE, "timing.per_prefill_token = '0.1ms'"]);
    let point = case.point(&[]);
    // Each prompt is written as far as it is not read: 1,600 + 240 + 240 tokens, and 1,600 + 1,840.
    let bill =
        [("cache_write", 2080.0 * 1.25), ("cache_read", 344.0), ("reasoning", 960.0 * 3.0), ("answer", 480.0 * 4.0)];
    for (kind, millionths) in bill {
        assert_near(figure(&point, &format!("providers.primary.tokens_usd.{kind}")), millionths / 1e6, 1e-9);
    }
    assert_near(figure(&point, "cost.usd_per_million_output_tokens"), 7744.0 / 1440.0, 1e-9);
    assert_near(figure(&point, "cache_saving.usd"), (5520.0 - 2600.0 - 344.0) / 1e6, 1e-9);
    assert_near(figure(&point, "cache_saving.ms"), 344.0 / 3.0, 1e-9);
    // A cache that is never hit costs its premium on every write.
    let expired = case.point(&["cache.ttl=500ms"]);
    assert_near(figure(&expired, "cache_saving.usd"), -0.25 * 5520.0 / 1e6, 1e-9);
    assert_eq!(figure(&expired, "cache_saving.ms"), 0.0);
}

#[test]
fn a_fallback_pays_both_providers() {
    // The first is given up after 100 of its hidden tokens. The second has another price for input.
    let fallback = "reasoning.policy = 'hide'\ngateway = { fallback = ['b'], fallback_after = '1s' }\nproviders.b.price.input = 2\n\
        workload = { concurrency = 1, requests = 1, prompt_tokens = 1000, reasoning_tokens = 200, answer_tokens = 10 }";
    let point = Case::new(&[TEN_MS, PRICE, fallback]).point(&[]);
    assert_near(figure(&point, "cost.wasted_usd"), 1300.0 / 1e6, 1e-9);
    assert_near(figure(&point, "cost.total_usd"), (1300.0 + 2000.0 + 600.0 + 40.0) / 1e6, 1e-9);
}

#[test]
fn gpus_are_paid_by_the_hour() {
    // Two GPUs at $3 for an hour, in which 3,600 requests have 400 tokens in and 100 out.
    let steady = "hardware.price_per_gpu_hour = 3\nfleet.replicas = 2\n\
        workload = { rate = 1, arrivals = 'constant', requests = 3601, prompt_tokens = 400, answer_tokens = 100 }";
    let point = Case::new(&[LLAMA, steady]).point(&[]);
    for (path, want) in [
        ("gpu_hours", 2.0),
        ("total_usd", 6.0),
        ("usd_per_million_output_tokens", 6.0 / 0.36),
        ("usd_per_million_tokens", 6.0 / 1.8),
    ] {
        assert_near(figure(&point, &format!("cost.{path}")), want, 1e-3);
    }
}

#[test]
fn a_point_is_bound_by_what_fills_its_steps() {
    let case =
        Case::new(&[LLAMA, "workload = { concurrency = 8, requests = 40, prompt_tokens = 4000, answer_tokens = 2 }"]);
    let bounds: [(&[&str], &str); 4] = [
        (&[], "prefill"),
        (&["workload.answer_tokens=2000"], "decode"),
        (&["engine.kv_blocks=600"], "memory"),
        (&["engine.tp=2", "hardware.scale_up_bandwidth=5GB/s"], "interconnect"),
    ];
    for (changes, bound) in bounds {
        assert_eq!(case.point(changes)["bound"], bound);
    }
    assert_eq!(figure(&Case::new(&[TEN_MS, ONE_REQUEST]).point(&[]), "user_tokens_per_s"), 100.0);
}
