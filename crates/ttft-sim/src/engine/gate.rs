//! Engines that let requests in only every so many steps.

use super::SchedulerConfig;
use super::rank::Rank;

/// Opens at every `period`-th step, and whenever it has a reason to.
#[derive(Clone, Copy, Debug)]
pub struct Gate {
    period: u64,
    shut_for: u64,
}

impl Gate {
    pub fn new(period: u32) -> Self {
        Self { period: period.into(), shut_for: 0 }
    }

    /// Whether it opens at this step.
    pub fn opens(&mut self, has_reason: impl FnOnce() -> bool) -> bool {
        self.pass(1, has_reason);
        self.shut_for == 0
    }

    /// Lets `steps` go by that all have the same reason, or none.
    pub fn pass(&mut self, steps: u64, has_reason: impl FnOnce() -> bool) {
        self.shut_for = if self.period == 1 || has_reason() { 0 } else { (self.shut_for + steps) % self.period };
    }
}

/// TensorRT-LLM's `_balance_adp_requests`. It holds prompts back, so that all ranks compute theirs in the same step.
#[derive(Clone, Copy, Debug)]
pub struct Balancer {
    /// The wait until every rank has a prompt, and the further wait for more prompts.
    gathering: Gate,
    batching: Gate,
}

impl Balancer {
    pub fn new(config: &SchedulerConfig) -> Self {
        Self { gathering: Gate::new(config.balance_steps), batching: Gate::new(config.batching_steps + 1) }
    }

    /// Lets `steps` go by in which the ranks stay as they are. Returns whether prompts may run in the last of them.
    pub fn pass(&mut self, steps: u64, ranks: &[Rank]) -> bool {
        if self.gathering.period == 1 {
            return true;
        }
        let is_any_idle = ranks.iter().any(|rank| rank.batch_size() == 0);
        let all_have_prompts = ranks.iter().all(|rank| !rank.scheduler.waiting.is_empty());
        self.gathering.pass(steps, || is_any_idle || all_have_prompts);
        if is_any_idle || !all_have_prompts {
            return self.gathering.shut_for == 0;
        }
        self.batching.pass(steps, || false);
        self.batching.shut_for == 0
    }
}
