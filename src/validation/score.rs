//! Errors against measurements, in percent.

use super::measurement::{Figures, Measurement};
pub use crate::metrics::quantile;
use crate::presets::Errors;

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

pub fn errors<'a>(pairs: impl IntoIterator<Item = (&'a Measurement, &'a Figures)>) -> Errors {
    let [[ttft_p50, ttft_p90], _, [tpot_p50, tpot_p90], _] =
        spread(pairs).map(|both| both.map(|error| (10.0 * error).round() / 10.0));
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
