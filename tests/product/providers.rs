//! What providers do beside decoding, worked by hand: batches, cold starts, limits, incidents and fallback.

use crate::harness::*;

const BACKUP: &str = "gateway.fallback = ['backup']\nproviders.backup.timing.step = '20ms'";
/// Llama-3.1-8B has 8.03 billion weights of two bytes.
const LLAMA_GB: f64 = 16.06;

fn replay(pieces: &[&str], rows: &str) -> Case {
    Case::replaying(&[&[TEN_MS], pieces].concat(), &format!("{PLAIN}{rows}"))
}

#[test]
fn a_static_batch_takes_those_who_wait_and_lasts_as_its_longest() {
    // The batches run from 0 to 1 s, from 1 to 1.5 s, and from then on.
    let case = replay(&["engine.batching = 'static'"], "0,10,100\n0.005,10,1\n0.005,10,50\n1.005,10,1\n");
    assert_eq!(case.run(&[]).column("ttft_ms"), [10.0, 1005.0, 1005.0, 505.0]);
    // The second batch takes two steps to prefill, and is open for as long.
    assert_eq!(case.run(&["engine.max_num_batched_tokens=10"]).column("ttft_ms"), [10.0, 1005.0, 1015.0, 515.0]);
}

#[test]
fn a_cold_start_is_the_engines_start_and_the_reading_of_the_weights() {
    let case = Case::replaying(
        &[LLAMA, "fleet = { cold = true, storage = 'network' }"],
        &format!("{PLAIN}0,10,1\n100,10,1\n"),
    );
    assert_near(case.run(&[]).part("cold_start")[0], 1e3 * (30.0 + LLAMA_GB), 1e-3);
    assert_near(
        case.run(&["fleet.storage=8GB/s", "fleet.engine_start=0"]).part("cold_start")[0],
        1e3 * LLAMA_GB / 8.0,
        1e-3,
    );
    for (cold, start) in [("fleet.cold=true", 30_000.0), ("fleet.cold=false", 0.0)] {
        let mapped = case.run(&["fleet.mmap=true", cold]);
        assert_eq!((mapped.part("cold_start"), mapped.part("page_in")[1]), (vec![start, 0.0], 0.0));
        assert_near(mapped.part("page_in")[0], 1e3 * LLAMA_GB, 1e-3);
    }
}

#[test]
fn a_replica_that_turns_cold_loses_its_cache_and_is_not_paid_for() {
    let fleet = "fleet = { cold_start = '30s', idle_timeout = '100s' }";
    let rows: String = [0, 50, 570].map(|time| format!("{time},40,1,1,32\n")).concat();
    let run = Case::replaying(&[TEN_MS, fleet], &format!("{PREFIXED}{rows}")).run(&[]);
    assert_eq!([run.column("ttft_ms"), run.column("cached_tokens")], [[10.0, 10.0, 30_010.0], [0.0, 32.0, 0.0]]);
    // It is up for the first 150 s, and the last 30.
    assert_near(figure(&run.points[0], "cost.gpu_hours"), 180.0 / 3600.0, 1e-3);
}

#[test]
fn a_prewarmed_replica_serves_while_another_loads() {
    let fleet = "engine.max_num_seqs = 1\nfleet = { replicas = 2, cold = true, cold_start = '30s', prewarmed = 1 }";
    let run = replay(&[fleet], "0,10,1\n1,10,1\n1,10,1\n40,10,1\n40,10,1\n").run(&[]);
    assert_eq!(run.column("ttft_ms"), [10.0, 10.0, 20.0, 10.0, 10.0]);
    assert_eq!(figure(&run.points[0], "providers.primary.cold_starts"), 1.0);
}

#[test]
fn rate_limits_are_buckets_that_hold_a_minutes_worth() {
    let by_requests = replay(&["limits.requests_per_minute = 2"], "0,10,1\n0,10,1\n0,10,1\n29,10,1\n30,10,1\n");
    assert_eq!(by_requests.run(&[]).outcomes(), ["completed", "completed", "rejected", "rejected", "completed"]);
    // It refills by 100 tokens a second. After the first request's 5,500 it has 1,500 at 10 s, and 2,000 at 15 s.
    let by_tokens = replay(&["limits.tokens_per_minute = 6000"], "0,5000,500\n10,2000,1\n15,2000,1\n");
    assert_eq!(by_tokens.run(&[]).outcomes(), ["completed", "rejected", "completed"]);
    assert_eq!(by_tokens.run(&["client.retries=1", "client.backoff=40s"]).part("retry"), [0.0, 40_000.0, 0.0]);
}

#[test]
fn a_bounded_queue_refuses_as_in_m_m_1_k() {
    // With 4 places and a load of 0.9, that is 0.1 × 0.9⁴ / (1 − 0.9⁵).
    let changes = ["timing.step=1ms", "workload.answer_tokens={exponential=100}", "workload.rate=9", "limits.queue=3"];
    let point = Case::new(&[MD1]).point(&[&changes[..], &["workload.requests=100000"]].concat());
    assert_near(figure(&point, "requests.rejected") / 1e5, 0.1602, 0.04);
    assert!(warning(&point, "rejected").unwrap().contains("limits.queue"));
}

#[test]
fn other_tenants_fill_the_queue_and_are_not_counted() {
    // M/D/1 at a load of 0.8 waits for two service times.
    let point = Case::new(&[MD1]).point(&["workload.rate=3", "background.rate=5", "workload.requests=100000"]);
    assert_near(figure(&point, "ttft_ms.mean"), 300.0, 0.04);
    assert_near(figure(&point, "utilization"), 0.8, 0.01);
    assert_eq!(["requests.offered", "providers.primary.tokens.answer"].map(|path| figure(&point, path)), [1e5; 2]);
}

#[test]
fn a_degraded_provider_takes_longer_for_as_long_as_that_lasts() {
    // The third has done half of its step when the incident ends.
    let incident = "incident = { start = '1s', duration = '1015ms', slowdown = 3 }";
    let run = replay(&[incident], "0,10,1\n1,10,1\n2,10,1\n3,10,1\n").run(&[]);
    assert_eq!([run.column("ttft_ms"), run.part("degraded")], [[10.0, 30.0, 20.0, 10.0], [0.0, 20.0, 10.0, 0.0]]);
}

#[test]
fn an_outage_breaks_streams_and_refuses_and_only_the_unread_fall_back() {
    let rows = "0,10,500\n1.5,10,1\n3,10,1\n";
    let incident = "incident = { start = '1s', duration = '1s', down = true }";
    let run = replay(&[incident], rows).run(&[]);
    assert_eq!(
        (run.outcomes(), run.column("wasted_output_tokens")),
        (vec!["failed", "failed", "completed"], vec![100.0, 0.0, 0.0])
    );
    let run = replay(&[incident, BACKUP], rows).run(&[]);
    assert_eq!(run.column("ttft_ms"), [f64::INFINITY, 20.0, 10.0]);
    assert_eq!(run.words("provider"), ["", "backup", "primary"]);
}

#[test]
fn a_late_first_token_falls_back_to_a_cold_cache() {
    let busy = "engine.max_num_seqs = 1\ngateway.fallback_after = '3s'\nnetwork.rtt = '40ms'";
    let run =
        Case::replaying(&[TEN_MS, BACKUP, busy], &format!("{PREFIXED}0,40,1000,1,32\n1,40,1,1,32\n20,40,1,1,32\n"))
            .run(&[]);
    assert_eq!([run.column("ttft_ms"), run.part("fallback")], [[50.0, 3060.0, 50.0], [0.0, 3000.0, 0.0]]);
    assert_eq!(run.column("cached_tokens"), [0.0, 0.0, 32.0]);
    assert_eq!(["requests.fell_back", "requests.attempts"].map(|path| figure(&run.points[0], path)), [1.0, 4.0]);
}

#[test]
fn a_prompt_that_is_too_long_falls_back_and_is_not_retried() {
    let case =
        replay(&["engine.max_model_len = 100\nclient = { retries = 5, first_byte_timeout = '1s' }"], "0,200,1\n");
    assert_eq!(case.run(&[]).column("attempts"), [1.0]);
    let roomy = ["gateway.fallback=[\"roomy\"]", "providers.roomy.engine.max_model_len=1000"];
    assert_eq!(case.run(&roomy).column("ttft_ms"), [10.0]);
}

#[test]
fn a_breaker_opens_probes_and_closes() {
    let breaker = "gateway.fallback_after = '500ms'\ngateway.breaker = { failures = 2, cooldown = '3s' }\n\
        fleet = { cold = true, cold_start = '7s' }\nproviders.backup.fleet.cold = false";
    let rows: String = (0..10).map(|second| format!("{second},10,1\n")).collect();
    // It opens at 1.5 s. The probe at 5 s fails, and that at 8 s finds the model loaded.
    let times = replay(&[BACKUP, breaker], &rows).run(&[]).column("ttft_ms");
    assert_eq!(times, [520.0, 520.0, 20.0, 20.0, 20.0, 520.0, 20.0, 20.0, 10.0, 10.0]);
}

#[test]
fn a_provider_inherits_key_by_key_but_takes_its_own_defaults() {
    let providers = "engine.tp = 2\nincident = { duration = '1h', down = true }\ngateway.fallback = ['stated', 'small']\n\
        providers.stated = { timing.step = '5ms', limits.tokens_per_minute = 10 }\nproviders.small.hardware.gpu = 'a100'";
    let case = Case::new(&[LLAMA, ONE_REQUEST, providers]);
    let through = case.run(&["workload.prompt_tokens=5000"]);
    let direct =
        Case::new(&[LLAMA, ONE_REQUEST]).run(&["workload.prompt_tokens=5000", "engine.tp=2", "hardware.gpu=a100"]);
    assert_eq!((through.part("prefill"), through.words("provider")), (direct.part("prefill"), vec!["small"]));
    let again = Case::new(&[&case.read("out/resolved.toml")]).run(&[]);
    assert_eq!(again.points, through.points);
}

#[test]
fn a_probe_that_outlasts_the_cooldown_still_closes_the_breaker() {
    let breaker = "gateway.breaker = { failures = 1, cooldown = '2s' }\nincident = { duration = '500ms', down = true }";
    let rows: String = (0..10).map(|second| format!("{second},10,550\n")).collect();
    // It opens at 0, and the probe of 2 s ends at 7.5 s.
    let run = replay(&[BACKUP, breaker], &rows).run(&[]);
    let served: String = run.words("provider").iter().map(|name| &name[..1]).collect();
    assert_eq!(served, "bbpbpbpbpp");
}

#[test]
fn replicas_load_side_by_side_and_do_not_tokenize_what_was_given_up() {
    let fleet = "fleet = { replicas = 3, cold = true, cold_start = '30s', prewarmed = 1 }";
    let point = replay(&[fleet], "0,10,500\n1,10,1\n2,10,1\n").point(&[]);
    assert_eq!(figure(&point, "providers.primary.cold_starts"), 2.0);
    let slow = "fleet = { cold = true, cold_start = '30s' }\nclient.first_byte_timeout = '5s'\nengine.tokenization_per_token = '1ms'";
    assert_eq!(replay(&[slow], "0,9000,1\n29,10,1\n").run(&[]).column("ttft_ms"), [f64::INFINITY, 1020.0]);
}

#[test]
fn overload_is_judged_for_each_provider_by_what_it_takes_in() {
    let case = Case::new(&[
        MD1,
        "gateway.fallback = ['b']\nproviders.b.limits = { queue = 'none', requests_per_minute = 'none' }",
    ]);
    let spilled = case.point(&["workload.rate=15", "limits.queue=1"]);
    assert!(warning(&spilled, "sheds_load").is_some() && warning(&spilled, "overloaded").is_none());
    let swamped = case.point(&["workload.rate=15", "limits.requests_per_minute=60"]);
    assert!(warning(&swamped, "overloaded").unwrap().contains("what b can serve"));
    assert_near(figure(&swamped, "providers.b.utilization"), 1.4, 0.02);
}

#[test]
fn our_cap_on_output_does_not_hold_for_other_tenants() {
    let case = Case::new(&[MD1, "background = { rate = 1, answer_tokens = 3 }"]);
    let point = case.point(&["workload.rate=2", "client.max_tokens=1"]);
    assert_near(figure(&point, "utilization"), 0.5, 0.01);
    assert_eq!(point["ttft_ms"], case.point(&["workload.rate=2"])["ttft_ms"]);
}
