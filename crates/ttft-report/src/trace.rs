//! What `ttft show` says of a trace.

use serde_json::json;
use ttft_sim::workload::{Arrivals, Contents};

use super::tables::{Table, or_dash};
use super::terminal::{join, paragraph, printable};
use ttft_formats::trace::{Description, Lengths};
use ttft_scenario::Resolved;
use ttft_text::units::{clock_time, grouped, percent, short};
use ttft_text::warning::Code;

const LONGEST_BAR: f64 = 50.0;

/// The name of a point's trace, and a description of the rows that the point replays.
pub fn describe(point: &Resolved) -> Option<(&str, Description)> {
    let workload = &point.setup.workload;
    let (Some(trace), Contents::Trace { first, rows, .. }) = (&point.trace, &workload.contents) else { return None };
    let speedup = if let Arrivals::Trace(replay) = &workload.arrivals { replay.speedup() } else { 1.0 };
    Some((&trace.name, trace.describe(&trace.rows[*first..][..*rows as usize], speedup)))
}

/// What `ttft show` prints for a trace that is given without a scenario.
pub fn show_trace(point: &Resolved, as_json: bool) -> String {
    let (name, description) = describe(point).expect("the scenario is that of a trace");
    let warnings = || point.warnings.iter().filter(|warning| warning.code != Code::SetAside);
    if as_json {
        return format!("{:#}\n", json!({ "trace": description, "warnings": warnings().collect::<Vec<_>>() }));
    }
    let warnings = warnings().map(|warning| paragraph(&format!("warning: {}: {}", warning.code, warning.message)));
    printable(&join([facts(name, &description), warnings.collect()]))
}

pub fn facts(name: &str, trace: &Description) -> String {
    let mut lines =
        vec![format!("Trace: {name} ({} format), {} requests", trace.format, grouped(trace.requests as u64))];
    lines.push(format!("Columns read: {}", trace.columns.join(", ")));
    if trace.rate.is_finite() {
        let peak = if trace.peak_rate.is_nan() {
            String::new()
        } else {
            format!(", and {} in the busiest minute", short(trace.peak_rate))
        };
        lines.push(format!("Time: from {} to {}", clock_time(trace.start_s), clock_time(trace.end_s)));
        lines.push(format!("Rate: {} requests a second{peak}", short(trace.rate)));
        let like = if trace.gap_cv > 0.01 {
            format!(", as with workload.burstiness = {}", short(trace.burstiness))
        } else {
            String::new()
        };
        lines.push(format!(
            "Burstiness: inter-arrival times have a coefficient of variation of {:.2}{like} (Poisson: 1)",
            trace.gap_cv
        ));
    } else {
        lines.push(
            if trace.start_s.is_nan() {
                "Time: none; give a workload.rate or concurrency"
            } else {
                "Time: all at once"
            }
            .to_owned(),
        );
    }
    lines.push(match trace.best_hit_rate {
        rate if rate.is_nan() => "Best possible hit rate: not known, as the trace names no prefixes".to_owned(),
        rate => format!("Best possible hit rate: {} of the prompt tokens, with one unlimited cache", percent(rate)),
    });
    join([lines.iter().map(|line| paragraph(line)).collect(), lengths(trace).to_text(), over_time(trace).to_text()])
}

fn lengths(trace: &Description) -> Table {
    let kinds =
        [("prompt", &trace.prompt_tokens), ("reasoning", &trace.reasoning_tokens), ("answer", &trace.answer_tokens)];
    let row = |(kind, &Lengths { mean, min, p10, p50, p90, p95, p99, max }): (&str, &Lengths)| {
        let figures = [mean, min, p10, p50, p90, p95, p99, max].map(|tokens| grouped(tokens.round() as u64));
        [kind.to_owned()].into_iter().chain(figures).collect()
    };
    Table {
        header: ["tokens", "mean", "min", "p10", "p50", "p90", "p95", "p99", "max"].map(String::from).to_vec(),
        labels: 1,
        rows: kinds.into_iter().filter(|kind| kind.1.max > 0.0).map(row).collect(),
    }
}

fn over_time(trace: &Description) -> Table {
    let highest = trace.rate_over_time.iter().map(|stretch| stretch.rate).fold(0.0, f64::max);
    let rows = trace.rate_over_time.iter().map(|stretch| {
        let start =
            if trace.end_s < 60.0 { format!("{} s", short(stretch.start_s)) } else { clock_time(stretch.start_s) };
        vec![start, or_dash(stretch.rate, short), "#".repeat((LONGEST_BAR * stretch.rate / highest).round() as usize)]
    });
    Table { header: ["from", "requests/s", ""].map(String::from).to_vec(), labels: 3, rows: rows.collect() }
}
