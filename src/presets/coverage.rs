//! What has been measured, and how far off we were: `presets/coverage.toml`.

use serde::{Deserialize, Serialize};
use ttft_sim::cost::Format;

use super::Version;

#[derive(Debug, Deserialize, Serialize)]
pub struct Coverage {
    /// On GPUs, and on models, that the fit had not seen.
    pub unseen_pct: Errors,
    /// The same for fleets of two pools, which were measured with one model.
    pub unseen_pools_pct: Errors,
    /// The presets that have been measured.
    pub models: Vec<String>,
    pub fields: Vec<Field>,
}

/// The measurements of one GPU, engine and kind of model, in one pool or in two.
#[derive(Debug, Deserialize, Serialize)]
pub struct Field {
    pub gpu: String,
    pub engine: String,
    pub kind: Kind,
    pub has_prefill_pool: bool,
    pub measurements: usize,
    /// The oldest and the newest.
    pub versions: [Version; 2],
    pub weights: Vec<Format>,
    pub has_open_loop: bool,
    pub has_dp: bool,
    pub most_gpus: u32,
    /// Of nine in ten of its measurements.
    pub longest_prompt: u32,
    /// With each series left out of the fit that predicts it.
    pub error_pct: Errors,
    /// With the whole model left out.
    pub other_model_pct: Errors,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Dense,
    Moe,
    Latent,
}

impl Kind {
    pub fn plural(self) -> &'static str {
        ["dense models", "MoE models", "latent-attention models"][self as usize]
    }
}

/// The median and the 90th percentile of absolute errors; NaN for what was not measured.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Errors {
    pub ttft_p50: f64,
    pub ttft_p90: f64,
    pub tpot_p50: f64,
    pub tpot_p90: f64,
}

impl Errors {
    pub const UNKNOWN: Self = Self { ttft_p50: f64::NAN, ttft_p90: f64::NAN, tpot_p50: f64::NAN, tpot_p90: f64::NAN };

    /// On the 256 runs that can be simulated, of 394 published ones that were never in the fit: see `docs/accuracy.md`.
    /// Runs that were called calibrated came out no better than the others.
    const OF_STRANGERS: Self = Self { ttft_p50: 27.0, ttft_p90: 75.0, tpot_p50: 18.0, tpot_p90: 46.0 };

    /// What to expect on another laboratory's deployment, given these errors on the fit's own.
    pub fn elsewhere(self) -> Self {
        let least = Self::OF_STRANGERS;
        Self {
            ttft_p50: self.ttft_p50.max(least.ttft_p50),
            ttft_p90: self.ttft_p90.max(least.ttft_p90),
            tpot_p50: self.tpot_p50.max(least.tpot_p50),
            tpot_p90: self.tpot_p90.max(least.tpot_p90),
        }
    }

    pub fn in_words(self, missed: &str) -> String {
        let Self { ttft_p50, ttft_p90, tpot_p50, tpot_p90 } = self;
        if ttft_p50.is_nan() {
            format!("{missed} by a median {tpot_p50:.0}% in token time (one in ten: {tpot_p90:.0}%); none gives a TTFT")
        } else {
            format!(
                "{missed} by a median {ttft_p50:.0}% in TTFT and {tpot_p50:.0}% in token time (one in ten: {ttft_p90:.0}% and {tpot_p90:.0}%)"
            )
        }
    }
}
