//! What becomes of a run if its traffic goes on.
//!
//! A trace, a closed loop, and a run with a failure, an incident or an autoscaler all begin with an empty fleet.
//! Such a run may end before the fleet has filled. A run that does not drain ends before its slowest requests do.
//! Its verdict is therefore checked by a second run, in the steady state of the fleet that lasts.

use ttft_sim::cluster::{Incident, Setup};
use ttft_sim::time::Nanos;
use ttft_sim::workload::{Arrivals, Workload};

use super::Rigour;
use super::judge::FEWEST_FOR_A_PACE;
use ttft_experiment::metrics::Summary;
use ttft_scenario::Resolved;
use ttft_text::units::readable_ms;
use ttft_text::warning::{Code, Warning};

/// The second run counts as many tasks as the first, within these bounds. A thorough run counts `MOST_TASKS`.
const FEWEST_TASKS: u64 = 2000;
const MOST_TASKS: u64 = 20_000;
/// A warning is given if the time per token is this many times higher in the steady state, even without an objective.
const SLOWER: f64 = 1.25;
/// A trace has filled its fleet if it lasts this many times as long as its mean task.
const LIFETIMES: f64 = 20.0;
/// A closed loop has filled its fleet if each client sends this many tasks. A plan's trials are that long, too.
pub const ROUNDS: f64 = 5.0;
/// The most tasks that a second run counts so as to fill the fleet of a trace or a closed loop.
const MOST_TO_FILL: u64 = 300_000;

/// The setup of the fleet that lasts: each pool is at its largest, and no replica starts cold.
/// Incidents and failures that never end apply from the start, and all others are dropped.
pub fn setup(scripted: &Setup) -> Setup {
    let (mut setup, end) = (scripted.clone(), scripted.workload.last_moment());
    let lasts = |incident: &Incident| incident.from <= end && incident.until == Nanos::NEVER;
    for provider in &mut setup.providers {
        provider.incident = provider.incident.filter(lasts);
        provider.failures.retain(|failure| lasts(&failure.incident));
        let of_replicas = provider.failures.iter_mut().map(|failure| &mut failure.incident);
        of_replicas.chain(&mut provider.incident).for_each(|incident| incident.from = Nanos::ZERO);
        for pool in provider.pools_mut() {
            (pool.replicas, pool.autoscale, pool.loading.starts_cold) = (pool.most_replicas(), None, false);
        }
    }
    setup
}

/// The point for the second run. There is one only if the first may have ended too early, and has not
/// already shown that the fleet fails.
pub fn point(first: &Resolved, summary: &Summary, rigour: Rigour) -> Option<Resolved> {
    if first.setup.workload.curve.is_some() || summary.fails_later() {
        return None;
    }
    filled(first, summary, rigour).or_else(|| drained(first, summary))
}

/// The same requests, run to their ends, if some were cut off and a verdict or a steady state's rates depend on them.
fn drained(first: &Resolved, summary: &Summary) -> Option<Resolved> {
    let matters = first.setup.workload.leads_in || !first.setup.follows_script() && summary.slo_met == Some(true);
    (matters && summary.requests.unfinished > 0).then(|| {
        let mut drained = first.clone();
        drained.setup.workload.drain = true;
        drained
    })
}

/// The same traffic in its steady state, if the first run may have ended before its fleet had filled.
fn filled(first: &Resolved, summary: &Summary, rigour: Rigour) -> Option<Resolved> {
    let (given, tasks) = (&first.setup, summary.tasks.ended);
    if given.workload.leads_in {
        return None;
    }
    let fewest = if rigour == Rigour::Thorough { MOST_TASKS } else { FEWEST_TASKS };
    let usual = tasks.clamp(fewest, MOST_TASKS);
    let has_verdict = summary.slo_met == Some(true) && tasks >= FEWEST_FOR_A_PACE;
    let steady = Workload {
        requests: Some(usual),
        duration: Nanos::NEVER,
        drain: true,
        sustain: None,
        warmup: Nanos::ZERO,
        leads_in: true,
        ..given.workload.clone()
    };
    let workload = match &given.workload.arrivals {
        Arrivals::Random { .. } | Arrivals::Constant { .. } => given.follows_script().then_some(steady)?,
        Arrivals::Trace(replay) => {
            let enough = (LIFETIMES * summary.task_life_s()? * replay.rate()) as u64;
            let half =
                (has_verdict && (replay.rows().len() as u64) < enough).then(|| enough.clamp(usual, MOST_TO_FILL))?;
            let (replay, warmup) = (replay.repeated(2 * half as usize), Nanos::from_secs(half as f64 / replay.rate()));
            Workload { arrivals: Arrivals::Trace(replay), requests: None, warmup, leads_in: false, ..steady }
        }
        // Without a think time, all clients send at once, so the fleet is full from the start.
        Arrivals::Closed { clients, think_time } => {
            let enough = (ROUNDS * f64::from(*clients)) as u64;
            let is_short = has_verdict && tasks < enough && !think_time.is_zero();
            is_short.then(|| Workload { requests: Some(enough.clamp(usual, MOST_TO_FILL)), ..steady })?
        }
    };
    let mut steady = first.clone();
    steady.setup = Setup { workload, repeats: 1, ..setup(given) };
    // Objectives with a window are dropped: the worst window of one run says nothing about that of another.
    steady.objectives.retain(|objective| objective.window == Nanos::NEVER);
    Some(steady)
}

/// Adds a warning to the summary of the `first` run, which had this `workload`, if the second run has shown a problem.
pub fn amend(first: &mut Summary, workload: &Workload, steady: &Summary) {
    const ONLY: &str = "These figures hold only because the run is short.";
    if let Some(overload) = steady.warnings.iter().find(|warning| warning.code == Code::Overloaded) {
        let message = format!("{ONLY} A longer run on the final fleet overloads it. {}", overload.message);
        return first.warnings.insert(0, Warning::new(Code::Overloaded, message));
    }
    // A run that is cut off after its lead-in counts neither the requests in flight at its start nor those at its end.
    if workload.leads_in {
        (first.throughput, first.cost) = (steady.throughput, steady.cost);
        (first.pools, first.providers) = (steady.pools.clone(), steady.providers.clone());
        first.set_goodput_rates();
    }
    let missed = steady.slo.iter().find(|verdict| verdict.value_ms > verdict.limit_ms);
    let (code, figure, ms) = match missed.filter(|_| first.slo_met == Some(true)) {
        Some(verdict) => (Code::MissesLater, verdict.figure(), verdict.value_ms),
        None if steady.tpot_ms.p50 > SLOWER * first.tpot_ms.p50 => {
            (Code::StartShows, "tpot p50".to_owned(), steady.tpot_ms.p50)
        }
        None => return,
    };
    let filled = "Once the final fleet reaches a steady state";
    let (when, remedy) = match workload.arrivals {
        _ if first.requests.unfinished > 0 => ("Once all requests have ended", "Set workload.drain = true"),
        Arrivals::Trace(_) => (filled, "Use a longer trace, and set workload.warmup"),
        _ => (filled, "Lengthen the run, and set workload.warmup"),
    };
    let message = format!("{ONLY} {when}, {figure} is {}. {remedy}.", readable_ms(ms));
    first.warnings.insert(0, Warning::new(code, message));
}
