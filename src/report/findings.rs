//! What the figures say, in words. Every sentence is worked out from the results.

use indexmap::IndexSet;
use ttft_sim::cluster::ReasoningPolicy;
use ttft_sim::time::Nanos;

use super::labels::describe;
use crate::metrics::{Clock, Code, PoolSummary, Summary, meaning};
use crate::scenario::Resolved;
use crate::study::Point;
use crate::units::{percent, readable_ms, short};

/// A warning that one or more points have.
pub struct Caution {
    pub code: Code,
    /// Words that say which points have the warning. They are empty if the scenario has only one point.
    pub place: String,
    pub message: String,
}

/// One caution for each kind of warning, in the words of the last point that has that warning.
pub fn cautions(points: &[Point]) -> Vec<Caution> {
    let mut kinds: Vec<(Code, Vec<&Point>, &str)> = Vec::new();
    for point in points {
        for warning in &point.summary.warnings {
            // A point can have several warnings with one code, each about a different key.
            let is_repeated = point.summary.warnings.iter().filter(|other| other.code == warning.code).count() > 1;
            match kinds.iter_mut().find(|kind| kind.0 == warning.code && (!is_repeated || kind.2 == warning.message)) {
                Some(kind) => {
                    kind.1.push(point);
                    kind.2 = &warning.message;
                }
                None => kinds.push((warning.code, vec![point], &warning.message)),
            }
        }
    }
    let caution = |(code, found, message): (Code, Vec<&Point>, &str)| {
        let last = describe(&found[found.len() - 1].params);
        let is_alike = found.iter().all(|point| point.warnings().any(|warning| warning.1 == message));
        let place = match found.len() {
            _ if points.len() == 1 => String::new(),
            1 => format!("at {last}"),
            all if all == points.len() && is_alike => "at every point".to_owned(),
            some => format!("at {some} of {} points, such as {last}", points.len()),
        };
        Caution { code, place, message: message.to_owned() }
    };
    kinds.into_iter().map(caution).collect()
}

pub fn findings(resolved: &[Resolved], points: &[Point]) -> Vec<String> {
    policy(resolved, points)
        .into_iter()
        .chain(smallest_fleet(points))
        .chain(tail(points))
        .chain(pace(points))
        .chain(error_budget(points))
        .chain(worst_window(points))
        .chain(hidden_miss(points))
        .collect()
}

/// Compares a point that hides its reasoning with its twin that streams the reasoning.
fn policy(resolved: &[Resolved], points: &[Point]) -> Vec<String> {
    let of = |hides: bool, gives_up: bool| {
        let fits = move |(resolved, _): &(&Resolved, &Point)| {
            resolved.setup.hides_reasoning() == hides
                && (resolved.setup.patience().min(resolved.setup.gateway.fallback_after) != Nanos::NEVER) == gives_up
        };
        resolved
            .iter()
            .zip(points)
            .filter(fits)
            .filter(|(_, point)| point.summary.tokens.reasoning + point.summary.tokens.wasted_output > 0)
    };
    let mut findings = Vec::new();
    let same_work = |a: &Point, b: &Point| {
        a.summary.e2e_ms.mean == b.summary.e2e_ms.mean && a.summary.ttfat_ms.mean == b.summary.ttfat_ms.mean
    };
    let twins = of(true, false)
        .find_map(|(_, hidden)| Some((hidden, of(false, false).find(|(_, streamed)| same_work(hidden, streamed))?.1)));
    if let Some((hidden, streamed)) = twins {
        findings.push(format!(
            "Streaming the reasoning shows the median user a first token after {} ({}); hiding it, after {} ({}). As long \
             as nobody gives up, streaming changes neither the answer's time nor the GPUs' load: the answer begins after \
             {} either way.",
            readable_ms(streamed.summary.ttft_all_ms.p50),
            describe(&streamed.params),
            readable_ms(hidden.summary.ttft_all_ms.p50),
            describe(&hidden.params),
            readable_ms(hidden.summary.ttfat_all_ms.p50),
        ));
    } else if of(true, false).next().is_some() && of(true, true).next().is_none() {
        findings.push(
            "Without a timeout, streaming the reasoning would change what users see, but neither the \
             answer's time nor the GPUs' load."
                .to_owned(),
        );
    }
    if let Some((resolved, point)) = of(true, true).find(|(_, point)| point.summary.requests.timed_out > 0) {
        let requests = &point.summary.requests;
        findings.push(format!(
            "With the reasoning hidden, and requests given up after {} of silence, {} of them never get an answer{}.",
            readable_ms(resolved.setup.patience().ms()),
            percent(requests.timed_out as f64 / requests.offered as f64),
            in_brackets(point),
        ));
    }
    let beats = |(resolved, point): &(&Resolved, &Point)| {
        resolved.setup.reasoning == ReasoningPolicy::Heartbeat
            && point.summary.requests.fell_back == 0
            && point.summary.requests.timed_out == 0
    };
    if let Some((_, point)) = of(true, true).find(beats) {
        findings.push(format!(
            "With heartbeats no request is given up, though the median user still reads nothing for {}{}.",
            readable_ms(point.summary.ttft_all_ms.p50),
            in_brackets(point),
        ));
    }
    findings
}

/// Names the smallest fleet that meets the objectives, if the points differ only in their fleets.
fn smallest_fleet(points: &[Point]) -> Option<String> {
    let first = &points[0].summary;
    let same_traffic = points.iter().all(|point| {
        point.summary.requests.offered == first.requests.offered
            && point.params.keys().all(|key| !key.starts_with("workload."))
    });
    if !same_traffic || first.slo_met.is_none() || points.iter().all(|point| point.summary.gpus == first.gpus) {
        return None;
    }
    let meeting = || points.iter().filter(|point| point.summary.is_safely_met());
    if points.iter().flat_map(|point| &point.summary.pools).any(PoolSummary::varies) {
        let best = meeting().min_by(|a, b| a.summary.mean_gpus().total_cmp(&b.summary.mean_gpus()))?;
        let gpus = short(best.summary.mean_gpus());
        return Some(format!(
            "Of these fleets, the leanest that meets the objectives has {gpus} GPUs on average{}.",
            in_brackets(best)
        ));
    }
    Some(match meeting().min_by_key(|point| point.summary.gpus) {
        Some(point) => format!(
            "Of these fleets, the smallest that meets the objectives has {} GPUs{}.",
            point.summary.gpus,
            in_brackets(point)
        ),
        None => "None of these fleets meets the objectives.".to_owned(),
    })
}

/// Says what makes the p95 longer than the median, at the point where their ratio is largest.
fn tail(points: &[Point]) -> Option<String> {
    let ratio = |point: &&Point| point.summary.tail_ratio.p95_p50;
    let worst = points.iter().filter(|point| ratio(point).is_finite()).max_by(|a, b| ratio(a).total_cmp(&ratio(b)))?;
    let (median, tail) = (&worst.summary.ttft_median_parts_ms, &worst.summary.ttft_tail_parts_ms);
    let (cause, usual) = (worst.summary.tail_cause()?, median.ranked().first()?.0);
    Some(format!(
        "The p95 is {}{:.1} times the median{}. The median's largest part is {}. The tail's extra wait is above all {} ({}): {} against the median's {}.",
        if points.len() > 1 { "up to " } else { "" },
        ratio(&worst),
        in_brackets(worst),
        usual.name(),
        cause.name(),
        meaning(cause),
        readable_ms(tail.ms(cause)),
        readable_ms(median.ms(cause)),
    ))
}

/// Gives the tokens per second, and says what bounds them.
fn pace(points: &[Point]) -> Option<String> {
    let range = |figure: fn(&Summary) -> f64| {
        let figures = || points.iter().map(|point| figure(&point.summary)).filter(|figure| figure.is_finite());
        let [low, high] = [figures().reduce(f64::min)?, figures().reduce(f64::max)?].map(short);
        Some(if low == high { low } else { format!("{low} to {high}") })
    };
    let bounds: IndexSet<&str> = points.iter().filter_map(|point| point.summary.bound.as_deref()).collect();
    Some(format!(
        "A user gets {} tokens/s, and the fleet makes {}. It is bound by {}{}.",
        range(|s| s.user_tokens_per_s)?,
        range(|s| s.throughput.output_tokens_per_s)?,
        Vec::from_iter(bounds.iter().copied()).join(" or "),
        if bounds.len() > 1 { ", from point to point" } else { "" },
    ))
}

/// Gives the error budget of the objective that a lone point comes closest to missing, or misses most.
/// A sweep has a table of its objectives on the page instead.
fn error_budget(points: &[Point]) -> Option<String> {
    let [point] = points else { return None };
    let verdicts = point.summary.slo.iter().filter(|verdict| verdict.error_budget_used.is_finite());
    let worst = verdicts.max_by(|a, b| a.error_budget_used.total_cmp(&b.error_budget_used))?;
    Some(format!(
        "Of the requests under {}, {} are answered in time, which uses {} of the error budget.",
        worst.objective(),
        percent(worst.goodput.share),
        percent(worst.error_budget_used),
    ))
}

/// Names the first missed objective that the table has no column for.
fn hidden_miss(points: &[Point]) -> Option<String> {
    let is_hidden =
        |point: &&Point| point.summary.slo.iter().all(|verdict| verdict.met || verdict.clock != Clock::Ttft);
    let (point, missed) = points
        .iter()
        .filter(is_hidden)
        .find_map(|point| Some((point, point.summary.slo.iter().find(|verdict| !verdict.met)?)))?;
    let (value, limit) = (Some(missed.value_ms).filter(|ms| !ms.is_nan())?, readable_ms(missed.limit_ms));
    Some(format!(
        "What is missed{} is {}: {}, against {limit}.",
        in_brackets(point),
        missed.figure(),
        readable_ms(value)
    ))
}

/// Gives the worst window, if objectives are judged window by window. The table shows only percentiles of whole runs.
fn worst_window(points: &[Point]) -> Option<String> {
    let verdicts = points.iter().flat_map(|point| point.summary.slo.iter().map(move |verdict| (point, verdict)));
    let windowed = verdicts.filter(|(_, verdict)| verdict.window_s.is_some());
    let (point, worst) =
        windowed.max_by(|a, b| (a.1.value_ms / a.1.limit_ms).total_cmp(&(b.1.value_ms / b.1.limit_ms)))?;
    Some(format!(
        "Objectives are judged window by window (slo.window). Against {}, {} is {}{}{}.",
        readable_ms(worst.limit_ms),
        worst.figure(),
        readable_ms(worst.value_ms),
        worst.when(),
        in_brackets(point),
    ))
}

fn in_brackets(point: &Point) -> String {
    if point.params.is_empty() { String::new() } else { format!(" ({})", describe(&point.params)) }
}
