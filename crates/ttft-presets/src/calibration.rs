//! The constants of the step-time model, by the tags that select them.

use std::collections::BTreeMap;

use serde::Deserialize;
use ttft_sim::cost::Constants;

use super::KERNELS;

/// One row of `kernels.toml`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct KernelRow {
    when: String,
    values: BTreeMap<String, f64>,
}

/// Every constant's base and factors, as `constants.toml` has them.
#[derive(Clone, Debug, Deserialize, serde::Serialize)]
pub struct Calibration(pub BTreeMap<String, BTreeMap<String, f64>>);

impl Calibration {
    pub fn applies(factor: &str, tags: &[String]) -> bool {
        factor == "base" || factor.split('+').all(|wanted| tags.iter().any(|tag| tag == wanted))
    }

    /// Changes whenever a constant does.
    pub fn checksum(&self) -> f64 {
        let of_kernels = KERNELS.values().flatten().map(|row| &row.values);
        let sum: f64 = self.0.values().chain(of_kernels).flat_map(BTreeMap::values).map(|value| value.ln()).sum();
        (1e5 * sum).round() / 1e5
    }

    /// The constants of a deployment with these tags: those of its kernels, times every factor that applies.
    pub fn constants(&self, tags: &[String]) -> Constants {
        let kernels = KERNELS.values().filter_map(|rows| rows.iter().find(|row| Self::applies(&row.when, tags)));
        let mut values: BTreeMap<&String, f64> =
            kernels.flat_map(|row| &row.values).map(|(name, value)| (name, *value)).collect();
        for (name, factors) in &self.0 {
            let applying = factors.iter().filter(|(factor, _)| Self::applies(factor, tags));
            *values.entry(name).or_insert(1.0) *= applying.map(|(_, times)| times).product::<f64>();
        }
        let values = values.into_iter().map(|(name, value)| (name.clone(), value.into()));
        toml::Table::from_iter(values).try_into().expect("the two files have every constant")
    }
}
