//! Figures and files that must be right without any option.

use serde_json::json;

use crate::harness::*;

/// A request costs 4.1 cents and lasts 200 s.
const API: &str = "price = { input = 1, answer = 2 }\n\
    workload = { rate = 1, arrivals = 'constant', duration = '10m', prompt_tokens = 1000, answer_tokens = 20000 }";
const PRICED: &str = "hardware.price_per_gpu_hour = 2\nhardware.memory = '70GB'";

#[test]
fn every_request_states_the_longest_output() {
    // Each reserves 4,100 of 10,000 tokens, so two run at a time, for a second each.
    let trace = format!("{PLAIN}{}0,100,4000\n", "0,100,100\n".repeat(4));
    let case = Case::replaying(&[TEN_MS, "engine = { kind = 'trtllm', block_size = 1, kv_blocks = 10000 }"], &trace);
    assert_eq!(case.run(&[]).column("ttft_ms"), [10.0, 10.0, 1010.0, 1010.0, 2010.0]);
    assert_eq!(case.run(&["client.max_tokens=none"]).column("ttft_ms"), [10.0, 1010.0, 2010.0, 3010.0, 4010.0]);
    assert_eq!(case.run(&["client.ignore_eos=true"]).column("ttft_ms"), [10.0; 5]);
    assert_eq!(case.run(&["client={ignore_eos=true,max_tokens=150}"]).column("answer_tokens"), [150.0; 5]);
}

#[test]
fn the_drain_dilutes_no_rate() {
    for warmup in ["workload.warmup=auto", "workload.warmup=0"] {
        let point = Case::new(&[TEN_MS, API]).point(&[warmup]);
        assert_near(figure(&point, "cost.total_usd") / figure(&point, "cost.hours"), 147.6, 0.005);
    }
    // A conversation of 3,000 tokens begins every 10 s, and lasts a quarter of an hour.
    let agents = "workload = { rate = 0.1, arrivals = 'constant', duration = '20m', prompt_tokens = 9, answer_tokens = 100, \
        conversation = { turns = 30, added_tokens = 1, pause = '30s' } }";
    assert_near(figure(&Case::new(&[TEN_MS, agents]).point(&[]), "throughput.output_tokens_per_s"), 300.0, 0.005);
}

#[test]
fn a_plan_prices_a_provider_by_its_tokens() {
    let plan = Case::new(&[TEN_MS, API, "slo.ttft.p95 = '1s'\nengine.max_num_seqs = 300"]).ask("plan", &[]).1;
    assert_near(figure(&plan, "usd_per_hour"), 147.6, 0.005);
}

#[test]
fn a_request_waits_for_the_replica_that_is_ready_first() {
    let cold = "fleet = { replicas = 2, cold = true, cold_start = '30s' }";
    let run = Case::replaying(&[TEN_MS, cold], &format!("{PLAIN}0,10,1\n20,10,1\n")).run(&[]);
    assert_eq!(
        (run.column("ttft_ms"), figure(&run.points[0], "providers.primary.cold_starts")),
        (vec![30010.0, 10010.0], 1.0)
    );
}

#[test]
fn a_ranks_own_prefill_is_no_interference() {
    let ranks = "timing = { step = '10ms', per_prefill_token = '1ms' }\nengine.dp = 2";
    let run = Case::replaying(&[ranks], &format!("{PLAIN}0,100,1\n0,100,1\n")).run(&[]);
    assert_eq!((run.part("prefill"), run.part("interference")), (vec![110.0; 2], vec![0.0; 2]));
}

#[test]
fn a_dense_models_ranks_do_not_wait_for_each_other() {
    let last = |rows: &str| {
        Case::replaying(
            &[LLAMA, "engine = { dp = 2, tokenization_per_token = 0, serialization = 0 }"],
            &format!("{PLAIN}{rows}"),
        )
        .run(&[])
        .column("ttft_ms")
        .pop()
    };
    assert_eq!(last("0,100000,1\n1,100,1\n"), last("1,100,1\n"));
}

#[test]
fn another_gpu_keeps_neither_price_nor_figures() {
    let case = Case::new(&[LLAMA, PRICED, ONE_REQUEST]);
    let priced = |changes: &[&str]| {
        case.points(changes).iter().map(|point| !point["cost"]["gpu_usd"].is_null()).collect::<Vec<_>>()
    };
    assert_eq!(priced(&["hardware.gpu=b200"]), [false]);
    assert_eq!(priced(&["hardware.gpu=NVIDIA H100-SXM-80GB"]), [true]);
    assert_eq!(priced(&["hardware.price_per_gpu_hour=5", "hardware.gpu=b200"]), [true]);
    assert_eq!(priced(&["sweep.hardware.gpu=['h100','b200']"]), [true, false]);
    assert_eq!(priced(&["cases={a={},b={hardware.gpu='b200'}}", "hardware.price_per_gpu_hour=5"]), [true, true]);
    let points = Case::new(&[&case.read("out/resolved.toml")]).points(&[]);
    assert!(points.iter().all(|point| !point["cost"]["gpu_usd"].is_null()));
}

#[test]
fn rate_limits_count_as_their_providers_do() {
    let rejected = |trace: &str, changes: &[&str]| {
        figure(&Case::replaying(&[TEN_MS], &format!("{PREFIXED}{trace}")).point(changes), "requests.rejected")
    };
    // Only the first of three prompts is charged for its prefix.
    let cached = "0,1000,1,a,992\n1,1000,1,a,992\n2,1000,1,a,992\n";
    assert_eq!(
        ["input_tokens", "tokens"].map(|limit| rejected(cached, &[&format!("limits.{limit}_per_minute=1200")])),
        [0.0, 2.0]
    );
    // A stated limit counts in full, although these use 11 tokens each.
    assert_eq!(rejected("0,10,1,,\n1,10,1,,\n", &["limits.tokens_per_minute=1200", "client.max_tokens=1000"]), 1.0);
    assert_eq!(rejected("0,10,100,,\n2,10,1,,\n", &["limits.output_tokens_per_minute=60"]), 1.0);
}

#[test]
fn a_retry_waits_for_as_long_as_the_refusal_asks() {
    let limited = "limits.requests_per_minute = 1\nclient.retries = 1";
    let case = Case::replaying(&[TEN_MS, limited], &format!("{PLAIN}0,10,1\n20,10,1\n"));
    assert_eq!(case.run(&[]).column("ttft_ms"), [10.0, 40010.0]);
    assert_eq!(case.run(&["client.retry_after=false"]).outcomes(), ["completed", "rejected"]);
}

#[test]
fn an_autoscaler_at_most_doubles_in_one_look() {
    // A hundred requests hold their slots for 100 s, and the fleet grows to 4 at 15 s and to 8 at 30 s.
    let scaled = "engine.max_num_seqs = 1\nfleet = { cold_start = 0, autoscale = { utilization = 1, max = 64 } }\n\
        workload = { concurrency = 100, duration = '40s', drain = false, prompt_tokens = 1, answer_tokens = 10000 }";
    assert_eq!(Case::new(&[TEN_MS, scaled]).point(&[])["pools"][0]["replicas"], 8);
}

#[test]
fn one_pool_keeps_the_prefill_pools_failure() {
    let failing = "prefill.replicas = 2\nfailures.a = { pool = 'prefill', slowdown = 5 }";
    let explained = Case::new(&[MD1, failing]).ask("explain", &["--set", "workload.requests=500"]).1;
    assert!(explained.to_string().contains(r#""fleet.replicas=3","failures.a.pool=decode""#), "{explained}");
}

#[test]
fn a_floor_that_the_router_makes_is_blamed_on_the_router() {
    // A hit takes 20 ms and a miss a second, and nine turns in ten could hit.
    let chats = "timing = { step = '1ms', per_prefill_token = '1ms' }\nengine.max_num_seqs = 1\nfleet.router = 'random'\n\
        slo.ttft.p50 = '100ms'\nworkload = { rate = 4, requests = 100, prompt_tokens = 1000, answer_tokens = 1, \
        conversation = { turns = 10, added_tokens = 10 } }";
    let output = Case::new(&[chats]).call(&["plan", "case.toml", "--no-plots"]);
    assert!(String::from_utf8_lossy(&output.stdout).contains("The router scatters"), "{output:?}");
}

#[test]
fn a_run_never_replaces_its_own_input() {
    let case = Case::new(&[MD1]);
    case.run(&["workload.requests=10"]);
    let (trace, replay) = (case.read("out/requests.csv"), ["workload.trace=out/requests.csv"]);
    assert!(case.refusal(&replay).contains("this command reads it"));
    assert_eq!(case.point(&replay)["requests"]["offered"], json!(10));
    assert_eq!(case.read("out/requests.csv"), trace);
}

#[test]
fn days_of_work_are_refused_before_they_begin() {
    let case = Case::new(&[LLAMA, ONE_REQUEST]);
    assert!(
        case.refusal(&["workload.concurrency=256", "workload.duration=365d", "workload.answer_tokens=300"])
            .contains("100 million")
    );
    let talk = ["workload.rate=1", "workload.requests=1000000", "workload.conversation={turns=1000,added_tokens=1}"];
    assert!(case.refusal(&talk).contains("100 million"));
}

#[test]
fn a_missing_file_keeps_its_name_in_the_prefill_pool() {
    let refusal = Case::new(&[LLAMA, ONE_REQUEST, "prefill.profile = 'my-engine.toml'"]).refusal(&[]);
    assert!(refusal.contains("prefill.profile") && !refusal.contains("my-prefill"), "{refusal}");
}
