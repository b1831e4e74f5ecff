//! What becomes of a scripted run if its traffic goes on.
//!
//! A run with a failure, an incident or an autoscaler keeps its own times, and so begins with an empty fleet.
//! It may end before the fleet has filled.
//! Its verdict is therefore checked by a second run, in the steady state of the fleet that lasts.

use ttft_sim::cluster::{Incident, Setup};
use ttft_sim::time::Nanos;
use ttft_sim::workload::Workload;

use super::Rigour;
use crate::metrics::{Code, Summary, Warning};
use crate::scenario::Resolved;
use crate::units::readable_ms;

/// The second run counts as many tasks as the first, within these bounds. A thorough run counts `MOST_TASKS`.
const FEWEST_TASKS: u64 = 2000;
const MOST_TASKS: u64 = 20_000;
/// A warning is given if the time per token is this many times higher in the steady state, even without an objective.
const SLOWER: f64 = 1.25;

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

/// The point for the second run. There is one only if the point has a script and a steady rate, and the first run has
/// not already shown that the fleet fails.
pub fn point(scripted: &Resolved, summary: &Summary, rigour: Rigour) -> Option<Resolved> {
    let given = &scripted.setup;
    if !given.follows_script() || !given.workload.has_rate() || given.workload.curve.is_some() || !summary.is_steady() {
        return None;
    }
    let fewest = if rigour == Rigour::Thorough { MOST_TASKS } else { FEWEST_TASKS };
    let workload = Workload {
        requests: Some(summary.tasks.ended.clamp(fewest, MOST_TASKS)),
        duration: Nanos::NEVER,
        drain: true,
        sustain: None,
        warmup: Nanos::ZERO,
        leads_in: true,
        ..given.workload.clone()
    };
    let mut steady = scripted.clone();
    steady.setup = Setup { workload, repeats: 1, ..setup(given) };
    // Objectives with a window are dropped: the worst window of one run says nothing about that of another.
    steady.objectives.retain(|objective| objective.window == Nanos::NEVER);
    Some(steady)
}

/// Adds a warning to the first run's summary, if the second run has shown a problem.
pub fn amend(scripted: &mut Summary, steady: &Summary) {
    const ONLY: &str = "These figures hold only because the run is short.";
    if let Some(overload) = steady.warnings.iter().find(|warning| warning.code == Code::Overloaded) {
        let message = format!("{ONLY} A longer run on the final fleet overloads it. {}", overload.message);
        return scripted.warnings.insert(0, Warning::new(Code::Overloaded, message));
    }
    let missed = steady.slo.iter().find(|verdict| verdict.value_ms > verdict.limit_ms);
    let (code, figure, ms) = match missed.filter(|_| scripted.slo_met == Some(true)) {
        Some(verdict) => (Code::MissesLater, verdict.figure(), verdict.value_ms),
        None if steady.tpot_ms.p50 > SLOWER * scripted.tpot_ms.p50 => {
            (Code::StartShows, "tpot p50".to_owned(), steady.tpot_ms.p50)
        }
        None => return,
    };
    let message = format!(
        "{ONLY} Once the final fleet reaches a steady state, {figure} is {}. Lengthen the run, and set workload.warmup.",
        readable_ms(ms)
    );
    scripted.warnings.insert(0, Warning::new(code, message));
}
