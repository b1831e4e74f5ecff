//! Judges one candidate's fleets in the steady state.
//!
//! A search makes many short trials. The fleet that it finds is then judged thoroughly: by a run that is long enough
//! for its load, and by a push that it must recover from.

use ttft_sim::cluster::Provider;
use ttft_sim::cost::Pace;
use ttft_sim::time::Nanos;
use ttft_sim::workload::Arrivals;

use crate::lasting::ROUNDS;
use crate::load::may_shed;
use crate::{Rigour, Runner, Trial};
use ttft_experiment::metrics::Verdict;
use ttft_scenario::{Edit, PoolEdit, Resolved, Scenario};
use ttft_text::error::Error;
use ttft_text::units::significant;

/// The fewest tasks that a trial counts, and the fewest that must lie beyond an objective's percentile.
const FEWEST: f64 = 2000.0;
const FEWEST_BEYOND: f64 = 50.0;
/// A trial is lengthened to at most this many tasks, over all its repeats.
const MOST_ADDED: f64 = 300_000.0;
/// A thorough trial is at least this many times as long as a short one.
/// It is longer if its load needs that, up to a simulated day.
const THOROUGH: f64 = 3.0;
const DAY_S: f64 = 86_400.0;
/// A thorough trial that shows spells of congestion is run again, this many times as long.
const SPELLS: f64 = 4.0;

/// Each pool's replicas, and the factor on the scenario's load.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub replicas: [u32; 2],
    pub load: f64,
}

#[derive(Clone)]
pub struct Judge<'a> {
    pub runner: &'a Runner,
    pub scenario: Scenario,
    pub given: Resolved,
    pace: Pace,
    /// The factor on the tasks that are counted.
    longer: f64,
    most_tasks: f64,
    pub is_thorough: bool,
}

impl<'a> Judge<'a> {
    pub fn new(scenario: Scenario, runner: &'a Runner) -> Result<Self, Error> {
        Ok(Self {
            runner,
            given: scenario.sole()?,
            scenario,
            pace: Pace::USUAL,
            longer: 1.0,
            most_tasks: f64::INFINITY,
            is_thorough: false,
        })
    }

    /// The fewest replicas that the scenario's other keys allow in each pool.
    pub fn least(&self) -> [u32; 2] {
        let (provider, mut least) = (self.given.setup.primary(), [0; 2]);
        for (at, pool) in provider.pools().enumerate() {
            let failing = provider
                .failures
                .iter()
                .filter(|failure| failure.pool == at)
                .map(|failure| failure.replicas.end + pool.down);
            least[at] = failing.fold(pool.loading.prewarmed.max(pool.down + 1), u32::max);
        }
        least
    }

    /// A judge whose trials are only as long as the objectives need, however many requests the scenario asks for.
    pub fn brief(self) -> Self {
        Self { most_tasks: 2.0 * FEWEST, ..self }
    }

    pub fn at_pace(&self, pace: Pace) -> Self {
        Self { pace, ..self.clone() }
    }

    /// Makes trials four times as long, unless they are long already. Returns whether it did.
    pub fn lengthen(&mut self) -> bool {
        let can = self.is_adjustable() && 2.0 * self.counted() * f64::from(self.given.setup.repeats) <= MOST_ADDED;
        self.longer *= if can { 4.0 } else { 1.0 };
        can
    }

    /// The utilization that each pool would have.
    /// Returns `None` if that is not known without a trial, or if the fleet can shed load and so need not stay below 1.
    pub fn foresee(&self, size: Size) -> Result<Option<[f64; 2]>, Error> {
        let resolved = self.resolve(&self.scenario.with(&self.sized(size))?)?;
        // Where the router seeks hits, a replica's capacity depends on the fleet's size.
        if may_shed(&resolved.setup) || resolved.setup.primary().entry().routing.seeks_hits() {
            return Ok(None);
        }
        let loads = self.runner.capacities.foresee(&resolved.setup).map(|load| load.of_pools(1.0));
        Ok(loads.filter(|loads| loads.iter().all(|load| load.is_finite())))
    }

    pub fn run(&self, size: Size) -> Result<Trial, Error> {
        let trial = self.run_counting(size, self.counted())?;
        if self.is_thorough && holds(&trial) { self.confirm(size, trial) } else { Ok(trial) }
    }

    /// Thoroughly tests a fleet that has held in a short trial.
    pub fn confirm(&self, size: Size, short: Trial) -> Result<Trial, Error> {
        let setup = &short.resolved.setup;
        let pushed = || self.runner.in_the_long_run(short.clone(), Rigour::Thorough);
        let Some(rate) = setup.workload.rate().filter(|_| setup.is_stationary()) else { return pushed() };
        let (repeats, counted) = (f64::from(setup.repeats), self.counted());
        let needed = (short.tasks_needed() / repeats).min(rate * DAY_S).max(THOROUGH * counted);
        let longer = |tasks: f64, than: f64| {
            let tasks = tasks.min(MOST_ADDED / repeats).ceil();
            (tasks > than).then(|| self.run_counting(size, tasks)).transpose()
        };
        let (long, pushed) = rayon::join(|| longer(needed, counted), pushed);
        match (long?, pushed?) {
            (Some(long), pushed) if holds(&pushed) && holds(&long) && has_spells(&long) => {
                Ok(longer((SPELLS * needed).min(rate * DAY_S), needed)?.unwrap_or(long))
            }
            (Some(long), pushed) if holds(&pushed) => Ok(long),
            (_, pushed) => Ok(pushed),
        }
    }

    fn run_counting(&self, size: Size, tasks: f64) -> Result<Trial, Error> {
        self.run_with(&[self.sized(size), self.window(tasks)].concat())
    }

    pub fn run_with(&self, changes: &[Edit]) -> Result<Trial, Error> {
        let scenario = self.scenario.with(changes)?;
        let resolved = self.resolve(&scenario)?;
        self.runner.run_resolved(scenario, resolved)
    }

    /// Whether a trial's length and lead-in may be changed.
    /// A trace and a script have their own times, which a lead-in would upset.
    pub fn is_adjustable(&self) -> bool {
        !self.given.setup.follows_script() && !matches!(self.given.setup.workload.arrivals, Arrivals::Trace(_))
    }

    fn resolve(&self, scenario: &Scenario) -> Result<Resolved, Error> {
        let mut resolved = scenario.sole()?;
        resolved.setup.providers.iter_mut().flat_map(Provider::pools_mut).for_each(|pool| pool.cost.scale(self.pace));
        Ok(resolved)
    }

    pub fn sized(&self, size: Size) -> Vec<Edit> {
        let load = match &self.given.setup.workload.arrivals {
            _ if size.load == 1.0 => None,
            Arrivals::Trace(replay) => Some(Edit::Speedup(significant(replay.speedup() * size.load, 4))),
            _ => self.given.setup.workload.rate().map(|rate| Edit::Rate(significant(rate * size.load, 4))),
        };
        let pools = self.given.setup.primary().pools().zip(size.replicas);
        pools.map(|(pool, replicas)| PoolEdit::Replicas(replicas).of(pool.scheduler.role)).chain(load).collect()
    }

    /// The tasks to count in each repeat of a short trial.
    fn counted(&self) -> f64 {
        let (repeats, workload) = (f64::from(self.given.setup.repeats), &self.given.setup.workload);
        let share =
            |class: Option<u8>| class.map_or(1.0, |class| workload.contents.classes()[usize::from(class)].share);
        let objectives = self.given.objectives.iter();
        let beyond = objectives.map(|its| 100.0 * FEWEST_BEYOND / (100.0 - its.percentile) / share(its.class));
        let fewest = beyond.filter(|tasks| tasks.is_finite()).fold(FEWEST, f64::max) / repeats;
        let clients = if let Arrivals::Closed { clients, .. } = workload.arrivals { f64::from(clients) } else { 0.0 };
        let by_duration = (workload.duration - workload.warmup).secs() * workload.rate().unwrap_or(0.0);
        let given = workload.requests.map_or(by_duration, |tasks| tasks as f64).min(self.most_tasks / repeats);
        given.max((given.max(fewest).max(ROUNDS * clients) * self.longer).min(MOST_ADDED / repeats)).ceil()
    }

    /// The edits that count `counted` tasks in the steady state, and keep the load up until those tasks have ended.
    fn window(&self, counted: f64) -> Vec<Edit> {
        let (setup, workload) = (&self.given.setup, &self.given.setup.workload);
        let mut changes = Vec::new();
        if !workload.drain {
            changes.push(Edit::Drain);
        }
        if workload.sustain == Some(false) || setup.follows_script() && !matches!(workload.arrivals, Arrivals::Trace(_))
        {
            changes.push(Edit::Sustain);
        }
        let tasks = workload
            .requests
            .map(|tasks| tasks as f64)
            .or(workload.mean_rate().map(|rate| rate * workload.duration.secs()));
        if (setup.follows_script() || self.given.objectives.iter().any(|objective| objective.window != Nanos::NEVER))
            && setup.repeats < 5
            && !tasks.is_some_and(|tasks| tasks > MOST_ADDED && tasks.is_finite())
        {
            changes.push(Edit::Repeats(5));
        }
        if self.is_adjustable() {
            changes.extend([Edit::Requests(counted as u64), Edit::SteadyState]);
        }
        changes
    }
}

/// Whether every objective is met on its interval's safe side, by a fleet that keeps up.
pub fn holds(trial: &Trial) -> bool {
    trial.summary().is_safely_met()
}

/// Whether some stretches of a trial are much slower than others. Only a long run then shows how often they come.
fn has_spells(trial: &Trial) -> bool {
    trial.summary().slo.iter().any(|verdict| verdict.interval.high > 1.5 * verdict.interval.low)
}

/// Whether a trial fails only because its intervals are too wide.
pub fn may_hold(trial: &Trial) -> bool {
    let summary = trial.summary();
    let is_near = summary.slo.iter().all(|verdict| verdict.interval.low <= verdict.limit_ms);
    is_near && summary.is_steady() && !holds(trial)
}

/// The objective that is nearest its limit, or furthest beyond it.
pub fn tightest(trial: &Trial) -> &Verdict {
    let verdicts = trial.summary().slo.iter();
    verdicts.max_by(|a, b| a.strain().total_cmp(&b.strain())).expect("a plan has an objective")
}
