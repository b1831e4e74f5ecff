//! Everything that one simulation needs, checked and with its defaults filled in.

use serde::{Deserialize, Serialize};

use super::{FrontEnd, Routing};
use crate::cost::StepCost;
use crate::replica::Rules;
use crate::time::Nanos;
use crate::workload::{Distribution, Workload};

#[derive(Clone, Debug)]
pub struct Setup {
    pub seed: u64,
    pub repeats: u32,
    pub workload: Workload,
    pub round_trip: Distribution,
    /// `Nanos::NEVER` for a client that never gives up.
    pub first_byte_timeout: Nanos,
    pub max_tokens: Option<u32>,
    pub reasoning: ReasoningPolicy,
    pub heartbeat: Nanos,
    pub replicas: u32,
    pub routing: Routing,
    pub front_end: FrontEnd,
    pub rules: Rules,
    pub cost: StepCost,
}

/// What the client gets while the model reasons.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ReasoningPolicy {
    Stream,
    Hide,
    Heartbeat,
}

impl Setup {
    pub fn hides_reasoning(&self) -> bool {
        self.reasoning != ReasoningPolicy::Stream
    }

    pub fn gpus(&self) -> u64 {
        u64::from(self.replicas)
            * u64::from(match &self.cost {
                StepCost::Timing(_) => self.rules.ranks,
                StepCost::Roofline(roofline) => roofline.deployment.layout.gpus(),
            })
    }
}
