//! A fleet for each hour, or other stretch, of traffic that varies.

use rayon::prelude::*;
use ttft_sim::cluster::{Provider, Setup};
use ttft_sim::time::Nanos;
use ttft_sim::workload::{Arrivals, Workload};

use super::Sought;
use super::judge::Judge;
use super::search::{Edge, Search};
use crate::Trial;
use ttft_scenario::Edit;
use ttft_text::error::Error;

/// The longest warm-up of a stretch.
/// The traffic just before a stretch is sent too, so that its fleet does not begin empty.
const WARM_UP: Nanos = Nanos(300_000_000_000);
const MOST_STRETCHES: u64 = 1000;

/// One stretch of the traffic, and the fleet for it. `from` and `to` count from the start of the whole run.
pub struct Stretch {
    pub from: Nanos,
    pub to: Nanos,
    /// The trial of the stretch's fleet, or `None` if the stretch has no request.
    pub trial: Option<Trial>,
    /// Whether the trial meets the objectives. A few slow requests can spoil a quiet hour on any fleet.
    pub holds: bool,
}

fn length(workload: &Workload) -> Option<Nanos> {
    match &workload.arrivals {
        Arrivals::Trace(replay) => Some(replay.arrival(replay.rows().last()?) + Nanos(1)),
        _ => workload.curve.as_ref().map(|_| workload.duration),
    }
}

pub fn check(setup: &Setup, every: Nanos) -> Result<(), Error> {
    let has_events = |provider: &Provider| {
        provider.incident.is_some()
            || !provider.failures.is_empty()
            || provider.pools().any(|pool| pool.loading.starts_cold)
    };
    let (fault, remedy) = match length(&setup.workload).map(|length| length.0.div_ceil(every.0)) {
        None => {
            ("the traffic is the same at any time", "add workload.daily or workload.curve, or use a workload.trace")
        }
        Some(1) => (
            "the run is no longer than one stretch",
            "lengthen workload.duration, or ask for shorter ones, as in --hourly=5m",
        ),
        Some(count) if count > MOST_STRETCHES => ("that makes over a thousand stretches", "ask for longer ones"),
        _ if setup.providers.iter().any(has_events) => (
            "every stretch would have the scenario's incident, failures or cold start",
            "remove those; --down N plans for dead replicas",
        ),
        _ => return Ok(()),
    };
    Err(Error::input(format!("--hourly: {fault}"), remedy))
}

pub fn schedule(judge: &Judge, every: Nanos) -> Result<Vec<Stretch>, Error> {
    let workload = &judge.given.setup.workload;
    let length = length(workload).unwrap_or_default();
    let window = judge.given.objectives[0].window;
    let window = (window != Nanos::NEVER).then_some(Edit::Window(window));
    let stretch = |at: u64| {
        let (from, to) = (every * at, (every * (at + 1)).min(length));
        let lead = WARM_UP.min(every.share(1, 10)).min(workload.start + from);
        let times = [Edit::Start(workload.start + from - lead), Edit::Duration(lead + (to - from)), Edit::Warmup(lead)];
        let scenario = judge.scenario.with(&[&times, window.as_slice()].concat())?;
        // The whole scenario is valid, so an error here can only mean that the stretch is empty.
        let Ok(judge) = Judge::new(scenario, judge.runner) else {
            return Ok(Stretch { from, to, trial: None, holds: true });
        };
        let least = judge.least();
        Ok(match Search::new(judge).edge(Sought::Replicas, least)? {
            Edge::Floor(trial) if trial.summary().requests.offered == 0 => {
                Stretch { from, to, trial: None, holds: true }
            }
            Edge::Floor(trial) => Stretch { from, to, trial: Some(*trial), holds: false },
            Edge::Holds(trial) => Stretch { from, to, trial: Some(*trial), holds: true },
        })
    };
    (0..length.0.div_ceil(every.0) as usize).into_par_iter().with_max_len(1).map(|at| stretch(at as u64)).collect()
}
