//! Samples of lengths, as a scenario's distributions.

use toml::{Table, Value};

use ttft_experiment::metrics::quantile;

const PERCENTILES: [u32; 13] = [1, 5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99];

/// The mean, or NaN if there are no values.
pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The distribution of these samples, or `None` if there are no samples.
pub fn lengths(samples: &[f64]) -> Option<Value> {
    let at = |share: f64| Some(quantile(samples.iter().copied(), share)).filter(|tokens| tokens.is_finite());
    let quantiles = PERCENTILES.into_iter().filter_map(|percent| Some((percent, at(f64::from(percent) / 100.0)?)));
    from_quantiles(at(0.0)?, at(1.0)?, quantiles)
}

/// A distribution of lengths from its ends and its `quantiles`, which are percentiles with their tokens.
/// Returns `None` if the values do not rise, or if there is exactly one quantile.
pub fn from_quantiles(min: f64, max: f64, quantiles: impl Iterator<Item = (u32, f64)>) -> Option<Value> {
    let whole = |tokens: f64| (tokens.round() as i64).clamp(1, ttft_sim::workload::MAX_TOKENS.into());
    let (min, max) = (whole(min), whole(max));
    if min == max {
        return Some(min.into());
    }
    let inner = quantiles.map(|(percent, tokens)| (format!("p{percent}"), whole(tokens)));
    let all: Vec<(String, i64)> =
        [("min".to_owned(), min)].into_iter().chain(inner).chain([("max".to_owned(), max)]).collect();
    let is_sound = all.len() != 3 && all.is_sorted_by_key(|entry| entry.1);
    is_sound.then(|| all.into_iter().map(|(key, tokens)| (key, tokens.into())).collect::<Table>().into())
}
