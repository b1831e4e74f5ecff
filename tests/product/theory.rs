//! Results that queueing theory gives in closed form.

use crate::harness::*;

const LONG: &str = "workload.requests=300000";

/// Pollaczek–Khinchine: the mean wait is λ E[S²] / (2 (1 − ρ)).
#[test]
fn one_server_waits_as_pollaczek_and_khinchine_say() {
    let case = Case::new(&[MD1]);
    assert_near(figure(&case.point(&[LONG]), "ttft_ms.mean"), 100.0 + 8.0 * 10.0 / (2.0 * 0.2), 0.04);
    // Service times of 10, 20, … 190 ms have a mean square of 13,000 ms².
    let varied = case.point(&[LONG, "timing.step=10ms", "workload.rate=7", "workload.answer_tokens={min=1,max=19}"]);
    assert_near(figure(&varied, "e2e_ms.mean"), 100.0 + 0.007 * 13_000.0 / (2.0 * 0.3), 0.04);
}

/// In M/M/1 the time in the system is exponential, with mean 1 / (μ − λ).
#[test]
fn exponential_service_gives_an_exponential_tail() {
    let point = Case::new(&[MD1]).point(&[
        LONG,
        "timing.step=1ms",
        "workload.rate=5",
        "workload.answer_tokens={exponential=100}",
    ]);
    assert_near(figure(&point, "e2e_ms.p50"), 200.0 * 2_f64.ln(), 0.03);
    assert_near(figure(&point, "e2e_ms.p99"), 200.0 * 100_f64.ln(), 0.04);
}

/// A random split of a Poisson stream is Poisson, so each replica is M/D/1. Routers that know
/// more do better, in the order that theory has them.
#[test]
fn routers_rank_as_they_should() {
    let routers = "sweep.fleet.router=['random','round-robin','power-of-two','least-loaded']";
    let varied = [
        "timing.step=10ms",
        "workload.answer_tokens={min=1,max=19}",
        "workload.rate=56",
        "fleet.replicas=8",
        LONG,
        routers,
    ];
    let means: Vec<f64> = Case::new(&[MD1]).points(&varied).iter().map(|point| figure(point, "e2e_ms.mean")).collect();
    assert_near(means[0], 251.67, 0.04);
    assert!(means[0] > means[1].max(means[2]) && means[1].min(means[2]) > means[3], "{means:?}");
}

/// The interactive response time law: throughput = clients / (response time + think time).
#[test]
fn a_closed_loop_obeys_littles_law() {
    let point = Case::new(&[MD1]).point(&["workload.concurrency=12", "workload.think_time={exponential='1s'}"]);
    assert_near(figure(&point, "throughput.requests_per_s"), 12.0 / (figure(&point, "e2e_ms.mean") / 1e3 + 1.0), 0.02);
    assert_near(figure(&point, "utilization"), figure(&point, "throughput.requests_per_s") / 10.0, 1e-6);
}

/// With equal popularity, an LRU cache that holds 10 of 40 prefixes hits a quarter of the time.
#[test]
fn the_hit_rate_is_the_share_of_prefixes_that_fit() {
    let traffic = "workload = { concurrency = 1, requests = 20000, prompt_tokens = 161, answer_tokens = 1, prefix = { tokens = 160, groups = 40 } }";
    let point = Case::new(&[TEN_MS, traffic, "engine.kv_blocks = 101"]).point(&[]);
    assert_near(figure(&point, "tokens.cached") / (160.0 * 20_000.0), 0.25, 0.04);
}
