//! The model's error, and how it reaches verdicts and plans.

use serde_json::json;

use crate::harness::*;

const TRAFFIC: &str = "workload = { rate = 30, requests = 500, prompt_tokens = 2000, answer_tokens = 200 }\n";

#[test]
fn the_error_grows_with_the_distance_from_the_measurements() {
    let case = Case::new(&[LLAMA, ONE_REQUEST]);
    let trust = |changes: &[&str]| case.point(changes)["trust"].take();
    let near = trust(&["engine.version=0.15.1"]);
    let far = trust(&["hardware.gpu=mi325x", "model.preset=nemotron-3-nano-30b-a3b"]);
    let old = trust(&["engine.version=0.6.0"]);
    let errors = [&near, &far, &old].map(|trust| figure(trust, "error_pct.tpot_p90"));
    assert!(errors[0] < errors[1] && errors[1] < errors[2], "{errors:?}");
    // vLLM 0.15 was measured on H100s, but not on H800s.
    let borrowed = trust(&["engine.version=0.15.1", "hardware.gpu=h800"]);
    assert!(borrowed["verdict"].as_str().unwrap().contains("not in this release"));
    assert!([near, far, borrowed].iter().all(|trust| !trust["verdict"].as_str().unwrap().contains("calibrated")));
}

#[test]
fn a_run_says_when_its_verdict_would_flip() {
    let case = Case::new(&[LLAMA, ONE_REQUEST]);
    let tpot = figure(&case.point(&[]), "tpot_ms.p50");
    for (share, is_met, flips) in [(0.3, false, false), (0.95, false, true), (1.05, true, true), (3.0, true, false)] {
        let point = case.point(&[&format!("slo.tpot.p50={:.3}ms", share * tpot)]);
        assert_eq!((&point["slo_met"], &point["trust"]["verdict_flips"]), (&json!(is_met), &json!(flips)), "{share}");
    }
}

#[test]
fn a_plan_has_a_range_and_calls_close_candidates_tied() {
    let prices = "[cases]\ncheap = { hardware.price_per_gpu_hour = 2 }\n\
        close = { hardware = { gpu = 'h800', price_per_gpu_hour = 2.05 } }\n\
        dear = { hardware = { gpu = 'h800', price_per_gpu_hour = 4 } }\n";
    let case = Case::new(&[LLAMA, TRAFFIC, "slo.tpot.p95 = '20ms'\n", prices]);
    let (_, plan) = case.ask("plan", &[]);
    let [low, gpus, high] = ["model_range.low", "gpus", "model_range.high"].map(|key| figure(&plan, key));
    assert!(low <= gpus && gpus < high, "{low}, {gpus}, {high}");
    let tied = Vec::from_iter(plan["candidates"].as_array().unwrap().iter().map(|candidate| candidate["tied"] == true));
    assert_eq!(tied, [false, true, false]);
}

#[test]
fn a_profile_of_another_release_gives_its_own_runs_again() {
    let run = |clients: u32, ttft: f64, tpot: f64| {
        format!(
            "[[benchmarks]]\nsource = 'run'\ntool = 'vllm'\ncompleted = 200\nfailed = 0\nrequests_per_s = 1.0\n\
             prompt_tokens = 1000.0\noutput_tokens = 100.0\nnotes = []\nmeasured_ms = {{ ttft_p50 = {ttft}, tpot_mean = {tpot} }}\n\
             workload = {{ concurrency = {clients}, requests = 200, prompt_tokens = 1000, answer_tokens = 100 }}\n"
        )
    };
    let profile =
        "format = 1\nbuilt_in = 1.5\nfactors = { step = 5.0 }\nfitted_on = { 'engine.tp' = '1' }\n".to_owned();
    let workload = "workload = { concurrency = 1, requests = 200, prompt_tokens = 1000, answer_tokens = 100 }\n";
    let case =
        Case::new(&[LLAMA, workload, "engine.profile = 'old.toml'"]).with("old.toml", &(profile + &run(1, 45.0, 9.0)));
    let point = case.point(&[]);
    assert!(warning(&point, "stale_profile").is_none());
    assert_near(figure(&point, "tpot_ms.mean"), 9.0, 0.05);
    assert_near(figure(&point, "ttft_ms.p50"), 45.0, 0.1);
    // The run did not come over this network, and was not made on two GPUs.
    assert_near(figure(&case.point(&["network.rtt=300ms"]), "ttft_ms.p50"), 345.0, 0.02);
    assert!(figure(&case.point(&["engine.tp=2"]), "tpot_ms.mean") < 7.5);
    // Two pools are outside what it measured, and its run is still replayed on one.
    let profile = case.read("old.toml").replace("'engine.tp' = '1'", "pools = '1'");
    let split = case.with("old.toml", &profile).point(&["prefill.replicas=1"]);
    assert!(warning(&split, "outside_profile").is_some() && warning(&split, "stale_profile").is_none(), "{split}");
    assert_near(figure(&split, "tpot_ms.mean"), 9.0, 0.05);
}
