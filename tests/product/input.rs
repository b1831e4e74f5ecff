//! Sweeps, `--set`, and what bad input is told.

use serde_json::json;

use crate::harness::*;

#[test]
fn cases_cross_the_sweep_with_the_last_key_fastest() {
    let varied = "[cases.slow]\n'timing.step' = '30ms'\nnetwork.rtt = '4ms'\n[cases.plain]\n\
                  [sweep]\n'workload.answer_tokens' = [1, 3]\nseed = [7, 8]";
    let points = Case::new(&[TEN_MS, ONE_REQUEST, varied]).points(&[]);
    assert_eq!(
        points.iter().map(|point| figure(point, "e2e_ms.p50")).collect::<Vec<_>>(),
        [34.0, 34.0, 94.0, 94.0, 10.0, 10.0, 30.0, 30.0]
    );
    assert_eq!(points[1]["params"], json!({ "case": "slow", "workload.answer_tokens": 1, "seed": 8 }));
}

#[test]
fn set_holds_for_every_point() {
    let case = Case::new(&[
        MD1,
        "[cases.a]\n'timing.step' = '1ms'\n[sweep]\n'workload.rate' = [1, 2]\n'workload.answer_tokens' = [{ min = 1, max = 9 }]",
    ]);
    let points = case.points(&[
        "timing.step=7ms",
        "workload.concurrency=1",
        "workload.answer_tokens.min=9",
        "slo.e2e.p99.9=63ms",
    ]);
    assert_eq!((points.len(), figure(&points[0], "e2e_ms.mean"), &points[0]["slo_met"]), (1, 63.0, &json!(true)));
    assert!(warning(&points[0], "set_aside").unwrap().contains("workload.rate"));
}

#[test]
fn all_points_draw_the_same_requests() {
    let run = Case::new(&[MD1]).run(&[
        "workload.requests=50",
        "workload.prompt_tokens={median=99,p95=999}",
        "sweep.workload.rate=[1,5]",
    ]);
    let prompts = run.column("prompt_tokens");
    assert!(prompts[..50] == prompts[50..] && prompts[0] != prompts[1]);
}

#[test]
fn a_trace_is_found_beside_its_scenario_and_replaces_the_flagships_traffic() {
    let case = Case::replaying(&[TEN_MS], &format!("{PLAIN}0,10,3\n"));
    let scenario = case.folder.path().join("case.toml");
    assert!(Case::new(&[]).print(&["show", scenario.to_str().unwrap()]).contains("trace.csv"));
    let table = case.print(&["run", "--set", "workload.trace=trace.csv", "--no-plots"]);
    assert!(
        table.contains("set_aside") && case.read("output/r1-hide-vs-stream/requests.csv").lines().count() == 4,
        "{table}"
    );
}

#[test]
fn bad_input_gets_file_line_key_and_remedy() {
    for (base, line, words) in [
        (LLAMA, "engine.max_num_seq = 4", "did you mean `max_num_seqs`?"),
        (LLAMA, "network.rtt = 40", "has no unit"),
        (LLAMA, "network.rtt = { median = '9ms' }", "two or more quantiles"),
        (LLAMA, "engine.tp = 3", "use one of: 1, 2, 4, 8, 16, 32"),
        (LLAMA, "engine.ep = 2", "no experts"),
        (LLAMA, "engine.watermark = nan", "not a number"),
        (LLAMA, "engine.prefix_caching = 'yes'", "true or false"),
        (LLAMA, "fleet.replicas = 1000000000", "from 1 to 100000"),
        (LLAMA, "fleet.router = 'least_loaded'", "did you mean `least-loaded`?"),
        (LLAMA, "slo.ttft = { p99.9 = '1s' }", "in quotes"),
        (LLAMA, "sweep.'fleet.replicas' = [1, 0]", "out of range"),
        (LLAMA, "sweep.'fleet.replica' = [1]", "did you mean `replicas`?"),
        (LLAMA, "slo.ttft = '1s'", "slo.ttft: \"1s\" names no percentile"),
        (LLAMA, "rate = 4", "did you mean `workload.rate`?"),
        (LLAMA, "sweep.'workload.rate' = [1]", "cannot be combined with workload.concurrency"),
        (LLAMA, "engine.version = 0.10", "all three numbers"),
        (LLAMA, "engine.kind = 'tgi'", "sglang, trtllm, vllm"),
        (LLAMA, "sweep.seed = []", "no list of values"),
        (LLAMA, "cases.big.'engine.tp' = 5", "(where case = big)"),
        ("hardware.gpu = 'h100'\n\n", "model.preset = 'llama-3.1-70b'", "set engine.tp = 2"),
        ("hardware.gpu = 'h100'\n\n", "model.preset = 'deepseek-r2'", "did you mean `deepseek-r1`?"),
        ("timing.step = '1s'\n\n", "engine.tp = 2", "[timing] takes the place"),
    ] {
        let refusal = Case::new(&[base, line, ONE_REQUEST]).refusal(&[]);
        assert!(refusal.contains("case.toml:4:") && refusal.contains(words) && refusal.contains("help: "), "{refusal}");
    }
    assert!(Case::new(&[MD1]).refusal(&["workload.rate=-1"]).contains("--set workload.rate=-1"));
    assert!(Case::new(&["network.rtt = 40ms"]).refusal(&[]).contains("case.toml:1:"));
}

#[test]
fn runs_without_end_are_refused() {
    let case = Case::new(&[TEN_MS, ONE_REQUEST]);
    assert!(case.refusal(&["workload.duration=1s", "engine.max_model_len=10"]).contains("no time passes"));
    assert!(case.refusal(&["timing.step=365d", "workload.answer_tokens=100000"]).contains("100 simulated years"));
    assert!(case.refusal(&["workload.rate=1e9", "workload.duration=1h"]).contains("100 million"));
}
