//! The report that inference-perf writes for each stage. Its times are seconds.

use serde_json::Value;

use super::Benchmark;
use super::json::{needed, number};
use super::lengths::from_quantiles;
use ttft_text::units::Complaint;

/// The share by which the tool's time per token may differ from what its own latencies leave.
const AGREEMENT: f64 = 0.2;

pub fn read(json: &Value) -> Result<Benchmark, Complaint> {
    let (successes, load) = (&json["successes"], &json["load_summary"]);
    let completed = needed(json, "successes/count")?;
    if completed < 1.0 {
        return Ok(Benchmark::default());
    }
    let mut run = Benchmark {
        tool: "inference-perf".to_owned(),
        completed: completed as u64,
        failed: number(&json["failures"]["count"]).unwrap_or(0.0) as u64,
        requests_per_s: needed(json, "successes/throughput/requests_per_sec")?,
        prompt_tokens: needed(json, "successes/prompt_len/mean")?,
        output_tokens: needed(json, "successes/output_len/mean")?,
        ..Benchmark::default()
    };
    for (clock, name) in
        [("ttft", "time_to_first_token"), ("tpot", "time_per_output_token"), ("e2e", "request_latency")]
    {
        for (figure, own) in [("mean", "mean"), ("p50", "median"), ("p99", "p99")] {
            run.measure(
                &format!("{clock}_{figure}"),
                number(&successes["latency"][name][own]).map(|seconds| 1e3 * seconds),
            );
        }
    }
    // Some releases divide by the events of the stream, which are not its tokens.
    let ms = |name: &str| run.measured_ms.get(name).copied();
    let implied = ms("e2e_mean").zip(ms("ttft_mean")).map(|(e2e, ttft)| (e2e - ttft) / (run.output_tokens - 1.0));
    if ms("tpot_mean").zip(implied).is_some_and(|(own, implied)| (own / implied - 1.0).abs() > AGREEMENT) {
        run.measured_ms.retain(|name, _| !name.starts_with("tpot"));
        run.measure("tpot_mean", implied);
        run.notes.push(
            "Where inference-perf's time per token contradicts its latencies, it is worked out from those.".to_owned(),
        );
    }
    for (key, name) in [("prompt_tokens", "prompt_len"), ("answer_tokens", "output_len")] {
        run.workload.extend(lengths(&successes[name]).map(|lengths| (key.to_owned(), lengths)));
    }
    match number(&load["concurrency"]) {
        Some(clients) => run.offer(Some(f64::INFINITY), Some(clients)),
        None => run.offer(number(&load["requested_rate"]), None),
    }
    Ok(run)
}

fn lengths(figures: &Value) -> Option<toml::Value> {
    let name = |percent: u32| if percent == 50 { "median".to_owned() } else { format!("p{percent}") };
    let quantiles = [1, 5, 10, 25, 50, 75, 90, 95, 99]
        .into_iter()
        .filter_map(|percent| Some((percent, number(&figures[name(percent)])?)));
    from_quantiles(number(&figures["min"])?, number(&figures["max"])?, quantiles)
}
