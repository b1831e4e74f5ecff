//! What an experiment becomes if its traffic lasts, and how many tasks a run must count to be judged by.

use ttft_sim::cluster::{Incident, Setup};
use ttft_sim::time::Nanos;
use ttft_sim::workload::{Arrivals, Contents, Workload};

use crate::metrics::Objective;
use crate::traffic::Traffic;
use crate::{Experiment, Sampling};

/// A trace of fewer requests has no pace that a longer run would keep up.
const FEWEST_FOR_A_PACE: u64 = 50;
/// The fewest tasks that a run counts, the fewest beyond each objective's percentile, and the fewest from each client.
const FEWEST: f64 = 2000.0;
const FEWEST_BEYOND: f64 = 50.0;
const ROUNDS: f64 = 5.0;
/// Congestion comes in spells. A run lasts for at least this many of the worst, and for long enough that one of them
/// fits in the share that each percentile leaves out.
const SPELLS: f64 = 20.0;
/// A trace has filled its fleet if it lasts this many times as long as its mean task.
const LIFETIMES: f64 = 20.0;
/// No rule asks for more requests than this.
const MOST_REQUESTS: f64 = 300_000.0;

impl Experiment<'_> {
    /// Whether the traffic could go on. A few logged requests cannot, nor can clients that each send once, together.
    pub fn has_long_run(&self) -> bool {
        let workload = &self.setup.workload;
        match &workload.arrivals {
            Arrivals::Random { .. } | Arrivals::Constant { .. } => true,
            Arrivals::Trace(replay) => replay.rows().len() as u64 >= FEWEST_FOR_A_PACE && replay.rate().is_finite(),
            Arrivals::Closed { clients, think_time } => {
                workload.requests != Some((*clients).into()) || !think_time.is_zero()
            }
        }
    }

    /// The number of tasks that decides the objectives, if the fleet remembers a burst for `memory` tasks.
    pub fn tasks_needed(&self, memory: u64) -> f64 {
        let workload = &self.setup.workload;
        let share =
            |class: Option<u8>| class.map_or(1.0, |class| workload.contents.classes()[usize::from(class)].share);
        let beyond =
            |its: &Objective| (FEWEST_BEYOND / share(its.class)).max(memory as f64) / (1.0 - its.percentile / 100.0);
        let beyond = self.objectives.iter().map(beyond);
        let clients = if let Arrivals::Closed { clients, .. } = workload.arrivals { f64::from(clients) } else { 0.0 };
        let needs = beyond.filter(|tasks| tasks.is_finite()).chain([ROUNDS * clients, SPELLS * memory as f64]);
        needs.fold(FEWEST, f64::max).min(self.most_tasks()).round()
    }

    /// The most tasks that a run is lengthened to.
    pub fn most_tasks(&self) -> f64 {
        (MOST_REQUESTS / Traffic::of(self.setup).turns).max(FEWEST)
    }

    /// The traffic at a steady `rate`, on the fleet that lasts.
    pub(crate) fn at_steady_rate(&self, rate: f64) -> Setup {
        let mut setup = lasting_fleet(self.setup);
        let workload = &mut setup.workload;
        workload.curve = None;
        workload.arrivals = match workload.arrivals {
            Arrivals::Constant { .. } => Arrivals::Constant { rate },
            Arrivals::Random { burstiness, .. } => Arrivals::Random { rate, burstiness },
            _ => {
                // A trace's lengths change over its course, so its rows are drawn at random, unless they share prefixes.
                if let Contents::Trace { trace, rows, stride, .. } = &mut workload.contents {
                    *stride = if trace.has_prefixes { 1 } else { *rows };
                }
                Arrivals::Random { rate, burstiness: 1.0 }
            }
        };
        setup
    }

    /// The run that shows the steady state of the fleet that lasts, with every request run to its end.
    /// Returns `None` if the experiment is that run already. `lifetime` is the mean task's, in seconds.
    pub(crate) fn long_run(&self, lifetime: f64, is_cut_off: bool) -> Option<(Setup, Sampling)> {
        let (workload, tasks) = (&self.setup.workload, self.tasks_needed(0));
        let drained = || (self.setup.clone(), Sampling { drains: true, ..self.sampling });
        let (workload, sampling) = match &workload.arrivals {
            _ if !self.has_long_run() || workload.curve.is_some() || self.sampling.warms_up => {
                return is_cut_off.then(drained);
            }
            // A short trace is played again and again, and only the later half counts.
            Arrivals::Trace(replay) => {
                let enough = LIFETIMES * lifetime * replay.rate();
                if replay.rows().len() as f64 >= enough {
                    return is_cut_off.then(drained);
                }
                let half = enough.min(MOST_REQUESTS).max(tasks);
                let arrivals = Arrivals::Trace(replay.repeated(2 * half as usize));
                let sampling = Sampling { counts_from: Nanos::from_secs(half / replay.rate()), ..Sampling::FROM_IDLE };
                (Workload { arrivals, requests: None, ..workload.clone() }, sampling)
            }
            _ => (Workload { requests: Some(tasks as u64), ..workload.clone() }, Sampling::STEADY),
        };
        let workload = Workload { duration: Nanos::NEVER, ..workload };
        Some((Setup { workload, ..lasting_fleet(self.setup) }, sampling))
    }
}

/// The fleet that lasts: each pool is at its largest, and no replica starts cold.
/// Incidents and failures that never end apply from the start, and all others are dropped.
fn lasting_fleet(given: &Setup) -> Setup {
    let (mut setup, end) = (given.clone(), given.workload.last_moment());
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
