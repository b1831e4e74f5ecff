//! Routers, autoscalers and failures, worked by hand.

use serde_json::json;

use crate::harness::*;

const SINGLY: &str = "timing.step = '10ms'\nengine.max_num_seqs = 1";

fn replay(pieces: &[&str], rows: &str) -> Case {
    Case::replaying(&[&[SINGLY], pieces].concat(), &format!("{PLAIN}{rows}"))
}

#[test]
fn a_stale_router_sends_a_herd_to_one_replica() {
    let case = replay(&["fleet.replicas = 3"], "0.1,10,100\n0.2,10,100\n0.3,10,100\n1.05,10,1\n");
    assert_eq!(case.run(&[]).column("ttft_ms"), [10.0, 10.0, 10.0, 60.0]);
    // The reading of 0 s shows no load anywhere; that of 1 s shows it all on the first.
    assert_eq!(case.run(&["fleet.load_refresh=1s"]).column("ttft_ms"), [10.0, 910.0, 1810.0, 10.0]);
}

#[test]
fn a_stale_router_has_an_old_reading_of_the_kv_too() {
    let llm_d = "fleet = { replicas = 2, router = 'llm-d' }\nengine.kv_blocks = 100";
    let case = replay(&[llm_d], "0.1,10,100\n0.2,10,1\n0.3,10,1\n");
    assert_eq!(case.run(&[]).column("ttft_ms"), [10.0, 10.0, 10.0]);
    // Both replicas still seem empty, so the third request takes its turn on the first, which is busy until 1.1 s.
    assert_eq!(case.run(&["fleet.load_refresh=10s"]).column("ttft_ms"), [10.0, 10.0, 810.0]);
}

#[test]
fn a_hit_is_worth_some_load_but_not_any() {
    // With 96 of 100 tokens cached and a weight of 0.5, a load of n costs (n + 4) / 1.48, against 4 for the idle replica: 1 wins, 2 loses.
    let rows: String = (0..3).map(|at| format!("{at},100,1000,1,96\n")).collect();
    let case =
        Case::replaying(&[TEN_MS, "fleet = { replicas = 2, router = 'cache-aware' }"], &format!("{PREFIXED}{rows}"));
    assert_eq!(case.run(&["fleet.cache_weight=0.5"]).column("cached_tokens"), [0.0, 96.0, 0.0]);
    assert_eq!(case.run(&["fleet.cache_weight=1"]).column("cached_tokens"), [0.0, 96.0, 96.0]);
    assert_eq!(case.run(&["fleet.router=least-loaded"]).column("cached_tokens"), [0.0, 0.0, 96.0]);
}

#[test]
fn with_affinity_sessions_that_pause_are_spread_over_the_replicas() {
    // Three sessions begin on an idle fleet, and later send at one moment. Each must have a replica to itself.
    let rows: String = (0..6).map(|at| format!("{},100,1,{},96\n", at.min(3), at % 3)).collect();
    let fleet = "fleet = { replicas = 3, router = 'session-affinity' }";
    let case = Case::replaying(&[SINGLY, fleet], &format!("{PREFIXED}{rows}"));
    assert_eq!(case.run(&[]).column("ttft_ms"), [10.0; 6]);
}

#[test]
fn with_affinity_every_later_turn_finds_its_history() {
    let talk = "fleet.replicas = 4\nengine.dp = 2\nworkload = { rate = 20, requests = 200, prompt_tokens = 64, answer_tokens = 16, \
        conversation = { turns = 3, added_tokens = 16, pause = '1s' } }";
    let hits = |router: &str| figure(&Case::new(&[TEN_MS, talk]).point(&[router]), "requests.cache_hits");
    assert_eq!(hits("fleet.router=session-affinity"), 400.0);
    // One rank in eight has the first turn, and one of two such ranks the second: about 25 + 47.
    assert_near(hits("fleet.router=random"), 72.0, 0.3);
}

#[test]
fn an_autoscaler_takes_its_interval_its_delay_and_a_cold_start() {
    // Two wait at 10 s. The order lands at 15 s, and the replica serves from 35 s.
    let scaling = "fleet = { cold_start = '20s', autoscale = { queue = 1, max = 2, interval = '10s', delay = '5s', cooldown = '1h' } }";
    let run = replay(&[scaling], "0,10,5000\n1,10,1\n2,10,1\n34,10,1\n36,10,1\n").run(&[]);
    assert_eq!(run.column("ttft_ms"), [10.0, 49_010.0, 48_020.0, 16_030.0, 10.0]);
    assert_near(figure(&run.points[0], "cost.gpu_hours"), (50.03 + 35.03) / 3600.0, 1e-9);
    assert_eq!((&run.points[0]["gpus"], &run.points[0]["providers"]["primary"]["cold_starts"]), (&json!(2), &json!(1)));
}

#[test]
fn a_replica_drains_before_it_goes() {
    // Nothing waits, so the second replica is told to go at 30 s. It works, and is paid, until 40 s.
    let scaling = "fleet = { replicas = 2, cold_start = 0, autoscale = { queue = 1, max = 2, interval = '10s', cooldown = '30s' } }";
    let run = replay(&[scaling], "0,10,6000\n0,10,4000\n55,10,1\n").run(&[]);
    assert_eq!(run.column("e2e_ms"), [60_000.0, 40_000.0, 5010.0]);
    assert_near(figure(&run.points[0], "cost.gpu_hours"), (60.01 + 40.0) / 3600.0, 1e-9);
}

#[test]
fn an_autoscaler_holds_its_utilization() {
    // Little's law: 30 requests are in flight, which is 60% of five replicas' slots.
    let steady = "engine.max_num_seqs = 10\nfleet = { cold_start = '5s', replicas = 9, autoscale = { utilization = 0.65, max = 20, cooldown = 0 } }\n\
        workload = { rate = 30, arrivals = 'constant', duration = '10m', warmup = '5m', prompt_tokens = 1, answer_tokens = 100 }";
    assert_near(figure(&Case::new(&[TEN_MS, steady]).point(&[]), "pools.0.mean_replicas"), 5.0, 1e-6);
}

#[test]
fn a_replica_that_dies_loses_its_requests_and_its_cache_and_returns_cold() {
    let failure = "fleet.cold_start = '5s'\nfailures.crash = { start = '1s', duration = '2s' }";
    let rows = "0,40,1,1,32\n0.5,40,100,1,32\n7,40,1,1,32\n9,40,1,1,32\n";
    let case = Case::replaying(&[TEN_MS, failure], &format!("{PREFIXED}{rows}"));
    let run = case.run(&[]);
    assert_eq!(run.outcomes(), ["completed", "failed", "failed", "completed"]);
    assert_eq!((run.column("cached_tokens")[3], figure(&run.points[0], "tokens.wasted_output")), (0.0, 50.0));
    // With a second replica, the stream that broke off at 1 s begins again there.
    let retried = case.run(&["fleet.replicas=2", "client.retries=1"]);
    assert_eq!((retried.column("ttft_ms"), retried.part("retry")[1]), (vec![10.0, 510.0, 10.0, 10.0], 500.0));
}

#[test]
fn a_slow_replica_slows_only_its_own_requests() {
    let slow = "fleet = { replicas = 2, router = 'round-robin' }\nfailures.hot = { replica = 1, slowdown = 3 }";
    let run = replay(&[slow], "0,10,1\n1,10,1\n").run(&[]);
    assert_eq!([run.column("ttft_ms"), run.part("degraded")], [[10.0, 30.0], [0.0, 20.0]]);
}

/// Evenly spaced requests of 100 ms each, dealt out in turn: five replicas keep up.
const EVEN: &str = "timing.step = '100ms'\nengine.max_num_seqs = 1\nfleet.router = 'round-robin'\nslo.ttft.p95 = '150ms'\n\
    workload = { rate = 45, arrivals = 'constant', duration = '100s', prompt_tokens = 1, answer_tokens = 1 }";

#[test]
fn a_plan_adds_the_replicas_that_may_be_down() {
    let case = Case::new(&[EVEN]);
    assert_eq!(case.ask("plan", &["--down", "2"]).1["replicas"], 7);
    assert_near(
        figure(&case.ask("plan", &["--down", "1", "--max-rate", "--set", "fleet.replicas=3"]).1, "rate"),
        20.0,
        0.01,
    );
    let scaled = case.ask("plan", &["--set", "fleet.autoscale={queue=1,max=3}", "--set", "fleet.cold_start=1s"]).1;
    assert!(scaled["replicas"] == 5 && warning(&scaled, "autoscale_off").is_some());
}

#[test]
fn explain_finds_the_failure_the_autoscaler_and_the_stale_router() {
    let explain = |changes: &[&str]| {
        let flags: Vec<&str> = changes.iter().flat_map(|change| ["--set", change]).collect();
        let answer = Case::new(&[EVEN, "fleet.replicas = 5"]).ask("explain", &flags).1;
        let fixes: Vec<_> = answer["fixes"].as_array().unwrap().iter().map(|fix| fix["set"][0].clone()).collect();
        (answer["circumstances"].clone(), fixes)
    };
    let (causes, fixes) = explain(&["failures.a={start='30s',duration='20s',slowdown=4}"]);
    assert!(causes == json!(["failure"]) && fixes.contains(&json!("fleet.router=least-loaded")), "{causes} {fixes:?}");
    let (causes, fixes) = explain(&["fleet.router=least-loaded", "fleet.load_refresh=1s"]);
    assert!(causes == json!(["stale_router"]) && fixes.contains(&json!("fleet.load_refresh=0")), "{causes} {fixes:?}");
    let spike = "workload.spike={start='30s',duration='20s',factor=2}";
    let (causes, fixes) = explain(&[spike, "fleet.autoscale={queue=5,min=5,max=10}", "fleet.cold_start=10s"]);
    assert!(
        causes == json!(["peak", "autoscaler"]) && fixes.contains(&json!("fleet.autoscale=none")),
        "{causes} {fixes:?}"
    );
}

#[test]
fn a_fleet_that_cannot_be_is_refused() {
    let case = Case::new(&[EVEN]);
    for (change, words) in [
        ("fleet.down=1", "no replica would be left"),
        ("failures.a.replica=1", "the last replica is 0"),
        ("failures.a.duration=1s", "add fleet.cold_start"),
        ("fleet.autoscale={max=3}", "exactly one target"),
        ("fleet.autoscale={queue=1,min=4,max=3}", "above the maximum"),
        ("fleet.autoscale={utilization=70,max=3}", "such as 0.7"),
    ] {
        assert!(case.refusal(&[change]).contains(words), "{change}");
    }
}

#[test]
fn failures_that_last_count_against_capacity() {
    // Of five replicas one is dead and one at half speed: 45 requests a second meet 35.
    let point =
        Case::new(&[EVEN, "fleet.replicas = 5\nfailures = { a = {}, b = { replica = 1, slowdown = 2 } }"]).point(&[]);
    assert_near(figure(&point, "utilization"), 45.0 / 35.0, 0.001);
    assert!(warning(&point, "overloaded").is_some());
}

#[test]
fn a_plan_counts_on_the_hits_that_its_router_finds() {
    // A hit takes 10 ms and a miss 1 s, and a replica holds two of the eight prefixes. Blind, it would take over 14 replicas.
    let shared = "timing = { step = '1ms', per_prefill_token = '1ms' }\nengine = { kv_blocks = 140, max_num_seqs = 1 }\n\
        fleet.router = 'cache-aware'\nslo.ttft.p90 = '100ms'\n\
        workload = { rate = 20, requests = 2000, prompt_tokens = 1001, answer_tokens = 1, prefix = { tokens = 992, groups = 8 } }";
    assert!((4.0..=10.0).contains(&figure(&Case::new(&[shared]).ask("plan", &[]).1, "replicas")));
}

#[test]
fn a_prefill_pool_that_is_slowed_grows() {
    // Five steps a second of 100 ms, slowed four times, keep two replicas busy: half of four.
    let slowed = "timing.step = '100ms'\nincident = { duration = '1h', slowdown = 4 }\nfleet.replicas = 2\n\
        prefill = { max_num_seqs = 1, cold_start = 0, autoscale = { utilization = 0.55, max = 9, cooldown = 0 } }\n\
        workload = { rate = 5, arrivals = 'constant', duration = '20m', warmup = '10m', prompt_tokens = 1, answer_tokens = 1 }";
    assert_near(figure(&Case::new(&[slowed]).point(&[]), "pools.1.mean_replicas"), 4.0, 1e-6);
}

#[test]
fn a_failure_that_ends_is_a_peak_and_one_that_never_begins_is_nothing() {
    let case = Case::new(&[EVEN, "fleet.replicas = 6\nfleet.cold_start = 0"]);
    let point = case.point(&["failures.a={start='10s',duration='10s',count=3}"]);
    assert!(warning(&point, "overloaded_peak").unwrap().contains("150% while replicas fail"));
    assert_near(figure(&case.point(&["failures.a={start='1h',count=3}"]), "utilization"), 0.75, 0.001);
}

#[test]
fn a_plan_names_the_router_that_no_fleet_makes_up_for() {
    let case = Case::new(&[EVEN]);
    let pinned = [
        "fleet.router=session-affinity",
        "workload.prompt_tokens=32",
        "workload.prefix.tokens=16",
        "workload.duration=10s",
    ];
    let output = case
        .call(&[&["plan", "case.toml", "--no-plots"], &pinned.map(|change| ["--set", change]).concat()[..]].concat());
    let printed = String::from_utf8_lossy(&output.stdout).replace("\n  ", " ");
    assert!(output.status.code() == Some(3) && printed.contains("router crowds"), "{printed}");
}
