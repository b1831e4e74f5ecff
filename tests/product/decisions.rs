//! `plan`, `explain` and `compare`, on cases whose answers theory gives.

use serde_json::{Value, json};

use crate::harness::*;

/// Evenly spaced requests of 100 ms each, dealt out in turn.
const EVEN: &str = "timing.step = '100ms'\nengine.max_num_seqs = 1\nfleet.router = 'round-robin'\nslo.ttft.p95 = '150ms'\n\
    workload = { rate = 45, arrivals = 'constant', requests = 2000, prompt_tokens = 1, answer_tokens = 1 }";
/// A step takes 10 ms, and 1 ms for each decode. At r requests a second a replica, a token takes 10 / (1 − r/10) ms.
const CROWDED: &str = "timing = { step = '10ms', per_decode_token = '1ms' }\nfleet.router = 'round-robin'\nslo.tpot.p95 = '21ms'\n\
    workload = { rate = 40, arrivals = 'constant', requests = 20, prompt_tokens = 1, answer_tokens = 101 }";
const CHAT: &str = "slo.ttft.p95 = '300ms'\n\
    workload = { rate = 30, requests = 2000, prompt_tokens = { median = 800, p95 = 2000 }, answer_tokens = 100 }";

fn has_warning(answer: &Value, code: &str) -> bool {
    warning(answer, code).is_some()
}

#[test]
fn a_plan_finds_the_edge_of_capacity_and_its_scenario_runs() {
    let case = Case::new(&[EVEN]);
    let (status, plan) = case.ask("plan", &[]);
    assert_eq!((status, &plan["replicas"], &plan["binding"]["kind"]), (0, &json!(5), &json!("capacity")));
    assert_near(figure(&plan, "headroom.rate"), 50.0, 0.01);
    assert_near(figure(&plan, "one_fewer.utilization"), 45.0 / 40.0, 0.001);
    let again = Case::new(&[&case.read("out/plan.toml")]).point(&[]);
    assert_eq!((&again["ttft_all_ms"], &again["slo_met"]), (&plan["point"]["ttft_all_ms"], &json!(true)));
    assert_near(figure(&case.ask("plan", &["--max-rate", "--set", "fleet.replicas=2"]).1, "rate"), 20.0, 0.01);
}

#[test]
fn a_plan_judges_the_steady_state_which_a_short_run_does_not_reach() {
    // 21 ms holds up to r = 5.24, so it takes 8 replicas. The scenario's own 20 requests pass on 5, if those start empty.
    let case = Case::new(&[CROWDED]);
    let short = case.point(&["fleet.replicas=5", "workload.warmup=0"]);
    assert_eq!((&short["slo"][0]["met"], &short["slo_met"]), (&json!(true), &json!(false)));
    let plan = case.ask("plan", &[]).1;
    assert_eq!((&plan["replicas"], &plan["binding"]["clock"]), (&json!(8), &json!("tpot")));
    assert_near(figure(&plan, "one_fewer.slo.0.value_ms"), 10.0 / (1.0 - 4.0 / 7.0), 0.01);
    assert_near(figure(&case.ask("plan", &["--max-rate", "--set", "fleet.replicas=3"]).1, "rate"), 3.0 * 5.238, 0.015);
}

#[test]
fn a_plan_for_a_closed_loop_and_for_a_trace() {
    // With n clients on a replica a token takes 10 + n ms, so 11 is the most.
    assert_eq!(Case::new(&[CROWDED]).ask("plan", &["--set", "workload.concurrency=40"]).1["replicas"], 4);
    // Three come at once, every second.
    let rows: String = (0..300).map(|at| format!("{},1,1\n", at / 3)).collect();
    let case = Case::replaying(
        &["timing.step = '100ms'\nengine.max_num_seqs = 1\nslo.ttft.p95 = '150ms'\nworkload.smooth = false"],
        &format!("{PLAIN}{rows}"),
    );
    assert_eq!(case.ask("plan", &[]).1["replicas"], 3);
    assert_near(figure(&case.ask("plan", &["--max-rate", "--set", "fleet.replicas=3"]).1, "rate"), 30.2, 0.02);
}

#[test]
fn a_plan_stays_on_the_safe_side() {
    // The limit is just above the p95 that two replicas give.
    let case = Case::new(&[MD1, "fleet.router = 'random'"]);
    let loose = case.ask("plan", &["--set", "workload.rate=16", "--set", "slo.ttft.p95=1m"]).1;
    let (value, high) = (figure(&loose, "slo.0.value_ms"), figure(&loose, "slo.0.interval.high"));
    let tight = case
        .ask("plan", &["--set", "workload.rate=16", "--set", &format!("slo.ttft.p95={}ms", value.midpoint(high))])
        .1;
    assert_eq!(
        (&loose["replicas"], &tight["replicas"], &tight["one_fewer"]["slo"][0]["met"]),
        (&json!(2), &json!(3), &json!(true))
    );
}

#[test]
fn an_objective_near_the_floor_is_decided_by_longer_trials() {
    // Alone, a request takes 10 ms for each of up to 1,000 tokens: 9.51 s at the p95, and 5.01 s at the median.
    let thinker = "reasoning.policy = 'hide'\nslo.ttft.p50 = '5.1s'\n\
        workload = { rate = 1, requests = 100, prompt_tokens = 1, reasoning_tokens = { min = 1, max = 1000 }, answer_tokens = 1 }";
    for seed in 1..=4 {
        let (status, plan) = Case::new(&[TEN_MS, thinker]).ask("plan", &["--set", &format!("seed={seed}")]);
        assert_eq!((status, &plan["replicas"]), (0, &json!(1)), "seed {seed}");
    }
}

#[test]
fn a_plan_knows_rate_limits_bounded_queues_and_other_tenants() {
    let rate = |flags: &[&str]| {
        let sets: Vec<&str> = flags.iter().flat_map(|change| ["--set", change]).collect();
        let (status, plan) = Case::new(&[EVEN]).ask("plan", &[&["--max-rate"], &sets[..]].concat());
        (status, figure(&plan, "rate"))
    };
    // The limit is 100 a second. A p95 allows one request in twenty to be refused.
    let (_, limited) = rate(&["fleet.replicas=50", "limits.requests_per_minute=6000"]);
    assert!((99.0..=105.3).contains(&limited), "{limited}");
    assert_eq!(rate(&["background.rate=12", "background.prompt_tokens=1", "background.answer_tokens=1"]).0, 3);
    // Four replicas serve 40 of the 41 requests a second, and the rest are refused.
    let shedding = ["--set", "workload.rate=41", "--set", "limits.queue=1", "--set", "slo.ttft.p95=250ms"];
    assert_eq!(Case::new(&[EVEN]).ask("plan", &shedding).1["replicas"], 4);
    // The 2,000 requests fit the first minute's allowance. Later, a quarter of the 2,700 a minute are refused.
    let short = Case::new(&[EVEN]).point(&["fleet.replicas=5", "workload.warmup=0", "limits.requests_per_minute=2000"]);
    assert!(warning(&short, "over_quota").unwrap().contains("26%") && short["slo_met"] == false);
}

#[test]
fn an_unreachable_objective_gets_its_floor_and_what_that_is_made_of() {
    let thinker = "workload = { rate = 1, requests = 100, prompt_tokens = 10, reasoning_tokens = 1000, answer_tokens = 5, prefix.tokens = 0 }";
    let case = Case::new(&[TEN_MS, thinker]);
    for flags in [
        &["--set", "reasoning.policy=hide", "--set", "slo.ttft.p95=8s"][..],
        &["--set", "slo.ttfat.p95=8s", "--max-rate"],
    ] {
        let (status, plan) = case.ask("plan", flags);
        assert_eq!((status, &plan["replicas"]), (3, &Value::Null), "{plan}");
        assert_near(figure(&plan, "floor.objective.value_ms"), 10_010.0, 0.002);
        assert_near(figure(&plan, "floor.parts_ms.reasoning"), 10_000.0, 1e-6);
    }
    let (status, plan) = case.ask("plan", &["--set", "slo.ttft.p95=8s"]);
    assert!(status == 0 && has_warning(&plan, "no_decode_objective"));
    assert!(!has_warning(&case.ask("plan", &["--set", "slo.ttfat.p95=20s"]).1, "no_decode_objective"));
    assert_eq!(case.ask("plan", &["--set", "slo.ttft.p95=8s", "--set", "engine.max_model_len=5"]).0, 3);
}

#[test]
fn candidates_are_ranked_by_cost_and_those_that_do_not_fit_have_their_reason() {
    let rivals = "cases.dear = { 'hardware.price_per_gpu_hour' = 9 }\ncases.cheap = { 'hardware.price_per_gpu_hour' = 2 }\n\
        cases.large = { 'model.preset' = 'llama-3.1-70b' }\ncases.odd = { 'engine.tp' = 3 }\nsweep.'fleet.replicas' = [1, 2]";
    let plan = Case::new(&[LLAMA, CHAT, rivals]).ask("plan", &[]).1;
    let candidates = plan["candidates"].as_array().unwrap();
    let names: Vec<_> = candidates.iter().map(|candidate| candidate["params"]["case"].as_str().unwrap()).collect();
    assert_eq!(names, ["cheap", "dear", "large", "odd"]);
    assert!(
        candidates[2]["reason"].as_str().unwrap().contains("memory")
            && candidates[3]["reason"].as_str().unwrap().contains("heads")
    );
    assert_eq!(figure(&plan, "usd_per_hour"), 2.0 * figure(&plan, "gpus"));
    assert!(figure(&plan, "if_slower.fleet.slo.0.value_ms") != figure(&plan, "slo.0.value_ms"));
    assert!(figure(&plan, "if_slower.fleet.replicas") >= figure(&plan, "replicas"));
}

#[test]
fn layouts_are_tried_and_other_traffic_is_no_rival() {
    let plan = Case::new(&[LLAMA, CHAT])
        .ask("plan", &["--layouts", "--set", "model.preset=llama-3.1-70b", "--set", "workload.rate=3"])
        .1;
    let mut widths: Vec<_> = plan["candidates"]
        .as_array()
        .unwrap()
        .iter()
        .map(|c| (c["params"]["engine.tp"].as_u64().unwrap(), c["status"] == "does_not_fit"))
        .collect();
    widths.sort_unstable();
    assert_eq!(widths, [(1, true), (2, false), (4, false), (8, false)]);
    let plan = Case::new(&[EVEN, "sweep.'workload.rate' = [15, 45]"]).ask("plan", &[]).1;
    assert_eq!(
        ["replicas", "candidates.0.replicas", "candidates.1.replicas"].map(|path| figure(&plan, path)),
        [5.0, 2.0, 5.0]
    );
}

#[test]
fn a_question_that_cannot_be_asked_is_refused() {
    let refusals: [(&str, &[&str], &str); 7] = [
        ("plan", &[], "slo"),
        ("plan", &["--set", "slo.ttft.p95=1s", "--set", "workload.concurrency=2", "--max-rate"], "workload.rate"),
        ("plan", &["--layouts"], "[timing]"),
        ("plan", &["--case", "none"], "no [cases]"),
        ("explain", &["--request", "99999"], "requests.csv"),
        ("compare", &[], "--set-b"),
        ("compare", &["--set-b", "engine.max_num_seq=2"], "max_num_seqs"),
    ];
    for (command, flags, remedy) in refusals {
        let (status, message) = Case::new(&[MD1]).ask(command, flags);
        assert!(status == 2 && message.as_str().unwrap().contains(remedy), "{command} {flags:?}: {message}");
    }
}

#[test]
fn every_fix_gives_what_explain_says_and_leaves_the_traffic_alone() {
    let thinking = "reasoning.policy = 'hide'\nworkload = { rate = 5, requests = 400, prompt_tokens = { median = 800, p95 = 8000 }, \
        reasoning_tokens = { median = 100, p95 = 1000 }, answer_tokens = 20 }";
    let case = Case::new(&[LLAMA, thinking]);
    let told = case.ask("explain", &[]).1;
    assert_eq!((&told["cause"], &told["fixes"][0]["set"]), (&json!("reasoning"), &json!(["reasoning.policy=stream"])));
    let fixes = told["fixes"].as_array().unwrap();
    assert!(fixes.len() >= 4 && fixes.iter().map(|fix| figure(fix, "p95_ms")).is_sorted());
    for fix in fixes.iter().chain(told["no_gain"].as_array().unwrap()) {
        let set: Vec<&str> = fix["set"].as_array().unwrap().iter().map(|change| change.as_str().unwrap()).collect();
        assert!(!set.iter().any(|change| change.starts_with("workload") || change.starts_with("timing")));
        assert_eq!(case.point(&set)["ttft_all_ms"]["p95"], fix["p95_ms"], "{set:?}");
    }
    assert!(figure(&told, "shorter_prompts.p95_ms") < figure(&told, "p95_ms"));
}

#[test]
fn explain_mends_a_p95_that_is_never() {
    let impatient = "reasoning.policy = 'hide'\nclient.first_byte_timeout = '2s'\n\
        workload = { rate = 1, requests = 200, prompt_tokens = 10, reasoning_tokens = { min = 1, max = 400 }, answer_tokens = 5 }";
    let told = Case::new(&[TEN_MS, impatient]).ask("explain", &[]).1;
    assert_eq!(
        (&told["cause"], &told["p95_ms"], &told["fixes"][0]["no_answer_share"]),
        (&json!("timed_out"), &Value::Null, &json!(0.0))
    );
}

#[test]
fn a_story_says_behind_whom_a_request_waited() {
    // One at a time: the first runs until 1 s, and the second until 1.5 s.
    let case =
        Case::replaying(&[TEN_MS, "engine.max_num_seqs = 1"], &format!("{PLAIN}0,10,100\n0.1,700,50\n0.2,10,1\n"));
    let story = &case.ask("explain", &["--request", "2"]).1["request"];
    let facts = ["ttft_ms", "parts_ms.queue", "running", "ahead", "admitted_after", "other_prompt_tokens"]
        .map(|path| figure(story, path));
    assert_eq!(facts, [1310.0, 1300.0, 1.0, 1.0, 1.0, 700.0]);
}

#[test]
fn pairing_shows_a_small_difference_that_the_runs_own_intervals_hide() {
    let case = Case::new(&[MD1]).with("other.toml", &format!("seed = 7\nnetwork.rtt = '2ms'\n{MD1}"));
    let answer = case.ask("compare", &["other.toml"]).1;
    let (pair, p95) = (&answer["pairs"][0], &answer["pairs"][0]["differences"][1]);
    assert_eq!((&p95["figure"], &p95["verdict"]), (&json!("ttft_p95_ms"), &json!("higher")));
    assert_near(figure(p95, "interval.low"), 2.0, 1e-6);
    assert!(
        figure(pair, "a.intervals.ttft_all_ms.p95.high") > figure(p95, "b") + 10.0 && has_warning(&answer, "set_aside")
    );
}

#[test]
fn designs_that_differ_by_luck_alone_seldom_have_a_clear_difference() {
    // Two ways to draw the same round trip, which give each request another.
    let seeds = format!("sweep.seed={:?}", Vec::from_iter(1..=60));
    let flags = [
        "--set",
        &seeds,
        "--set",
        "workload.requests=2000",
        "--set",
        "workload.rate=1",
        "--set",
        "network.rtt={min=0,max='1s'}",
    ];
    let answer = Case::new(&[MD1])
        .ask(
            "compare",
            &[&flags[..], &["--set-b", "network.rtt=0", "--set-b", "gateway.overhead={min=0,max='1s'}"]].concat(),
        )
        .1;
    let verdicts = answer["pairs"].as_array().unwrap().iter().map(|pair| &pair["differences"][0]);
    assert!(verdicts.clone().all(|p50| figure(p50, "difference") != 0.0));
    assert!(verdicts.filter(|p50| p50["verdict"] == "unclear").count() >= 52);
}
