//! Fits the logarithms of the built-in constants to the measurements.

use std::collections::BTreeSet;

use rayon::prelude::*;

use super::measurement::{GROUPS, Measurement};
use crate::error::Error;
use crate::presets::Calibration;
use crate::study::fit;

/// Constants that the fit leaves alone. The all-to-all has measurements of its own.
/// Too few points have long prompts, or weights that are unpacked or offloaded, to tell what those cost.
const SET: [&str; 10] = [
    "placement",
    "attention_flops",
    "dequantization",
    "host_bandwidth",
    "link_softness",
    "direct_us",
    "direct_bandwidth",
    "bulk_us",
    "bulk_bandwidth",
    "nic_bandwidth",
];
/// Constants that are shares of a datasheet's peak, which nothing can exceed. The all-reduce's bandwidth is not among
/// them: it is stated for a ring, and a switch that sums moves fewer bytes than a ring.
const EFFICIENCIES: [&str; 7] =
    ["narrow_bandwidth", "narrow_gemm", "expert_bandwidth", "bandwidth", "gemm", "kv_bandwidth", "expert_gemm"];
/// The prefixes of the constants that no dense model uses. A dense model's slopes in them need not be measured.
const FOR_EXPERTS: [&str; 5] = ["overlap_", "expert_", "straggler_", "routing", "dp_layer"];
/// For each metric, the error at which a point counts half. It is near the scatter of repeated benchmarks.
const SCALES: [f64; 4] = [0.08, 0.14, 0.035, 0.045];
/// The weight of the prior on each squared logarithm. The prior pulls a factor to 1, and a base to where it started.
const PULL: f64 = 4.0;
/// The highest efficiency that is allowed, and the weight on the squared logarithm of any excess over it.
const CEILING: f64 = 0.95;
const CEILING_WEIGHT: f64 = 2e4;
/// Fleets of two pools scatter this many times as much as others, because their engines' settings are not known.
const POOLS_SCATTER: f64 = 3.0;
/// The change in a logarithm that is used to measure slopes. It is wide enough to step over a queue's noise.
const NUDGE: f64 = 0.06;

/// For each metric, the logarithm of predicted over measured.
type Residuals = [Option<f64>; 4];

/// The slopes of every point's residuals in every constant. A factor has its constant's slopes at
/// the points that it applies to throughout, so the cost hardly grows with the number of factors.
pub struct Slopes {
    /// Each fitted number's constant and factor.
    unknowns: Vec<(String, String)>,
    /// For each point, the unknowns that apply to it, with their slopes.
    rows: Vec<Vec<(usize, [f64; 4])>>,
}

fn residuals(point: &Measurement, calibration: &Calibration) -> Result<Residuals, Error> {
    let mut residuals = point.ratios(&point.predict(calibration)?).map(|ratio| ratio.map(f64::ln));
    // With two pools, measured TTFT holds seconds of routing and set-up that no step time explains.
    if point.has_prefill_pool() {
        residuals[0] = None;
        residuals.iter_mut().flatten().for_each(|residual| *residual /= POOLS_SCATTER);
    }
    Ok(residuals)
}

impl Slopes {
    pub fn measure(points: &[Measurement], calibration: &Calibration) -> Result<Self, Error> {
        let fitted = || calibration.0.iter().filter(|(name, _)| !SET.contains(&name.as_str()));
        let unknowns: Vec<(String, String)> = fitted()
            .flat_map(|(name, factors)| factors.keys().map(move |factor| (name.clone(), factor.clone())))
            .collect();
        let row = |point: &Measurement| {
            let (pools, here) = (point.tags(calibration)?, residuals(point, calibration)?);
            let slopes = |name: &str, factor: &str| {
                let there = residuals(point, &scaled(calibration, [(name, factor, NUDGE)]))?;
                let slope =
                    |metric: usize| there[metric].zip(here[metric]).map_or(0.0, |(there, here)| (there - here) / NUDGE);
                Ok::<[f64; 4], Error>(std::array::from_fn(slope))
            };
            let is_dense = pools[0].iter().any(|tag| tag == "dense");
            let mut row = Vec::new();
            for (name, _) in
                fitted().filter(|(name, _)| !(is_dense && FOR_EXPERTS.iter().any(|start| name.starts_with(start))))
            {
                let of_constant = slopes(name, "base")?;
                for (at, (_, factor)) in unknowns.iter().enumerate().filter(|(_, unknown)| unknown.0 == *name) {
                    match pools.iter().filter(|tags| Calibration::applies(factor, tags)).count() {
                        0 => {}
                        all if all == pools.len() => row.push((at, of_constant)),
                        _ => row.push((at, slopes(name, factor)?)),
                    }
                }
            }
            Ok(row)
        };
        Ok(Self { rows: points.par_iter().with_max_len(1).map(row).collect::<Result<_, Error>>()?, unknowns })
    }

    /// Improves on `start` for the `chosen` points, using these slopes throughout.
    /// A factor that none of those points has is reset to 1, since nothing is known about it.
    pub fn descend(
        &self,
        points: &[Measurement],
        chosen: &[usize],
        start: &Calibration,
        steps: usize,
    ) -> Result<Calibration, Error> {
        let mut best = start.clone();
        for (at, (name, factor)) in self.unknowns.iter().enumerate().filter(|(_, unknown)| unknown.1 != "base") {
            if !chosen.iter().any(|&point| self.rows[point].iter().any(|entry| entry.0 == at)) {
                best = scaled(&best, [(name.as_str(), factor.as_str(), -best.0[name][factor].ln())]);
            }
        }
        let problem = Problem::new(self, points, chosen, best);
        Ok(problem.calibration(&fit::minimize(&problem, self.unknowns.len(), steps)?))
    }
}

/// Multiplies factors by the exponentials of their changes.
fn scaled<'a>(calibration: &Calibration, changes: impl IntoIterator<Item = (&'a str, &'a str, f64)>) -> Calibration {
    let mut calibration = calibration.clone();
    for (name, factor, change) in changes {
        *calibration.0.get_mut(name).and_then(|factors| factors.get_mut(factor)).expect("the factor exists") *=
            change.exp();
    }
    calibration
}

/// The weight of each chosen point.
/// A small group counts for more than its share of the points, so that it is not drowned.
fn weights(points: &[Measurement], chosen: &[usize]) -> Vec<f64> {
    let size = |group: &str| points.iter().filter(|point| point.group == group).count() as f64;
    chosen
        .iter()
        .map(|&point| (points.len() as f64 / GROUPS.len() as f64 / size(&points[point].group)).sqrt())
        .collect()
}

/// The least-squares problem for the built-in constants. Its residuals are each chosen point's metrics, then each
/// unknown's distance from its prior, and then each efficiency's distance from the ceiling.
struct Problem<'a> {
    slopes: &'a Slopes,
    points: &'a [Measurement],
    chosen: &'a [usize],
    weights: Vec<f64>,
    start: Calibration,
    /// Sets of unknowns. The product of each set is an efficiency at some point.
    efficiencies: BTreeSet<Vec<usize>>,
}

impl<'a> Problem<'a> {
    fn new(slopes: &'a Slopes, points: &'a [Measurement], chosen: &'a [usize], start: Calibration) -> Self {
        let factors = |row: &[(usize, _)], name: &str| -> Vec<usize> {
            row.iter().map(|entry| entry.0).filter(|&at| slopes.unknowns[at].0 == name).collect()
        };
        let products = slopes.rows.iter().flat_map(|row| EFFICIENCIES.map(|name| factors(row, name)));
        let efficiencies = products.filter(|product| !product.is_empty()).collect();
        Self { slopes, points, chosen, weights: weights(points, chosen), start, efficiencies }
    }

    fn calibration(&self, logs: &[f64]) -> Calibration {
        let changes = self.slopes.unknowns.iter().zip(logs);
        scaled(&self.start, changes.map(|((name, factor), &log)| (name.as_str(), factor.as_str(), log)))
    }

    /// Applies `of_error` to each error with its scale and its point's weight, and `of_prior` to each prior with its
    /// weight.
    fn each(
        &self,
        residuals: &[f64],
        of_error: fn(f64, f64, f64) -> f64,
        of_prior: fn(f64, f64) -> f64,
    ) -> impl Iterator<Item = f64> {
        let (errors, priors) = residuals.split_at(self.chosen.len() * SCALES.len());
        let (pulls, ceilings) = priors.split_at(self.slopes.unknowns.len());
        let error = move |(at, &error): (usize, &f64)| {
            of_error(error, SCALES[at % SCALES.len()], self.weights[at / SCALES.len()])
        };
        let ceiling = move |&excess: &f64| of_prior(excess, if excess > 0.0 { CEILING_WEIGHT } else { 0.0 });
        let priors = pulls.iter().map(move |&pull| of_prior(pull, PULL)).chain(ceilings.iter().map(ceiling));
        errors.iter().enumerate().map(error).chain(priors)
    }
}

impl fit::Problem for Problem<'_> {
    fn residuals(&self, logs: &[f64]) -> Result<Vec<f64>, Error> {
        let (calibration, unknowns) = (self.calibration(logs), &self.slopes.unknowns);
        let errors = self.chosen.par_iter().with_max_len(4).map(|&point| residuals(&self.points[point], &calibration));
        let errors = errors.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().map(|error| error.unwrap_or(0.0));
        let log = |at: usize| calibration.0[&unknowns[at].0][&unknowns[at].1].ln();
        let pulls = (0..unknowns.len()).map(|at| if unknowns[at].1 == "base" { logs[at] } else { log(at) });
        let excess = |product: &Vec<usize>| product.iter().map(|&at| log(at)).sum::<f64>() - CEILING.ln();
        Ok(errors.chain(pulls).chain(self.efficiencies.iter().map(excess)).collect())
    }

    /// The slopes are measured once, and hold throughout.
    fn slopes(&self, logs: &[f64], _: &[f64]) -> Result<Vec<fit::Slopes>, Error> {
        let of_point = |&point: &usize| {
            let row = &self.slopes.rows[point];
            (0..SCALES.len()).map(move |metric| row.iter().map(|(at, slopes)| (*at, slopes[metric])).collect())
        };
        let pulls = (0..logs.len()).map(|at| vec![(at, 1.0)]);
        let ceilings = self.efficiencies.iter().map(|product| product.iter().map(|&at| (at, 1.0)).collect());
        Ok(self.chosen.iter().flat_map(of_point).chain(pulls).chain(ceilings).collect())
    }

    /// Errors have Cauchy's loss, in which a series that no constant explains has little pull.
    fn loss(&self, residuals: &[f64]) -> f64 {
        let of_error = |error: f64, scale: f64, weight: f64| weight * (error / scale).powi(2).ln_1p();
        self.each(residuals, of_error, |distance, weight| weight * distance.powi(2)).sum()
    }

    fn weights(&self, residuals: &[f64], _: bool) -> Vec<f64> {
        let of_error = |error: f64, scale: f64, weight: f64| weight / (scale.powi(2) + error.powi(2));
        self.each(residuals, of_error, |_, weight| weight).collect()
    }
}
