//! The fitted constants of the step-time model, by the tags that select them.

use std::collections::BTreeMap;

use serde::Deserialize;
use ttft_sim::cost::Constants;

/// Every constant's base and factors, as `constants.toml` has them.
#[derive(Clone, Debug, Deserialize)]
pub struct Calibration(pub BTreeMap<String, BTreeMap<String, f64>>);

impl Calibration {
    pub fn applies(factor: &str, tags: &[String]) -> bool {
        factor == "base" || factor.split('+').all(|wanted| tags.iter().any(|tag| tag == wanted))
    }

    /// Changes whenever a constant does.
    pub fn checksum(&self) -> f64 {
        let sum: f64 = self.0.values().flat_map(BTreeMap::values).map(|value| value.ln()).sum();
        (1e5 * sum).round() / 1e5
    }

    /// The constants of a deployment with these tags.
    pub fn constants(&self, tags: &[String]) -> Constants {
        let values = self.0.iter().map(|(name, factors)| {
            let value: f64 =
                factors.iter().filter(|(factor, _)| Self::applies(factor, tags)).map(|(_, times)| times).product();
            (name.clone(), value.into())
        });
        toml::Table::from_iter(values).try_into().expect("constants.toml has every constant")
    }
}
