//! GuideLLM's `benchmarks.json`. A run's settings are in `args` up to GuideLLM 0.3, and in `config` since.

use serde_json::Value;

use super::json::{list, needed, number, text};
use super::lengths::from_quantiles;
use super::{Benchmark, Runs};
use ttft_text::units::{Complaint, complaint};

pub fn read(json: &Value) -> Runs {
    list(&json["benchmarks"]).iter().map(run).collect()
}

fn run(json: &Value) -> Result<Benchmark, Complaint> {
    let totals = json["metrics"].get("request_totals").unwrap_or(&json["request_totals"]);
    let completed = needed(totals, "successful")?;
    if completed < 1.0 {
        return Ok(Benchmark::default());
    }
    let metric = |name: &str| &json["metrics"][name]["successful"];
    let mut run = Benchmark {
        tool: "GuideLLM".to_owned(),
        model: text(json, &["config/backend/model", "worker/backend_model"]),
        completed: completed as u64,
        failed: needed(totals, "errored")? as u64,
        requests_per_s: needed(json, "metrics/requests_per_second/successful/mean")?,
        prompt_tokens: needed(json, "metrics/prompt_token_count/successful/mean")?,
        output_tokens: needed(json, "metrics/output_token_count/successful/mean")?,
        ..Benchmark::default()
    };
    // GuideLLM's `time_per_output_token_ms` includes the first token, and so is not ttft's TPOT.
    for (clock, name, scale) in [
        ("ttft", "time_to_first_token_ms", 1.0),
        ("tpot", "inter_token_latency_ms", 1.0),
        ("e2e", "request_latency", 1e3),
    ] {
        let metric = metric(name);
        for (figure, value) in
            [("mean", &metric["mean"]), ("p50", &metric["median"]), ("p99", &metric["percentiles"]["p99"])]
        {
            run.measure(&format!("{clock}_{figure}"), number(value).map(|value| scale * value));
        }
    }
    for (key, name) in [("prompt_tokens", "prompt_token_count"), ("answer_tokens", "output_token_count")] {
        run.workload.extend(lengths(metric(name)).map(|lengths| (key.to_owned(), lengths)));
    }

    let strategy = &json.get("config").unwrap_or(&json["args"])["strategy"];
    let (limit, unlimited) = (number(&strategy["max_concurrency"]), Some(f64::INFINITY));
    match strategy["type_"].as_str().unwrap_or_default() {
        "synchronous" => run.offer(unlimited, Some(1.0)),
        "concurrent" => run.offer(unlimited, Some(needed(strategy, "streams")?)),
        "throughput" => run.offer(unlimited, number(&json["metrics"]["request_concurrency"]["total"]["max"]).or(limit)),
        spacing @ ("constant" | "poisson") => {
            run.offer(Some(needed(strategy, "rate")?), limit);
            if run.workload.contains_key("rate") {
                run.state("arrivals", spacing);
            }
        }
        other => {
            let remedy = "use a synchronous, concurrent, throughput, constant, poisson or sweep profile";
            return Err(complaint(format!("its strategy {other:?} is not known"), remedy));
        }
    }
    // Requests are incomplete if the run was cut off at a fixed time.
    if number(&totals["incomplete"]).is_some_and(|count| count > 0.0) {
        let seconds = needed(json, "duration")?.clamp(0.001, 86_400.0);
        run.workload.remove("requests");
        run.state("duration", format!("{seconds:.3}s"));
        run.state("drain", false);
    }
    Ok(run)
}

fn lengths(metric: &Value) -> Option<toml::Value> {
    let at = |percent: u32| Some((percent, number(&metric["percentiles"][format!("p{percent:02}")])?));
    from_quantiles(
        number(&metric["min"])?,
        number(&metric["max"])?,
        [1, 5, 10, 25, 50, 75, 90, 95, 99].into_iter().filter_map(at),
    )
}
