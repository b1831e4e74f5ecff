//! Exact percentiles. A request whose clock never stopped counts as infinitely late.

use serde::{Deserialize, Serialize};
use ttft_sim::record::Gaps;
use ttft_sim::time::Nanos;

const PERCENTILES: [f64; 5] = [50.0, 90.0, 95.0, 99.0, 100.0];

/// The mean and percentiles of a time, in milliseconds.
/// Infinity means never, and NaN means that there is no such figure. JSON has `null` for both.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Stats {
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p95: f64,
    pub p99: f64,
    pub max: f64,
}

impl Stats {
    pub fn new(mean: f64, percentile: impl Fn(f64) -> f64) -> Self {
        let [p50, p90, p95, p99, max] = PERCENTILES.map(percentile);
        Self { mean, p50, p90, p95, p99, max }
    }

    pub fn of_gaps(gaps: Gaps) -> Self {
        let (mean, [p50, p90, p95, p99, max]) = gaps.mean_and_percentiles(PERCENTILES);
        Self { mean, p50, p90, p95, p99, max }
    }

    /// Works out the figures of unsorted times.
    /// Only the few times that the percentiles read are put in their places, which is much faster than a sort.
    pub fn of(mut times: Vec<Nanos>) -> Self {
        let mut placed = 0;
        for position in PERCENTILES.map(|percent| position(percent, times.len())).into_iter().flatten() {
            for place in (position.floor() as usize).max(placed)..=position.ceil() as usize {
                times[placed..].select_nth_unstable(place - placed);
                placed = place + 1;
            }
        }
        Sorted(times).stats()
    }
}

/// The position of a percentile among `count` sorted times.
fn position(percent: f64, count: usize) -> Option<f64> {
    // Rounding keeps 99.9% of 1,000 from landing a hair past 999, next to a request that never came.
    Some((percent * count.checked_sub(1)? as f64 * 1e4).round() / 1e6)
}

/// A percentile of `count` sorted values, or NaN if there are none. `value_at` gives a value by its index.
/// The result is interpolated between the two nearest values, as NumPy does by default.
pub fn interpolated(count: usize, percent: f64, value_at: impl Fn(usize) -> f64) -> f64 {
    let Some(position) = position(percent, count) else { return f64::NAN };
    let (low, high) = (value_at(position.floor() as usize), value_at(position.ceil() as usize));
    if low == high { low } else { low + (high - low) * position.fract() }
}

/// The value that a `share` of these values lie below.
pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    interpolated(values.len(), 100.0 * share, |place| values[place])
}

pub struct Sorted(Vec<Nanos>);

impl FromIterator<Nanos> for Sorted {
    fn from_iter<I: IntoIterator<Item = Nanos>>(times: I) -> Self {
        let mut times: Vec<Nanos> = times.into_iter().collect();
        times.sort_unstable();
        Self(times)
    }
}

impl Sorted {
    /// A percentile of the times, in milliseconds.
    pub fn percentile(&self, percent: f64) -> f64 {
        interpolated(self.0.len(), percent, |place| self.0[place].ms())
    }

    pub fn stats(&self) -> Stats {
        let total: u128 = self.0.iter().map(|time| u128::from(time.0)).sum();
        let never = self.0.last() == Some(&Nanos::NEVER);
        let mean = if never { f64::INFINITY } else { total as f64 / self.0.len() as f64 / 1e6 };
        Stats::new(mean, |percent| self.percentile(percent))
    }

    pub fn share_later_than(&self, limit: Nanos) -> f64 {
        (self.0.len() - self.0.partition_point(|&time| time <= limit)) as f64 / self.0.len() as f64
    }

    /// At most `most` times in milliseconds, each standing for an equal share of the requests.
    pub fn thinned(&self, most: usize) -> Vec<f32> {
        let count = most.min(self.0.len());
        (0..count).map(|at| self.0[(2 * at + 1) * self.0.len() / (2 * count)].ms() as f32).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interpolates_as_numpy_does_and_never_is_infinite() {
        let sorted: Sorted = [4, 1, 2, 10].into_iter().map(|ms| Nanos(ms * 1_000_000)).chain([Nanos::NEVER]).collect();
        assert_eq!([0.0, 37.5, 50.0, 75.0].map(|percent| sorted.percentile(percent)), [1.0, 3.0, 4.0, 10.0]);
        assert_eq!([sorted.percentile(76.0), sorted.stats().mean, sorted.stats().max], [f64::INFINITY; 3]);
        assert_eq!(sorted.share_later_than(Nanos(4_000_000)), 0.4);
        assert!(Stats::of(Vec::new()).p50.is_nan());
    }

    #[test]
    fn selection_finds_the_percentiles_of_any_count() {
        for count in 1..300_u64 {
            // The whole milliseconds from 0, shuffled by a prime.
            let stats = Stats::of((0..count).map(|at| Nanos(at * 7919 % count * 1_000_000)).collect());
            let got = [stats.p50, stats.p90, stats.p95, stats.p99, stats.max];
            for (got, percent) in got.into_iter().zip(PERCENTILES) {
                assert!((got - percent / 100.0 * (count - 1) as f64).abs() < 1e-9, "p{percent} of {count}: {got}");
            }
        }
    }
}
