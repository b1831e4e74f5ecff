//! A request's way to the engine and back, worked by hand. A step takes 10 ms.

use crate::harness::*;

/// One request: 20 tokens of reasoning and 80 of answer, so 1 s of steps.
const SHORT_THINKER: &str =
    "workload = { concurrency = 1, requests = 1, prompt_tokens = 1000, reasoning_tokens = 20, answer_tokens = 80 }";
/// 10 s of reasoning, and 100 ms of answer.
const LONG_THINKER: &str = "reasoning.policy = 'hide'\n\
    workload = { concurrency = 1, requests = 1, prompt_tokens = 10, reasoning_tokens = 1000, answer_tokens = 10 }";

fn clocks(case: &Case, changes: &[&str]) -> [f64; 4] {
    let point = case.point(changes);
    ["ttfb", "ttft", "ttfat", "e2e"].map(|clock| figure(&point, &format!("{clock}_all_ms.p50")))
}

#[test]
fn each_stage_before_and_behind_the_engine_has_its_part() {
    let path = "client.orchestration = '7ms'\ngateway.overhead = '5ms'\n\
        network = { rtt = '40ms', handshakes = 2, upload = '1MB/s' }\n\
        engine = { tokenization_per_token = '2us', serialization = '3ms' }";
    let run = Case::new(&[TEN_MS, ONE_REQUEST, path]).run(&[]);
    // 1,000 tokens are 4 kB.
    let parts = [
        ("orchestration", 7.0),
        ("gateway", 5.0),
        ("connection", 80.0),
        ("upload", 4.0),
        ("network", 40.0),
        ("front_end", 2.0),
        ("prefill", 10.0),
        ("serialization", 3.0),
    ];
    for (part, ms) in parts {
        assert_eq!(run.part(part), [ms], "{part}");
    }
    assert_eq!(run.column("ttft_ms"), [151.0]);
}

#[test]
fn sampling_is_paid_for_each_token_up_to_the_first_readable_one() {
    let case = Case::new(&[LLAMA, SHORT_THINKER]);
    let [streamed, hidden] =
        ["stream", "hide"].map(|policy| case.run(&[&format!("reasoning.policy={policy}")]).part("sampling")[0]);
    assert_near(hidden / streamed, 21.0, 1e-9);
}

#[test]
fn a_buffer_a_whole_response_and_a_poll_hold_tokens_back() {
    let case = Case::new(&[TEN_MS, SHORT_THINKER]);
    // The answer's first token is the 21st: in the second buffer of 16, or in the first if the others are hidden.
    assert_eq!(clocks(&case, &["gateway.buffer_tokens=16"]), [160.0, 160.0, 320.0, 1000.0]);
    assert_eq!(clocks(&case, &["gateway.buffer_tokens=16", "reasoning.policy=hide"]), [360.0, 360.0, 360.0, 1000.0]);
    assert_eq!(clocks(&case, &["client.stream=false"]), [1000.0; 4]);
    assert_eq!(clocks(&case, &["client.poll=300ms"]), [300.0, 1200.0, 1200.0, 1200.0]);
    let polled = case.run(&["client.poll=300ms"]);
    assert_eq!([polled.part("buffering"), polled.part("polling")], [[990.0], [200.0]]);
}

#[test]
fn a_budget_keeps_the_answer_and_a_cap_loses_it() {
    let case = Case::new(&[TEN_MS, LONG_THINKER]);
    let budgeted = case.point(&["reasoning.budget=200"]);
    let figures = ["ttfat_ms.p50", "e2e_ms.p50", "requests.reasoning_cut"].map(|path| figure(&budgeted, path));
    assert_eq!(figures, [2010.0, 2100.0, 1.0]);
    let capped = case.point(&["client.max_tokens=200"]);
    assert_eq!(["requests.unanswered", "tokens.wasted_output"].map(|path| figure(&capped, path)), [1.0, 200.0]);
}

#[test]
fn a_heartbeat_defeats_an_idle_timeout_if_it_is_in_time_and_gets_through() {
    let case = Case::new(&[TEN_MS, LONG_THINKER, "gateway.idle_timeout = '5s'"]);
    let beat = "reasoning.policy=heartbeat";
    let fates: [(&[&str], &str); 8] = [
        (&["reasoning.policy=stream", "engine.stream_interval=490"], "completed"),
        (&["reasoning.policy=stream", "engine.stream_interval=510"], "timed_out"),
        (&[], "timed_out"),
        (&["reasoning.policy=stream"], "completed"),
        (&[beat], "completed"),
        (&[beat, "reasoning.heartbeat=6s"], "timed_out"),
        (&[beat, "gateway.buffer_tokens=4"], "timed_out"),
        (&[beat, "client.stream=false"], "completed"),
    ];
    for (changes, outcome) in fates {
        assert_eq!(case.run(changes).outcomes(), [outcome], "{changes:?}");
    }
}

#[test]
fn an_idle_timeout_also_cuts_a_stream_that_stalls() {
    // The 101st step begins at 1 s, and takes 10 s. It is cut at 6 s, but runs to its end.
    let stall = "gateway.idle_timeout = '5s'\nincident = { start = '1s', duration = '1m', slowdown = 1000 }";
    let run = Case::new(&[TEN_MS, LONG_THINKER, stall]).run(&["reasoning.policy=stream"]);
    assert_eq!((run.outcomes(), run.column("wasted_output_tokens")), (vec!["timed_out"], vec![101.0]));
}

#[test]
fn retries_back_off() {
    let stalled = "fleet = { cold = true, cold_start = '30s' }\nclient = { first_byte_timeout = '8s', retries = 3, backoff = '1s' }";
    let case = Case::new(&[TEN_MS, ONE_REQUEST, stalled]);
    // Tries at 0, 9, 18 and 27 s; or, with doubling, at 0, 9, 19 and 31 s.
    let even = case.run(&[]);
    assert_eq!([even.part("retry"), even.part("cold_start"), even.column("attempts")], [[27_000.0], [3000.0], [4.0]]);
    assert_eq!(case.run(&["client.backoff_factor=2"]).column("ttft_ms"), [31_010.0]);
    assert_eq!(case.run(&["client.retries=2"]).outcomes(), ["timed_out"]);
}

#[test]
fn jitter_shortens_a_wait_by_up_to_its_share() {
    // In each repeat the first try is refused at once, and the second waits from 0.5 to 1 s.
    let refused = "repeats = 2000\nincident = { duration = '1ms', down = true }\nclient = { retries = 1, backoff = '1s', jitter = 0.5 }";
    let waits = Case::new(&[TEN_MS, ONE_REQUEST, refused]).run(&[]).part("retry");
    assert!(waits.iter().all(|wait| (500.0..=1000.0).contains(wait)));
    assert_near(waits.iter().sum::<f64>() / 2000.0, 750.0, 0.015);
    assert_near(waits.iter().filter(|&&wait| wait < 625.0).count() as f64, 500.0, 0.15);
}

#[test]
fn an_abandoned_attempt_runs_until_the_news_arrives_or_to_its_end() {
    // It arrives at 50 ms, and its cancellation at 2,050 ms.
    let case = Case::new(&[
        TEN_MS,
        LONG_THINKER,
        "network.rtt = '100ms'\nclient = { first_byte_timeout = '2s', retries = 1 }",
    ]);
    let wasted = |changes: &[&str]| {
        ["tokens.wasted_output", "tokens.wasted_prompt"].map(|path| figure(&case.point(changes), path))
    };
    assert_eq!(wasted(&[]), [400.0, 20.0]);
    assert_eq!(wasted(&["engine.abort_on_disconnect=false"]), [2020.0, 20.0]);
}
