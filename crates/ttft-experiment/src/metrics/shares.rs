//! What a pool's steps were spent on.

use serde::{Deserialize, Serialize};
use ttft_sim::record::Busy;
use ttft_sim::time::Nanos;

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct StepShares {
    pub prefill: f64,
    pub decode: f64,
    pub interconnect: f64,
    pub offload: f64,
    pub kv_blocked: f64,
}

impl StepShares {
    pub fn of(busy: &Busy) -> Self {
        let share = |time: Nanos| time.secs() / busy.total.secs();
        Self {
            prefill: share(busy.prefill),
            decode: share(busy.decode),
            interconnect: share(busy.interconnect),
            offload: share(busy.offload),
            kv_blocked: share(busy.kv_blocked),
        }
    }

    /// The `kv_blocked` share at which a fleet counts as bound by memory.
    /// From this share on, waiting for KV memory shows in the p90.
    pub const MEMORY_BOUND: f64 = 0.1;

    /// The name of what holds the fleet back, or `None` if the fleet took no step.
    pub fn bound(&self) -> Option<&'static str> {
        if self.kv_blocked >= Self::MEMORY_BOUND {
            return Some("memory");
        }
        let shares = [
            ("prefill", self.prefill),
            ("decode", self.decode),
            ("interconnect", self.interconnect),
            ("memory", self.offload),
        ];
        shares.into_iter().filter(|(_, share)| *share > 0.0).max_by(|a, b| a.1.total_cmp(&b.1)).map(|(name, _)| name)
    }
}
