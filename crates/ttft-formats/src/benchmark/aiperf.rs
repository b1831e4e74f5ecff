//! AIPerf's summary, and its records of single requests. Each metric has its unit.

use serde_json::Value;

use super::json::{list, needed, number, text};
use super::lengths::from_quantiles;
use super::{Benchmark, lengths, mean};
use ttft_experiment::metrics::quantile;
use ttft_text::units::{Complaint, complaint};

const TOOL: &str = "AIPerf";
const CLOCKS: [(&str, &str); 3] =
    [("ttft", "time_to_first_token"), ("tpot", "inter_token_latency"), ("e2e", "request_latency")];
const LENGTHS: [(&str, &str); 2] =
    [("prompt_tokens", "input_sequence_length"), ("answer_tokens", "output_sequence_length")];

fn ms(metric: &Value, figure: &str) -> Result<Option<f64>, Complaint> {
    let Some(value) = number(&metric[figure]) else { return Ok(None) };
    let scale = match metric["unit"].as_str().unwrap_or_default() {
        "ns" => 1e-6,
        "us" => 1e-3,
        "ms" => 1.0,
        "s" | "sec" => 1e3,
        unit => return Err(complaint(format!("a time has the unit {unit:?}"), "use ns, us, ms or sec")),
    };
    Ok(Some(scale * value))
}

pub fn summary(json: &Value) -> Result<Benchmark, Complaint> {
    if json["was_cancelled"] == true {
        return Err(complaint("the benchmark was cancelled", "let it run to its end"));
    }
    let mean = |metric: &str| number(&json[metric]["avg"]);
    let Some(completed @ 1.0..) = mean("request_count") else { return Ok(Benchmark::default()) };
    let errors: f64 = list(&json["error_summary"]).iter().filter_map(|error| number(&error["count"])).sum();
    let mut run = Benchmark {
        tool: TOOL.to_owned(),
        model: text(json, &["input_config/models/items/0/name", "input_config/endpoint/model_names/0"]),
        completed: completed as u64,
        failed: mean("error_request_count").unwrap_or(errors) as u64,
        requests_per_s: needed(json, "request_throughput/avg")?,
        prompt_tokens: needed(json, "input_sequence_length/avg")?,
        output_tokens: needed(json, "output_sequence_length/avg")?,
        ..Benchmark::default()
    };
    for (clock, name) in CLOCKS {
        for (ours, theirs) in [("mean", "avg"), ("p50", "p50"), ("p99", "p99")] {
            run.measure(&format!("{clock}_{ours}"), ms(&json[name], theirs)?);
        }
    }
    for (key, name) in LENGTHS {
        let figure = |figure: &str| number(&json[name][figure]);
        let quantiles = (1..100).filter_map(|percent| Some((percent, figure(&format!("p{percent}"))?)));
        let found = figure("min").zip(figure("max")).and_then(|(min, max)| from_quantiles(min, max, quantiles));
        run.workload.extend(found.map(|lengths| (key.to_owned(), lengths)));
    }
    let load = load(&json["input_config"])?;
    let field = |names: [&str; 2]| names.into_iter().find_map(|name| number(&load[name]));
    let limit = number(&load["concurrency"]);
    run.offer(field(["rate", "request_rate"]).or(limit.map(|_| f64::INFINITY)), limit);
    if run.workload.contains_key("rate") {
        let pattern = text(load, &["type", "arrival_pattern", "request_rate_mode"]);
        run.state(
            "arrivals",
            if pattern.is_some_and(|pattern| pattern == "constant") { "constant" } else { "poisson" },
        );
        run.workload
            .extend(field(["smoothness", "arrival_smoothness"]).map(|shape| ("burstiness".to_owned(), shape.into())));
    }
    Ok(run)
}

/// The settings of the load. They are in the measured phase since AIPerf 0.13, and in `loadgen` before that.
fn load(config: &Value) -> Result<&Value, Complaint> {
    const STEADY: &str = "run the benchmark at one steady rate or concurrency";
    let is_measured = |phase: &&Value| phase["kind"] != "warmup" && phase["exclude_from_results"] != true;
    let is_ramp = |(key, value): (&String, &Value)| {
        (key.contains("ramp") || key == "rate_series") && !key.starts_with("warmup") && !value.is_null()
    };
    let load = match list(&config["phases"]).iter().filter(is_measured).collect::<Vec<_>>()[..] {
        [] => &config["loadgen"],
        [phase] => phase,
        _ => return Err(complaint("its figures mix several phases of load", STEADY)),
    };
    if load["type"] == "fixed_schedule" || load.as_object().is_some_and(|settings| settings.iter().any(is_ramp)) {
        return Err(complaint("its load follows a ramp or a trace's times", STEADY));
    }
    Ok(load)
}

pub fn is_record(json: &Value) -> bool {
    json["metadata"].get("request_start_ns").is_some()
}

pub fn records(records: &[Value]) -> Result<Benchmark, Complaint> {
    let sent = records.iter().filter(|record| record["metadata"]["benchmark_phase"] != "warmup");
    let (completed, failed): (Vec<&Value>, Vec<&Value>) =
        sent.partition(|record| record["error"].is_null() && record["metadata"]["was_cancelled"] != true);
    if completed.is_empty() {
        return Ok(Benchmark::default());
    }
    let tokens = |name: &str| {
        completed.iter().map(|record| needed(record, &format!("metrics/{name}/value"))).collect::<Result<Vec<f64>, _>>()
    };
    let both = [tokens(LENGTHS[0].1)?, tokens(LENGTHS[1].1)?];
    let mut run = Benchmark {
        tool: TOOL.to_owned(),
        completed: completed.len() as u64,
        failed: failed.len() as u64,
        prompt_tokens: mean(&both[0]),
        output_tokens: mean(&both[1]),
        ..Benchmark::default()
    };
    for ((key, _), samples) in LENGTHS.into_iter().zip(&both) {
        run.workload.extend(lengths(samples).map(|lengths| (key.to_owned(), lengths)));
    }
    for (clock, name) in CLOCKS {
        let times = completed.iter().filter_map(|record| ms(&record["metrics"][name], "value").transpose());
        let times: Vec<f64> = times.collect::<Result<_, _>>()?;
        let at = |share| quantile(times.iter().copied(), share);
        for (figure, ms) in [("mean", mean(&times)), ("p50", at(0.5)), ("p99", at(0.99))] {
            run.measure(&format!("{clock}_{figure}"), Some(ms).filter(|ms| !ms.is_nan()));
        }
    }
    // Timestamps exceed 2^53, so they stay integers until they have been subtracted.
    let times = |key: &str| {
        let times: Option<Vec<u64>> = completed.iter().map(|record| record["metadata"][key].as_u64()).collect();
        let mut times =
            times.ok_or_else(|| complaint(format!("a record has no {key}"), "give the file as AIPerf wrote it"))?;
        times.sort_unstable();
        Ok::<_, Complaint>(times)
    };
    infer_load(&mut run, &times("request_start_ns")?, &times("request_end_ns")?);
    Ok(run)
}

/// Infers the load from the records' times, since records do not say how they were sent.
/// In a closed loop, nearly every request after the first few fills the place that another has just left.
/// A busy client takes a while to do so, but leaves few of its places empty.
fn infer_load(run: &mut Benchmark, starts: &[u64], ends: &[u64]) {
    let seconds = |to: &[u64]| to[to.len() - 1].saturating_sub(starts[0]) as f64 / 1e9;
    let in_flight = |(at, start): (usize, &u64)| (at + 1).saturating_sub(ends.partition_point(|end| end <= start));
    let peak = starts.iter().enumerate().map(in_flight).max().unwrap_or(1).max(1);
    let is_prompt = |(start, end): (&u64, &u64)| {
        start.abs_diff(*end) as f64 / 1e9 < 0.1 * seconds(ends) * peak as f64 / starts.len() as f64
    };
    let refills = starts[peak..].iter().zip(ends).filter(|&pair| is_prompt(pair)).count();
    run.requests_per_s = starts.len() as f64 / seconds(ends).max(1e-9);
    let is_burst = peak < starts.len() || seconds(starts) < 0.1 * seconds(ends);
    let held: f64 = starts.iter().zip(ends).map(|(start, end)| end.saturating_sub(*start) as f64 / 1e9).sum();
    // Only a closed loop starts all its clients before the first response, and then never adds one.
    let begins_full = (starts[peak - 1] - starts[0]) as f64 / 1e9 < 0.25 * held / starts.len() as f64;
    let stays_full = peak > 1 && begins_full && starts.len() >= 3 * peak && held >= 0.6 * peak as f64 * seconds(ends);
    if stays_full || is_burst && 10 * refills >= 9 * (starts.len() - peak) {
        run.offer(Some(f64::INFINITY), Some(peak as f64));
    } else {
        run.offer(Some((starts.len() - 1) as f64 / seconds(starts)), None);
    }
    run.notes.push("The load of AIPerf's records is inferred from their times; its summary states it.".to_owned());
}
