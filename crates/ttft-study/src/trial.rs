//! One point, changed and run: what `plan`, `explain`, `compare` and `serve` are made of.

use super::capacity::Capacities;
use super::{Options, Point, Rigour, evaluate, in_the_long_run};
use ttft_experiment::metrics::Summary;
use ttft_scenario::{Resolved, Scenario};
use ttft_text::error::Error;

#[derive(Clone, Debug)]
pub struct Trial {
    pub scenario: Scenario,
    pub resolved: Resolved,
    pub point: Point,
}

/// Runs trials, and remembers the capacities that it measures for them.
#[derive(Default)]
pub struct Runner {
    pub(super) stepwise: bool,
    pub(super) capacities: Capacities,
}

impl Runner {
    pub fn new(options: Options) -> Self {
        Self { stepwise: options.stepwise, capacities: Capacities::default() }
    }

    /// Runs a scenario that has exactly one point.
    pub fn run(&self, scenario: Scenario) -> Result<Trial, Error> {
        let resolved = scenario.sole()?;
        self.in_the_long_run(self.run_resolved(scenario, resolved)?, Rigour::Quick)
    }

    /// Adds what a trial is too short to show.
    pub(super) fn in_the_long_run(&self, trial: Trial, rigour: Rigour) -> Result<Trial, Error> {
        let point = in_the_long_run(trial.point, &trial.scenario, &trial.resolved, &self.capacities, rigour)?;
        Ok(Trial { point, ..trial })
    }

    /// Runs the trial itself, without the further runs of `in_the_long_run`.
    pub fn run_resolved(&self, scenario: Scenario, resolved: Resolved) -> Result<Trial, Error> {
        let point = evaluate(&scenario, 0, &resolved, self.stepwise, &(), &self.capacities)?;
        Ok(Trial { scenario, resolved, point })
    }
}

impl Trial {
    pub fn summary(&self) -> &Summary {
        &self.point.summary
    }

    /// The replicas of the pool that decodes, and of the prefill pool, if there is one.
    pub fn replicas(&self) -> [u32; 2] {
        self.resolved.setup.primary().replicas()
    }

    /// Whether the scenario names a GPU. A scenario with `[timing]` does not.
    pub fn has_hardware(&self) -> bool {
        self.resolved.setup.primary().pool.cost.deployment().is_some()
    }

    /// The hourly cost of the first provider's GPUs, if each of its pools has a price.
    pub fn gpu_usd_per_hour(&self) -> Option<f64> {
        let pools = self.resolved.setup.primary().pools().zip(&self.summary().pools);
        pools.map(|(pool, used)| Some(pool.gpu_hour_price? * used.gpus as f64)).sum()
    }

    /// The hourly cost of all providers, or `None` if the first provider has no price.
    /// A plan buys the first provider's GPUs, so its GPU price takes precedence over its token prices.
    pub fn usd_per_hour(&self) -> Option<f64> {
        let (summary, providers) = (self.summary(), &self.resolved.setup.providers);
        let mut each = providers.iter().zip(summary.providers.values()).enumerate().map(|(at, (provider, bill))| {
            let by_token = Some(bill.tokens_usd.total() / summary.cost.hours).filter(|usd| usd.is_finite());
            let by_gpu = match at {
                0 => self.gpu_usd_per_hour(),
                _ => provider.pools().map(|pool| Some(pool.gpu_hour_price? * pool.gpus() as f64)).sum(),
            };
            (by_gpu, by_token)
        });
        let own = each.next().and_then(|(by_gpu, by_token)| by_gpu.or(by_token))?;
        Some(each.filter_map(|(by_gpu, by_token)| by_token.or(by_gpu)).fold(own, |sum, usd| sum + usd))
    }

    /// The number of tasks that a run of this point needs, so that rare spells of congestion get their fair share. A
    /// queue's memory grows with the square of its nearness to capacity (Whitt, "Planning queueing simulations", 1989).
    pub fn tasks_needed(&self) -> f64 {
        const MEMORIES: f64 = 150.0;
        let spare = (1.0 - self.summary().utilization).max(0.0);
        let tasks = MEMORIES * (1.0 + self.resolved.setup.workload.dispersion()) / spare.powi(2);
        if self.summary().utilization.is_nan() { 0.0 } else { tasks }
    }
}
