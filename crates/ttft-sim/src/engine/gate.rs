//! Engines that let requests in only every so many steps.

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
