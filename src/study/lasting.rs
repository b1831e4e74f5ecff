//! What becomes of a run that keeps its own times, if its traffic goes on.
//!
//! A trace, a closed loop, and a run with a failure, an incident or an autoscaler all begin with an empty fleet.
//! Such a run may end before the fleet has filled.
//! Its verdict is therefore checked by a second run, in the steady state of the fleet that lasts.

use ttft_sim::cluster::{Incident, Setup};
use ttft_sim::time::Nanos;
use ttft_sim::workload::{Arrivals, Replay, Workload};

use super::Rigour;
use super::judge::FEWEST_FOR_A_PACE;
use crate::metrics::{Code, Summary, Warning};
use crate::scenario::Resolved;
use crate::units::readable_ms;

/// The second run counts as many tasks as the first, within these bounds. A thorough run counts `MOST_TASKS`.
const FEWEST_TASKS: u64 = 2000;
const MOST_TASKS: u64 = 20_000;
/// A warning is given if the time per token is this many times higher in the steady state, even without an objective.
const SLOWER: f64 = 1.25;
/// A trace has filled its fleet if it lasts this many times as long as its mean task.
const LIFETIMES: f64 = 20.0;
/// A closed loop has filled its fleet if each client sends this many tasks. Its second run counts at most `MOST_CLOSED`.
pub const ROUNDS: f64 = 5.0;
const MOST_CLOSED: u64 = 300_000;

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

/// The point for the second run. There is one only if the first may have ended before its fleet had filled, and has not
/// already shown that the fleet fails.
pub fn point(first: &Resolved, summary: &Summary, rigour: Rigour) -> Option<Resolved> {
    let (given, tasks) = (&first.setup, summary.tasks.ended);
    if given.workload.leads_in || given.workload.curve.is_some() || !summary.is_steady() {
        return None;
    }
    let fewest = if rigour == Rigour::Thorough { MOST_TASKS } else { FEWEST_TASKS };
    let (own, usual) = (given.workload.arrivals.clone(), tasks.clamp(fewest, MOST_TASKS));
    let has_verdict = summary.slo_met == Some(true) && tasks >= FEWEST_FOR_A_PACE;
    let (arrivals, counted) = match &own {
        Arrivals::Random { .. } | Arrivals::Constant { .. } => given.follows_script().then_some((own, usual))?,
        Arrivals::Trace(replay) => {
            let life = summary.task_life_s()?;
            let is_short = (replay.rows().len() as f64) < LIFETIMES * life * replay.rate();
            (has_verdict && is_short).then(|| (like(replay), usual))?
        }
        // Without a think time, all clients send at once, so the fleet is full from the start.
        Arrivals::Closed { clients, think_time } => {
            let enough = (ROUNDS * f64::from(*clients)) as u64;
            let is_short = tasks < enough && !think_time.is_zero();
            (has_verdict && is_short).then(|| (own.clone(), enough.clamp(usual, MOST_CLOSED)))?
        }
    };
    let workload = Workload {
        arrivals,
        requests: Some(counted),
        duration: Nanos::NEVER,
        drain: true,
        sustain: None,
        warmup: Nanos::ZERO,
        leads_in: true,
        ..given.workload.clone()
    };
    let mut steady = first.clone();
    steady.setup = Setup { workload, repeats: 1, ..setup(given) };
    // Objectives with a window are dropped: the worst window of one run says nothing about that of another.
    steady.objectives.retain(|objective| objective.window == Nanos::NEVER);
    Some(steady)
}

/// Arrivals without end that have a trace's mean rate. They are random, unless the trace's gaps are more even than that.
fn like(replay: &Replay) -> Arrivals {
    const MOST_EVEN: f64 = 100.0;
    let (rows, rate) = (replay.rows(), replay.rate());
    let gaps = rows.windows(2).map(|pair| rate * (replay.arrival(&pair[1]) - replay.arrival(&pair[0])).secs());
    let variance = gaps.map(|gap| (gap - 1.0).powi(2)).sum::<f64>() / rows.len() as f64;
    Arrivals::Random { rate, burstiness: variance.recip().clamp(1.0, MOST_EVEN) }
}

/// Adds a warning to the summary of the `first` run, which had this `workload`, if the second run has shown a problem.
pub fn amend(first: &mut Summary, workload: &Workload, steady: &Summary) {
    const ONLY: &str = "These figures hold only because the run is short.";
    if let Some(overload) = steady.warnings.iter().find(|warning| warning.code == Code::Overloaded) {
        let message = format!("{ONLY} A longer run on the final fleet overloads it. {}", overload.message);
        return first.warnings.insert(0, Warning::new(Code::Overloaded, message));
    }
    let missed = steady.slo.iter().find(|verdict| verdict.value_ms > verdict.limit_ms);
    let (code, figure, ms) = match missed.filter(|_| first.slo_met == Some(true)) {
        Some(verdict) => (Code::MissesLater, verdict.figure(), verdict.value_ms),
        None if steady.tpot_ms.p50 > SLOWER * first.tpot_ms.p50 => {
            (Code::StartShows, "tpot p50".to_owned(), steady.tpot_ms.p50)
        }
        None => return,
    };
    let longer =
        if matches!(workload.arrivals, Arrivals::Trace(_)) { "Use a longer trace" } else { "Lengthen the run" };
    let message = format!(
        "{ONLY} Once the final fleet reaches a steady state, {figure} is {}. {longer}, and set workload.warmup.",
        readable_ms(ms)
    );
    first.warnings.insert(0, Warning::new(code, message));
}
