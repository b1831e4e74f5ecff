//! Intervals cover what queueing theory gives, and a run that is too short says so.

use crate::harness::*;

/// Erlang's distribution of the wait in M/D/1, in units of the service time.
fn md1_waits_at_most(load: f64, time: f64) -> f64 {
    // Its terms cancel too much beyond that, where its tail is exponential already.
    const LONGEST: f64 = 10.0;
    if time > LONGEST {
        let [before, last] = [LONGEST - 1.0, LONGEST].map(|time| 1.0 - md1_waits_at_most(load, time));
        return 1.0 - last * (last / before).powf(time - LONGEST);
    }
    let term = |k: i32| {
        let x = load * (f64::from(k) - time);
        (1..=k).map(|factor| x / f64::from(factor)).product::<f64>() * (-x).exp()
    };
    (1.0 - load) * (0..=time as i32).map(term).sum::<f64>()
}

fn md1_percentile(load: f64, share: f64) -> f64 {
    let halve = |(low, high): (f64, f64), _| match low.midpoint(high) {
        middle if md1_waits_at_most(load, middle) < share => (middle, high),
        middle => (low, middle),
    };
    (0..50).fold((0.0, 100.0), halve).0
}

/// Of 100 seeds, how many have the truth in their intervals of p50, p95, p99 and p95/p50.
fn coverage(changes: &[&str], truth: impl Fn(f64) -> f64) -> [usize; 4] {
    let seeds = format!("sweep.seed={:?}", Vec::from_iter(1..=100));
    let points = Case::new(&[MD1]).points(&[changes, &[&seeds, "workload.warmup=100s"]].concat());
    let figures = [0.5, 0.95, 0.99].map(|share| (format!("ttft_all_ms.p{}", (100.0 * share) as u32), truth(share)));
    let ratio = ("tail_ratio.p95_p50".to_owned(), figures[1].1 / figures[0].1);
    let [p50, p95, p99] = figures;
    [p50, p95, p99, ratio].map(|(name, truth)| {
        let end = |point, end| figure(point, &format!("intervals.{name}.{end}"));
        points.iter().filter(|point| end(point, "low") <= truth * (1.0 + 1e-9) && truth <= end(point, "high")).count()
    })
}

/// Of 100 intervals that cover 95% of the time, fewer than 87 do so once in two thousand times.
fn assert_covers(queue: &str, covered: &[usize]) {
    println!("{queue}: {covered:?} of 100");
    assert!(
        covered.iter().all(|&count| count >= 87) && covered.iter().any(|&count| count < 100),
        "{queue}: {covered:?}"
    );
}

#[test]
fn intervals_cover_m_d_1() {
    for (load, requests) in [(0.5, 20_000), (0.9, 100_000)] {
        let changes = [format!("workload.rate={}", 10.0 * load), format!("workload.requests={requests}")];
        let covered = coverage(&[&changes[0], &changes[1]], |share| 100.0 * (1.0 + md1_percentile(load, share)));
        assert_covers(&format!("M/D/1 at {load}"), &covered);
    }
}

#[test]
fn intervals_cover_m_m_1() {
    // A request is one step, of a microsecond for each prompt token. Its time in the system is
    // exponential, with a mean of 100 ms / (1 − load).
    for (load, requests) in [(0.5, 20_000), (0.9, 200_000)] {
        let changes = [format!("workload.rate={}", 10.0 * load), format!("workload.requests={requests}")];
        let fixed = ["timing.step=1ns", "timing.per_prefill_token=1us", "workload.prompt_tokens={exponential=100000}"];
        let covered = coverage(&[&fixed[..], &[&changes[0], &changes[1]]].concat(), |share| {
            -100.0 * (1.0 - share).ln() / (1.0 - load)
        });
        assert_covers(&format!("M/M/1 at {load}"), &covered);
    }
}

#[test]
fn a_short_run_and_a_start_that_shows_are_warned_of() {
    let case = Case::new(&[MD1]);
    let codes = |changes: &[&str]| {
        let point = case.point(changes);
        ["few_requests", "short_run", "start_shows"].map(|code| warning(&point, code).is_some())
    };
    assert_eq!(codes(&["workload.rate=5"]), [false; 3]);
    assert_eq!(codes(&["workload.rate=5", "workload.requests=5000", "slo.ttft={'p99.9'='1m'}"]), [true, false, false]);
    assert_eq!(codes(&["workload.rate=9.7", "workload.requests=3000"]), [false, true, false]);
    // Fifty clients begin at once, and then drift apart.
    let crowd = [
        "workload.concurrency=50",
        "workload.requests=1000",
        "engine.max_num_seqs=50",
        "timing.per_prefill_token=1ms",
        "workload.prompt_tokens=100",
        "workload.answer_tokens={min=100,max=2000}",
    ];
    assert!(codes(&crowd)[2] && !codes(&[&crowd[..], &["workload.warmup=5m"]].concat())[2]);
}

#[test]
fn a_run_with_an_incident_takes_its_interval_from_repeats_alone() {
    let case = Case::new(&[MD1, "incident = { start = '10m', duration = '10s', slowdown = 2 }"]);
    let once = case.point(&[]);
    assert!(once["intervals"]["ttft_all_ms"]["p95"]["low"].is_null() && warning(&once, "short_run").is_some());
    let repeated = case.point(&["repeats=2"]);
    assert!(figure(&repeated, "intervals.ttft_all_ms.p95.low") < figure(&repeated, "ttft_all_ms.p95"));
}

#[test]
fn a_sustained_load_goes_on_uncounted() {
    // A step takes 10 ms and 1 ms for each decode. At the end, the last request would have the replica to itself.
    let steady = "timing = { step = '10ms', per_decode_token = '1ms' }\n\
        workload = { rate = 5, arrivals = 'constant', requests = 500, prompt_tokens = 1, answer_tokens = 101 }";
    let case = Case::new(&[steady]);
    let last = |changes: &[&str]| case.run(changes).column("e2e_ms").split_off(499);
    // With n running, each takes 100 × (10 + n) ms, and n is 5 a second times that: 10, and 2 s.
    assert_near(last(&[]).iter().sum(), 2030.0, 0.03);
    assert!(last(&["workload.sustain=false"])[0] < 1750.0);
}
