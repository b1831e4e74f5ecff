//! When a run is too short to be trusted, or its start still shows.

use ttft_sim::cluster::Setup;
use ttft_sim::record::LeadIn;
use ttft_sim::workload::Arrivals;

use ttft_experiment::metrics::Summary;
use ttft_text::units::{grouped, readable_ms, short};
use ttft_text::warning::{Code, Warning};

/// A percentile should have at least this many requests beyond it.
const ENOUGH_BEYOND: f64 = 10.0;
/// An interval is too wide if its ends differ by more than this factor.
/// Its batches are then too short to be independent, so it covers the true value less often than it claims.
const TOO_WIDE: f64 = 1.5;

/// The warnings about a run's length and start. `is_settled` says that the run has a steady state to sample.
pub fn diagnose(summary: &Summary, setup: &Setup, lead_in: Option<LeadIn>, is_settled: bool) -> Vec<Warning> {
    let is_trace = matches!(setup.workload.arrivals, Arrivals::Trace(_));
    let longer =
        if is_trace { "Use more of the trace." } else { "Raise workload.requests, workload.duration or repeats." };
    let width = few(summary, longer).or_else(|| is_settled.then(|| wide(summary, setup, longer))?);
    let start = summary.start_effect.filter(|_| is_settled && !is_trace && lead_in.is_none()).map(|(clock, factor)| {
        let cause = if factor > 1.0 { "all clients begin at once, or caches are empty" } else { "the fleet begins empty" };
        let message = format!(
            "The run's start skews the figures: in its first tenth, the mean {} is {} times its later value, as when {cause}. \
             To see the steady state, set workload.warmup = \"auto\".",
            clock.name(),
            short(factor)
        );
        Warning::new(Code::StartShows, message)
    });
    let unfilled = lead_in.filter(|lead_in| lead_in.is_cut_short).map(|_| {
        let message = "The fleet had not settled when the warm-up reached its limit of 3 million tasks, or of 500,000 in \
                       flight. Scale the rate and the replicas down by the same factor.";
        Warning::new(Code::StartShows, message.to_owned())
    });
    width.into_iter().chain(start).chain(unfilled).collect()
}

/// Warns if too few requests were counted for the p99, or for an objective's percentile.
fn few(summary: &Summary, longer: &str) -> Option<Warning> {
    let judged = |class: Option<&String>| {
        let counts = class.map_or(&summary.requests, |class| &summary.classes[class].requests);
        counts.offered - counts.unfinished
    };
    let objectives = summary
        .slo
        .iter()
        .filter(|verdict| verdict.percentile < 100.0)
        .map(|verdict| (verdict.class.as_ref(), verdict.percentile));
    let needs = |percentile: f64| (100.0 * ENOUGH_BEYOND / (100.0 - percentile)).round() as u64;
    let (class, percentile) =
        objectives.chain([(None, 99.0)]).find(|&(class, percentile)| judged(class) < needs(percentile))?;
    let longer =
        if summary.requests.offered == 0 { "All requests fall into workload.warmup, so shorten that." } else { longer };
    let message = format!(
        "Too few requests{} were counted for a reliable p{percentile}: the run has {}, and needs {}. {longer}",
        class.map_or(String::new(), |class| format!(" of the class {class}")),
        grouped(judged(class)),
        grouped(needs(percentile)),
    );
    Some(Warning::new(Code::FewRequests, message))
}

fn wide(summary: &Summary, setup: &Setup, longer: &str) -> Option<Warning> {
    if setup.follows_script() && setup.repeats == 1 {
        let message =
            "The load or the fleet changes over time, so one run gives no confidence interval. Set repeats = 5.";
        return Some(Warning::new(Code::ShortRun, message.to_owned()));
    }
    let undecided = summary
        .slo
        .iter()
        .find(|verdict| verdict.interval.low < verdict.limit_ms && verdict.limit_ms < verdict.interval.high);
    let p95 = summary.intervals.ttft_all_ms.p95;
    let (figure, interval, doubt) = match undecided {
        Some(verdict) => (
            verdict.figure() + &verdict.when() + if verdict.window_s.is_some() { "," } else { "" },
            verdict.interval,
            "to tell whether the objective is met",
        ),
        None if p95.high.is_finite() && p95.high > TOO_WIDE * p95.low => {
            ("ttft p95".to_owned(), p95, "to measure its tail, and even this interval may be too narrow")
        }
        None => return None,
    };
    let (low, high) = (readable_ms(interval.low), readable_ms(interval.high));
    Some(Warning::new(
        Code::ShortRun,
        format!("The run is too short {doubt}: {figure} lies between {low} and {high}. {longer}"),
    ))
}
