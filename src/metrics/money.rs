//! What a point costs. Money is in dollars.

use serde::{Deserialize, Serialize};

/// A figure for which no price is given is NaN.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Cost {
    /// The time that the counted requests stand for, at the run's throughput. Like all these sums, it runs over the repeats.
    pub hours: f64,
    pub gpu_hours: f64,
    pub gpu_usd: f64,
    pub metered_usd: f64,
    /// Of that, for attempts that led to no answer.
    pub wasted_usd: f64,
    /// Each provider's tokens if it has a price for them, or else its GPUs.
    pub total_usd: f64,
    pub usd_per_million_tokens: f64,
    pub usd_per_million_output_tokens: f64,
}

/// What the prefix cache saved. Either may be negative.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct CacheSaving {
    /// For the mean completed request, on an idle replica.
    pub ms: f64,
    pub usd: f64,
}
