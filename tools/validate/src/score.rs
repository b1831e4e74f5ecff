//! Errors against measurements, in percent.

use std::collections::BTreeMap;

use super::measurement::{Figures, Measurement};
pub use ttft_experiment::metrics::quantile;
use ttft_presets::Errors;

/// The places of TTFT and of token time in `METRICS`.
pub const TTFT: usize = 0;
pub const TPOT: usize = 2;

pub fn percent(ratio: f64) -> f64 {
    100.0 * (ratio - 1.0)
}

/// For each metric, the median and the 90th percentile of the absolute errors.
pub fn spread<'a>(pairs: impl IntoIterator<Item = (&'a Measurement, &'a Figures)>) -> [[f64; 2]; 4] {
    let ratios: Vec<[Option<f64>; 4]> = pairs.into_iter().map(|(point, predicted)| point.ratios(predicted)).collect();
    std::array::from_fn(|metric| {
        [0.5, 0.9].map(|share| quantile(ratios.iter().filter_map(|ratios| Some(percent(ratios[metric]?).abs())), share))
    })
}

/// A weight for each point, with a mean of 1. The points of one kind together weigh as much as the square root of their
/// number, so that the largest kind does not decide.
pub fn weights<K: Ord>(kinds: impl Iterator<Item = K> + Clone) -> Vec<f64> {
    let mut counts = BTreeMap::<K, f64>::new();
    kinds.clone().for_each(|kind| *counts.entry(kind).or_default() += 1.0);
    let mean = counts.values().map(|count| count.sqrt()).sum::<f64>() / counts.values().sum::<f64>();
    kinds.map(|kind| 1.0 / counts[&kind].sqrt() / mean).collect()
}

/// The errors in TTFT and in token time, with the laboratories weighed by `weights`.
pub fn errors(pairs: &[(&Measurement, &Figures)]) -> Errors {
    let [[ttft_p50, ttft_p90], [tpot_p50, tpot_p90]] = [TTFT, TPOT].map(|metric| {
        let sizes = pairs
            .iter()
            .filter_map(|(point, ours)| Some((point.laboratory(), percent(point.ratios(ours)[metric]?).abs())));
        let mut sizes: Vec<(f64, f64)> =
            sizes.clone().map(|size| size.1).zip(weights(sizes.map(|size| size.0))).collect();
        sizes.sort_by(|a, b| a.0.total_cmp(&b.0));
        [0.5, 0.9].map(|share| {
            let mut left = share * sizes.len() as f64;
            let found = sizes.iter().find(|(_, weight)| {
                left -= weight;
                left <= 0.0
            });
            found.map_or(f64::NAN, |(size, _)| (10.0 * size).round() / 10.0)
        })
    });
    Errors { ttft_p50, ttft_p90, tpot_p50, tpot_p90 }
}

/// Compares ttft with a peer in one figure, on the points where the peer gives that figure.
/// Returns the number of points, and the median absolute errors of ttft and of the peer.
pub fn beside<'a>(
    peer: &str,
    figure: &str,
    pairs: impl Iterator<Item = (&'a Measurement, &'a Figures)>,
) -> (usize, [f64; 2]) {
    let both = pairs.filter_map(|(point, ours)| {
        Some([point.ratio(ours, figure)?, point.ratio(point.peers_ms.get(peer)?, figure)?])
    });
    let both: Vec<[f64; 2]> = both.collect();
    (both.len(), [0, 1].map(|side| quantile(both.iter().map(|ratios| percent(ratios[side]).abs()), 0.5)))
}
