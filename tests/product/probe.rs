//! `ttft probe`. A server's delays are the least that a time can be, so no check here depends on the machine's speed.

use std::collections::HashSet;
use std::process::{Command, Output};

use serde_json::{Value, json};

use crate::endpoint::{Endpoint, Response};
use crate::harness::*;

const KEY: &str = "sk-never-to-be-shown";
/// After two requests that size the prompts.
const SIX_COLD: &str = "--prompt-tokens 200 --concurrency 1 --prefix cold --requests 6";

fn call(case: &Case, endpoint: &Endpoint, flags: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ttft"));
    command.args(["probe", &endpoint.url, "--out", "out"]).args(flags.split_whitespace());
    command.env("TTFT_API_KEY", KEY).current_dir(&case.folder).output().unwrap()
}

/// The exit status, and `summary.json` or else the error.
fn probe(endpoint: &Endpoint, flags: &str) -> (i32, Value) {
    let output = call(&Case::new(&[]), endpoint, &format!("--json --no-plots {flags}"));
    let json =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| String::from_utf8_lossy(&output.stderr).into());
    (output.status.code().unwrap(), json)
}

#[test]
fn a_reasoning_stream_is_timed_counted_plotted_and_calibrated_on() {
    let endpoint = Endpoint::new(|request, response| {
        response.stream().wait(20).raw(": keep-alive\n\n").wait(20).delta("reasoning_content", "Let me think");
        let usage = json!({ "completion_tokens_details": { "reasoning_tokens": 7 } });
        response.wait(60).delta("content", "Once").wait(30).delta("content", " upon").end(request, usage);
    });
    let case = Case::new(&[TEN_MS]);
    let output = call(&case, &endpoint, "--prompt-tokens 200,800 --concurrency 1,3 --prefix cold --requests 3");
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stderr).contains("at most 15 requests"),
        "{output:?}"
    );
    let summary: Value = serde_json::from_str(&case.read("out/summary.json")).unwrap();
    for (point, prompt) in summary["points"].as_array().unwrap().iter().zip([200, 200, 800, 800]) {
        for (clock, least) in [("ttft", 40.0), ("ttfat", 100.0), ("e2e", 130.0)] {
            assert!(figure(point, &format!("{clock}_ms.p50")) >= least, "{clock}");
        }
        assert!(figure(point, "ttfb_ms.mean") < figure(point, "ttft_ms.mean"));
        // Three chunks, but ten tokens.
        assert_near(
            figure(point, "tpot_ms.mean"),
            (figure(point, "e2e_ms.mean") - figure(point, "ttft_ms.mean")) / 9.0,
            0.001,
        );
        assert_eq!(["prompt", "reasoning", "answer"].map(|kind| &point["tokens"][kind]), [3 * prompt, 21, 9]);
        assert_eq!(point["ttft_parts_ms"]["queue"], Value::Null);
    }
    let seen = endpoint.seen();
    let starts: HashSet<String> = seen.iter().map(|request| request.prompt()[..12].to_owned()).collect();
    assert_eq!((seen.len(), starts.len(), case.read("out/requests.csv").lines().count()), (14, 14, 13));
    assert!(seen.iter().all(|request| request.head.contains(KEY) && request.body["model"] == "mock"));
    assert!(case.read("out/report.html").contains("ttfat") && case.read("out/ttft_cdf.svg").contains("TTFT"));

    let fit: Value =
        serde_json::from_str(&case.print(&["calibrate", "case.toml", "out", "--json", "--no-plots"])).unwrap();
    assert_eq!(
        fit["runs"][3]["benchmark"]["workload"],
        json!({ "concurrency": 3, "requests": 3, "prompt_tokens": 800, "answer_tokens": 10 })
    );
}

#[test]
fn each_failure_is_counted_and_kept_out_of_the_times() {
    type Fault = fn(&mut Response);
    let faults: [(&str, &str, Fault); 7] = [
        ("http_429", "rejected", |response| _ = response.status(429, "")),
        ("http_503", "failed", |response| _ = response.status(503, "").raw("busy")),
        ("timeout", "timed_out", |response| response.stream().delta("content", "Once").stall()),
        ("cut_stream", "failed", |response| _ = response.stream().delta("content", "Once")),
        ("error_in_stream", "failed", |response| {
            _ = response.stream().delta("content", "Once").raw("data: {\"error\": \"no memory\"}\n\n")
        }),
        ("no_stream", "failed", |response| _ = response.status(200, "").raw("<html>")),
        ("connection", "failed", |_| ()),
    ];
    for (kind, outcome, fault) in faults {
        let endpoint = Endpoint::new(
            move |request, response| if request.number == 4 { fault(response) } else { response.answer(request) },
        );
        let (status, summary) = probe(&endpoint, &format!("{SIX_COLD} --timeout 5s"));
        let (point, failure) = (&summary["points"][0], &summary["probe"]["failures"][0]);
        assert_eq!((status, &failure["kind"], &failure["count"]), (0, &json!(kind), &json!(1)));
        assert_eq!(
            [&point["requests"]["completed"], &point["requests"][outcome], &point["tokens"]["answer"]],
            [5, 1, 50],
            "{kind}"
        );
        assert!(figure(point, "ttft_ms.max").is_finite() && figure(point, "ttft_all_ms.max").is_infinite());
    }
}

#[test]
fn a_lost_key_stops_it_with_what_it_has_and_is_never_shown() {
    let endpoint = Endpoint::new(|request, response| match request.number {
        ..5 => response.answer(request),
        _ => {
            _ = response.status(401, "").raw(&json!({ "error": { "message": format!("{KEY} is wrong") } }).to_string())
        }
    });
    let case = Case::new(&[]);
    let output = call(&case, &endpoint, SIX_COLD);
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.code() == Some(1) && printed.contains("1 × http_401 (… is wrong)"), "{printed}");
    assert_eq!((endpoint.seen().len(), case.read("out/requests.csv").matches("completed").count()), (6, 3));
    let files = std::fs::read_dir(case.folder.path().join("out"))
        .unwrap()
        .map(|file| std::fs::read(file.unwrap().path()).unwrap());
    assert!(files.chain([printed.into()]).all(|bytes| !String::from_utf8_lossy(&bytes).contains(KEY)));
}

#[test]
fn no_redirect_is_followed_and_a_dead_server_is_left_alone() {
    let other = Endpoint::new(|request, response| response.answer(request));
    let location = format!("location: {}/chat/completions\r\n", other.url);
    let (status, message) = probe(&Endpoint::new(move |_, response| _ = response.status(307, &location)), SIX_COLD);
    assert!(status == 1 && message.as_str().unwrap().contains("http_307") && other.seen().is_empty(), "{message}");

    let dead = Endpoint::new(|_, response| _ = response.status(500, ""));
    assert_eq!((probe(&dead, "--concurrency 1").0, dead.seen().len()), (1, 8));
}

#[test]
fn it_keeps_to_its_cap() {
    let endless = Endpoint::new(|request, response| match request.number {
        ..4 => response.answer(request),
        _ => _ = (0..5000).fold(response.stream(), |response, _| response.delta("content", "on")),
    });
    let (status, message) = probe(&endless, &format!("{SIX_COLD} --token-cap 1000"));
    assert!(status == 2 && message.as_str().unwrap().contains("--token-cap"), "{message}");
    assert_eq!(
        (&probe(&endless, &format!("{SIX_COLD} --dry-run")).1["requests"], endless.seen().len()),
        (&json!(9), 0)
    );

    let (status, summary) = probe(&endless, &format!("{SIX_COLD} --token-cap 3200"));
    assert_eq!(
        (status, &summary["probe"]["failures"][0]["kind"], &summary["probe"]["tokens"]),
        (1, &json!("over_cap"), &json!(3200))
    );
    assert_eq!(endless.seen().len(), 5);
}

#[test]
fn it_says_whether_hints_were_honoured() {
    let verdicts = [
        ("honoured", [Some(0), Some(4500)]),
        ("ignored", [Some(0); 2]),
        ("not_needed", [Some(4500); 2]),
        ("unknown", [None; 2]),
    ];
    for (verdict, cached) in verdicts {
        let endpoint = Endpoint::new(move |request, response| {
            let is_hinted = request.body["messages"][0]["content"][0]["cache_control"]["type"] == "ephemeral";
            let usage = json!({ "prompt_tokens_details": { "cached_tokens": cached[usize::from(is_hinted)] } });
            response.stream().delta("content", "Once").end(request, usage);
        });
        let (_, summary) =
            probe(&endpoint, "--prompt-tokens 5000 --concurrency 1 --prefix repeated --requests 2 --cache-control");
        assert_eq!(summary["probe"]["cache_control"], verdict);
        let prompts: Vec<String> = endpoint.seen().iter().map(|request| request.prompt()).collect();
        let shared = prompts[2].bytes().zip(prompts[4].bytes()).take_while(|(one, other)| one == other).count();
        assert_near(shared as f64 / prompts[2].len() as f64, 0.88, 0.05);
    }
}

#[test]
fn a_reasoning_model_may_want_another_limit_and_may_not_get_to_its_answer() {
    let endpoint = Endpoint::new(|request, response| match request.body.get("max_tokens") {
        Some(_) => _ = response.status(400, "").raw("max_tokens is not supported here. Use max_completion_tokens."),
        None => response.stream().delta("content", "<think>").delta("content", "Hm").end(request, json!({})),
    });
    let (status, summary) = probe(&endpoint, SIX_COLD);
    let point = &summary["points"][0];
    assert_eq!((status, &summary["probe"]["failures"], &point["requests"]["unanswered"]), (0, &json!([]), &json!(6)));
    assert!(
        figure(point, "ttft_ms.p95").is_finite()
            && point["ttfat_ms"]["p50"].is_null()
            && warning(point, "unanswered").is_some()
    );
}

#[test]
fn a_short_prefix_that_is_not_cached_proves_nothing_of_the_hints() {
    let uncached = Endpoint::new(|request, response| {
        response
            .stream()
            .delta("content", "Once")
            .end(request, json!({ "prompt_tokens_details": { "cached_tokens": 0 } }))
    });
    let (_, summary) =
        probe(&uncached, "--prompt-tokens 1536 --concurrency 1 --prefix repeated --requests 2 --cache-control");
    assert_eq!(summary["probe"]["cache_control"], "unknown");
}

#[test]
fn a_refusal_that_names_a_wait_is_sent_again_after_it() {
    let limited = Endpoint::new(|request, response| match request.number % 2 {
        0 => _ = response.status(429, "retry-after: 0.05\r\n"),
        _ => response.answer(request),
    });
    let (status, summary) = probe(&limited, SIX_COLD);
    assert_eq!((status, &summary["points"][0]["requests"]["completed"], limited.seen().len()), (0, &json!(6), 16));
    let closed = Endpoint::new(|_, response| _ = response.status(429, "retry-after: 3600\r\n"));
    assert_eq!((probe(&closed, SIX_COLD).0, closed.seen().len()), (1, 1));
}

#[test]
fn reasoning_that_the_prompt_opens_is_not_taken_for_the_answer() {
    let r1 = Endpoint::new(|request, response| {
        response.stream().delta("content", "Okay, so");
        match request.body["max_tokens"].as_u64() {
            Some(200..) => response.delta("content", "</think>Four"),
            _ => response.raw("data: {\"choices\": [{\"finish_reason\": \"length\"}]}\n\n"),
        }
        .end(request, json!({}))
    });
    let (_, summary) = probe(&r1, SIX_COLD);
    assert_eq!(summary["points"][0]["requests"]["unanswered"], 6);
}

#[test]
fn untimed_requests_need_no_text_to_size_the_prompts() {
    let hiding = Endpoint::new(|request, response| match request.body["max_tokens"].as_u64() {
        Some(..=16) => response.stream().end(request, json!({})),
        _ => response.answer(request),
    });
    let (_, summary) = probe(&hiding, SIX_COLD);
    assert_eq!((&summary["probe"]["failures"], &summary["points"][0]["tokens"]["prompt"]), (&json!([]), &json!(1200)));
}

#[cfg(unix)]
#[test]
fn what_was_measured_outlasts_ctrl_c_and_a_second_probe() {
    let endpoint =
        Endpoint::new(|request, response| if request.number < 5 { response.answer(request) } else { response.stall() });
    let case = Case::new(&[]);
    let mut command = Command::new(env!("CARGO_BIN_EXE_ttft"));
    command
        .args(["probe", &endpoint.url, "--out", "out", "--no-plots"])
        .args(SIX_COLD.split(' '))
        .current_dir(&case.folder);
    let mut child = command.stdout(std::process::Stdio::null()).spawn().unwrap();
    while endpoint.seen().len() < 6 {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    assert!(Command::new("kill").args(["-INT", &child.id().to_string()]).status().unwrap().success());
    assert_eq!(child.wait().unwrap().code(), Some(130));
    let measured = case.read("out/requests.csv");
    assert_eq!(measured.matches("completed").count(), 3);
    assert_eq!((call(&case, &endpoint, SIX_COLD).status.code(), endpoint.seen().len()), (Some(2), 6));
    assert_eq!(case.read("out/requests.csv"), measured);
}
