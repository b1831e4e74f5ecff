//! Judges one candidate's fleets in the steady state.

use crate::error::Error;
use crate::metrics::Verdict;
use crate::scenario::{Resolved, Scenario};
use crate::sim::Provider;
use crate::study::{Runner, Trial};
use crate::time::Nanos;
use crate::units::significant;
use crate::workload::Arrivals;

/// The fewest tasks that are counted; and the fewest beyond an objective's percentile.
const FEWEST: f64 = 2000.0;
const FEWEST_BEYOND: f64 = 50.0;
/// The most that are added to a trial for the sake of those, or of its warm-up.
const MOST_ADDED: f64 = 300_000.0;
/// A trial is run so many times at most, to find a warm-up that is long enough.
const ROUNDS: usize = 4;
/// Seconds in which a load 3% over a rate limit uses up the minute's allowance that a run begins with.
const QUOTA_SETTLING: f64 = 2000.0;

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
    /// The factor on every step's time.
    slower: f64,
    /// The factor on the tasks that are counted.
    longer: f64,
    /// Seconds that the latest trial took to settle, and a closed loop's tasks a second in it.
    settling: f64,
    closed_rate: Option<f64>,
}

impl<'a> Judge<'a> {
    pub fn new(scenario: Scenario, runner: &'a Runner) -> Result<Self, Error> {
        Ok(Self {
            runner,
            given: scenario.sole()?,
            scenario,
            slower: 1.0,
            longer: 1.0,
            settling: 0.0,
            closed_rate: None,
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

    pub fn slowed(&self, slower: f64) -> Self {
        Self { slower, ..self.clone() }
    }

    /// Makes trials four times as long, unless they are long already.
    pub fn lengthen(&mut self) -> bool {
        let counted = self.rate(Size { replicas: [1, 0], load: 1.0 }).map_or(MOST_ADDED, |rate| self.counted(rate));
        let can = self.is_adjustable() && 2.0 * counted * f64::from(self.given.setup.repeats) <= MOST_ADDED;
        self.longer *= if can { 4.0 } else { 1.0 };
        can
    }

    /// The utilization that each pool would have, where that is known without a trial and must stay below 1.
    pub fn foresee(&self, size: Size) -> Result<Option<[f64; 2]>, Error> {
        let resolved = self.resolve(&self.scenario.with(&self.sized(size))?)?;
        let may_shed = resolved.setup.providers.len() > 1 || resolved.setup.primary().limits.is_set();
        Ok(self
            .runner
            .capacities
            .foresee(&resolved.setup)
            .filter(|_| !may_shed)
            .map(|load| load.of_pools(1.0))
            .filter(|loads| loads.iter().all(|load| load.is_finite())))
    }

    /// An open loop starts empty, which flatters it. So only a trial that holds needs a longer warm-up.
    pub fn run(&mut self, size: Size) -> Result<Trial, Error> {
        let is_closed = self.given.setup.workload.rate().is_none();
        let mut round = 0;
        loop {
            let trial = self.run_with(&[self.sized(size), self.window(size)].concat())?;
            let (summary, workload) = (trial.summary(), &trial.resolved.setup.workload);
            // The batch's size follows the requests' own times, and slower steps prolong those in turn.
            let time =
                if summary.tasks.e2e_all_ms.mean.is_finite() { summary.tasks.e2e_all_ms } else { summary.e2e_ms };
            let is_over_quota = summary.warns_of(&["over_quota"]);
            let settling = if is_over_quota { QUOTA_SETTLING } else { (5.0 * time.mean).max(time.p99) / 1e3 };
            round += 1;
            if !self.is_adjustable() || !(is_closed || is_over_quota || holds(&trial)) || settling.is_nan() {
                return Ok(trial);
            }
            let was_known = !is_closed || self.closed_rate.is_some() && summary.tasks.ended as f64 >= FEWEST / 2.0;
            if is_closed {
                self.closed_rate =
                    Some(summary.tasks.ended as f64 / summary.throughput.window_s).filter(|rate| rate.is_normal());
            }
            self.settling = 1.2 * settling;
            let is_capped = self.rate(size).is_some_and(|rate| 3.0 * workload.warmup.secs() * rate > 0.9 * MOST_ADDED);
            if round == ROUNDS || was_known && (settling <= workload.warmup.secs() || is_capped) {
                return Ok(trial);
            }
        }
    }

    pub fn run_with(&self, changes: &[String]) -> Result<Trial, Error> {
        let scenario = self.scenario.with(changes)?;
        let resolved = self.resolve(&scenario)?;
        self.runner.run_resolved(scenario, resolved)
    }

    /// A trace and a script have their own times, which a warm-up would pass over.
    pub fn is_adjustable(&self) -> bool {
        !self.given.setup.follows_script() && !matches!(self.given.setup.workload.arrivals, Arrivals::Trace(_))
    }

    fn resolve(&self, scenario: &Scenario) -> Result<Resolved, Error> {
        let mut resolved = scenario.sole()?;
        resolved
            .setup
            .providers
            .iter_mut()
            .flat_map(Provider::pools_mut)
            .for_each(|pool| pool.cost.slow_down(self.slower));
        Ok(resolved)
    }

    fn rate(&self, size: Size) -> Option<f64> {
        self.given.setup.workload.rate().map(|rate| rate * size.load).or(self.closed_rate)
    }

    pub fn sized(&self, size: Size) -> Vec<String> {
        let load = match &self.given.setup.workload.arrivals {
            _ if size.load == 1.0 => None,
            Arrivals::Trace(replay) => {
                Some(format!("workload.speedup={}", significant(replay.speedup() * size.load, 4)))
            }
            _ => self.rate(size).map(|rate| format!("workload.rate={}", significant(rate, 4))),
        };
        let pools = self.given.setup.primary().pools().zip(size.replicas);
        pools.map(|(pool, replicas)| format!("{}.replicas={replicas}", pool.table("fleet"))).chain(load).collect()
    }

    /// The tasks to count in each repeat, at the scenario's own rate.
    fn counted(&self, rate: f64) -> f64 {
        let (repeats, workload) = (f64::from(self.given.setup.repeats), &self.given.setup.workload);
        let beyond =
            self.given.objectives.iter().map(|objective| 100.0 * FEWEST_BEYOND / (100.0 - objective.percentile));
        let fewest = beyond.filter(|tasks| tasks.is_finite()).fold(FEWEST, f64::max) / repeats;
        let given = workload.requests.map_or((workload.duration - workload.warmup).secs() * rate, |tasks| tasks as f64);
        given.max((given.max(fewest) * self.longer).min(MOST_ADDED / repeats))
    }

    /// The keys that leave a warm-up out, count enough tasks, and keep the load up until those have ended.
    fn window(&self, size: Size) -> Vec<String> {
        let (setup, workload) = (&self.given.setup, &self.given.setup.workload);
        let mut changes = Vec::new();
        if !workload.drain {
            changes.push("workload.drain=true".to_owned());
        }
        if !matches!(workload.arrivals, Arrivals::Trace(_)) {
            changes.push("workload.sustain=true".to_owned());
        }
        let tasks = workload
            .requests
            .map(|tasks| tasks as f64)
            .or(workload.mean_rate().map(|rate| rate * workload.duration.secs()));
        if (setup.follows_script() || self.given.objectives.iter().any(|objective| objective.window != Nanos::NEVER))
            && setup.repeats < 5
            && !tasks.is_some_and(|tasks| tasks > MOST_ADDED && tasks.is_finite())
        {
            changes.push("repeats=5".to_owned());
        }
        let Some(rate) = self.rate(size).filter(|_| self.is_adjustable()) else { return changes };
        let settling = self.settling.min(MOST_ADDED / 3.0 / rate);
        let span = (self.counted(rate / size.load) / rate).max(2.0 * settling);
        let warmup = significant(workload.warmup.secs().max(settling).max(span / 10.0), 2);
        let duration = significant(warmup + span, 3).min(Nanos::YEAR.secs());
        changes.extend([
            format!("workload.duration={duration}s"),
            format!("workload.warmup={}s", warmup.min(duration / 2.0)),
        ]);
        changes
    }
}

/// Whether every objective is met on its interval's safe side, by a fleet that keeps up.
pub fn holds(trial: &Trial) -> bool {
    trial.summary().is_safely_met()
}

/// Whether it fails only for the width of its intervals.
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
