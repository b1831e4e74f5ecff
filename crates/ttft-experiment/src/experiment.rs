//! What is simulated, how it is sampled, and what it is held to.

use ttft_sim::cluster::{Overflow, Setup};
use ttft_sim::time::Nanos;

use crate::metrics::Objective;

#[derive(Clone, Copy, Debug)]
pub struct Experiment<'a> {
    pub setup: &'a Setup,
    pub sampling: Sampling,
    pub objectives: &'a [Objective],
}

/// Which of a run's requests are counted, and what surrounds them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    pub repeats: u32,
    /// Whether uncounted tasks first bring the fleet to its steady state. The run's clock starts after them.
    pub warms_up: bool,
    /// The stated warm-up: requests that are sent before this time are not counted.
    pub counts_from: Nanos,
    /// Whether the requests in flight at the workload's `duration` are left to finish.
    pub drains: bool,
    /// Whether uncounted tasks keep coming until the counted ones have finished.
    /// By default they do after a warm-up, so that the last counted requests also meet a loaded fleet.
    pub sustains: Option<bool>,
}

impl Sampling {
    /// One run that starts on an idle fleet, and counts every request.
    pub const FROM_IDLE: Self =
        Self { repeats: 1, warms_up: false, counts_from: Nanos::ZERO, drains: true, sustains: None };
    /// One run in the steady state.
    pub const STEADY: Self = Self { warms_up: true, ..Self::FROM_IDLE };
}

/// Why a run was stopped before its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunError {
    Overflow(Overflow),
    /// More than `MAX_REQUESTS` requests would be sent.
    TooManyRequests,
    /// A closed loop's requests are refused at once, so its clients send without end while no time passes.
    EndlessRefusals,
}

impl From<Overflow> for RunError {
    fn from(overflow: Overflow) -> Self {
        Self::Overflow(overflow)
    }
}
