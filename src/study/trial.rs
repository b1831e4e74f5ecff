//! One point, changed and run: what `plan`, `explain`, `compare` and `serve` are made of.

use super::capacity::Capacities;
use super::{Options, Point, evaluate};
use crate::error::Error;
use crate::metrics::Summary;
use crate::scenario::{Resolved, Scenario};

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

    /// `scenario` has one point.
    pub fn run(&self, scenario: Scenario) -> Result<Trial, Error> {
        let resolved = scenario.sole()?;
        // The capacity is measured meanwhile, where it can be.
        let setup = resolved.setup.clone();
        rayon::join(|| self.run_resolved(scenario, resolved), || self.capacities.foresee(&setup)).0
    }

    pub(super) fn run_resolved(&self, scenario: Scenario, resolved: Resolved) -> Result<Trial, Error> {
        let point = evaluate(&scenario, 0, &resolved, self.stepwise, &(), &self.capacities)?;
        Ok(Trial { scenario, resolved, point })
    }
}

impl Trial {
    pub fn summary(&self) -> &Summary {
        &self.point.summary
    }

    /// Of the pool that decodes, and of any that prefills.
    pub fn replicas(&self) -> [u32; 2] {
        self.resolved.setup.primary().replicas()
    }

    /// False under `[timing]`, which names no GPU.
    pub fn has_hardware(&self) -> bool {
        self.resolved.setup.primary().pool.cost.deployment().is_some()
    }

    /// Of the first provider's whole fleet, if its GPUs have a price.
    pub fn usd_per_hour(&self) -> Option<f64> {
        Some(self.resolved.setup.primary().gpu_hour_price? * self.summary().gpus as f64)
    }
}
