//! What a point costs. Money is in dollars.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{PoolSummary, ProviderSummary};

/// The figures of a summary that follow from what the providers did.
#[derive(Clone, Debug, Default)]
pub struct Bill {
    pub providers: IndexMap<String, ProviderSummary>,
    /// The first provider's pools, and the place of the one with the highest utilization.
    pub pools: Vec<PoolSummary>,
    pub busiest: usize,
    pub cost: Cost,
    pub cache_saving: CacheSaving,
    pub abandoned_gpu_share: f64,
}

/// The cost of one point. A figure for which no price is given is NaN.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Cost {
    /// The time that the counted requests stand for, at the run's throughput.
    /// Like the other sums here, the time is summed over the repeats.
    pub hours: f64,
    pub gpu_hours: f64,
    pub gpu_usd: f64,
    pub metered_usd: f64,
    /// The part of `metered_usd` that paid for attempts that led to no answer.
    pub wasted_usd: f64,
    /// The cost of all providers. A provider is billed by its tokens if it has token prices, and otherwise by its GPUs.
    pub total_usd: f64,
    #[serde(flatten)]
    pub rates: Rates,
}

/// What all providers cost in the long run.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Rates {
    pub usd_per_hour: f64,
    pub usd_per_million_tokens: f64,
    pub usd_per_million_output_tokens: f64,
}

/// The time and the money that the prefix cache saved. Either saving may be negative.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct CacheSaving {
    /// The time saved for the mean completed request, on an idle replica.
    pub ms: f64,
    pub usd: f64,
}
