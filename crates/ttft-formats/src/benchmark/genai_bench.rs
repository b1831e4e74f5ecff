//! The result that genai-bench writes for each scenario and concurrency.

use serde_json::Value;

use super::json::{list, needed, number};
use super::{Benchmark, lengths};
use ttft_text::units::{Complaint, complaint};

pub fn read(json: &Value) -> Result<Benchmark, Complaint> {
    let all = &json["aggregated_metrics"];
    let (completed, stats) = (needed(json, "aggregated_metrics/num_completed_requests")?, &all["stats"]);
    if completed < 1.0 {
        return Ok(Benchmark::default());
    }
    if completed > 1.0 && number(&stats["ttft"]["stddev"]).is_some_and(|spread| spread < 1e-9) {
        return Err(complaint(
            "every request has the same TTFT, so that was not measured",
            "run the benchmark with streaming",
        ));
    }
    let mut run = Benchmark {
        tool: "genai-bench".to_owned(),
        completed: completed as u64,
        failed: number(&all["num_error_requests"]).unwrap_or(0.0) as u64,
        requests_per_s: needed(json, "aggregated_metrics/requests_per_second")?,
        prompt_tokens: needed(json, "aggregated_metrics/stats/num_input_tokens/mean")?,
        output_tokens: needed(json, "aggregated_metrics/stats/num_output_tokens/mean")?,
        ..Benchmark::default()
    };
    let scale = if json["_time_unit"] == "ms" { 1.0 } else { 1e3 };
    for (clock, name) in [("ttft", "ttft"), ("tpot", "tpot"), ("e2e", "e2e_latency")] {
        for figure in ["mean", "p50", "p99"] {
            run.measure(&format!("{clock}_{figure}"), number(&stats[name][figure]).map(|time| scale * time));
        }
    }
    let served = list(&json["individual_request_metrics"]).iter().filter(|request| request["error_code"].is_null());
    for (key, name) in [("prompt_tokens", "num_input_tokens"), ("answer_tokens", "num_output_tokens")] {
        let samples: Vec<f64> = served.clone().filter_map(|request| number(&request[name])).collect();
        run.workload.extend(lengths(&samples).map(|lengths| (key.to_owned(), lengths)));
    }
    match number(&all["arrival_requests_per_second"]) {
        Some(rate) => run.offer(Some(rate), None),
        None => run.offer(Some(f64::INFINITY), Some(needed(json, "aggregated_metrics/num_concurrency")?)),
    }
    Ok(run)
}
