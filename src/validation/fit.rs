//! Fits the constants to measurements: damped Gauss–Newton on logarithms, with a robust loss.

use rayon::prelude::*;

use super::measurement::{GROUPS, Measurement};
use crate::algebra::solve;
use crate::cost::Calibration;
use crate::error::Error;

/// Constants that the fit leaves alone: the all-to-all has measurements of its own, and too few
/// points have long prompts, or weights that are unpacked or offloaded, to tell what those cost.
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
/// Shares of a datasheet's peak, which nothing can exceed. The all-reduce's is not one: it is
/// stated for a ring, and a switch that sums moves fewer bytes than that.
const EFFICIENCIES: [&str; 7] =
    ["narrow_bandwidth", "narrow_gemm", "expert_bandwidth", "bandwidth", "gemm", "kv_bandwidth", "expert_gemm"];
/// How the names of constants begin that no dense model has: its slopes in them need no measuring.
const FOR_EXPERTS: [&str; 5] = ["overlap_", "expert_", "straggler_", "routing", "dp_layer"];
/// For each metric, the error at which a point counts half, near the scatter of repeated benchmarks.
const SCALES: [f64; 4] = [0.08, 0.14, 0.035, 0.045];
/// How hard a factor is pulled to 1, and a base to where it started, for each squared logarithm.
const PULL: f64 = 4.0;
/// Fleets of two pools scatter so many times as much, as their engines' settings are not known.
const POOLS_SCATTER: f64 = 3.0;
/// The change of a logarithm by which slopes are measured: wide enough to step over a queue's noise.
const NUDGE: f64 = 0.06;

/// Logarithms of predicted over measured.
type Residuals = [Option<f64>; 4];

/// The slopes of every point's residuals in every constant. A factor has its constant's slopes at
/// the points that it applies to throughout, so the cost hardly grows with the number of factors.
pub struct Slopes {
    /// Each fitted number's constant and factor.
    unknowns: Vec<(String, String)>,
    /// By point, the unknowns that apply, with their slopes.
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

    /// Improves on `start` for the `chosen` points, with these slopes throughout. A factor that none
    /// of those points has is dropped to 1: nothing is known of it.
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
        let problem = Problem { slopes: self, chosen, weights: weights(points, chosen), start };
        let evaluate = |calibration: &Calibration| -> Result<Vec<Residuals>, Error> {
            chosen.par_iter().with_max_len(4).map(|&point| residuals(&points[point], calibration)).collect()
        };
        let (mut found, mut damping) = (evaluate(&best)?, 10.0);
        for _ in 0..steps {
            let changes = self.unknowns.iter().zip(problem.step(&best, &found, damping));
            let next = scaled(&best, changes.map(|((name, factor), change)| (name.as_str(), factor.as_str(), change)));
            let next_found = evaluate(&next)?;
            if problem.loss(&next, &next_found) < problem.loss(&best, &found) {
                (best, found, damping) = (next, next_found, damping / 2.0);
            } else {
                damping *= 6.0;
            }
        }
        Ok(best)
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

/// A small group counts for more than its share of the points, so that it is not drowned.
fn weights(points: &[Measurement], chosen: &[usize]) -> Vec<f64> {
    let size = |group: &str| points.iter().filter(|point| point.group == group).count() as f64;
    chosen
        .iter()
        .map(|&point| (points.len() as f64 / GROUPS.len() as f64 / size(&points[point].group)).sqrt())
        .collect()
}

struct Problem<'a> {
    slopes: &'a Slopes,
    chosen: &'a [usize],
    weights: Vec<f64>,
    start: &'a Calibration,
}

/// A term of the loss that is quadratic in the sum of some unknowns' logarithms.
struct Spring {
    unknowns: Vec<usize>,
    stretch: f64,
    stiffness: f64,
}

impl Problem<'_> {
    /// Cauchy's loss, in which a series that no constant explains has little pull.
    fn loss(&self, calibration: &Calibration, found: &[Residuals]) -> f64 {
        let of_point = |residuals: &Residuals| {
            residuals
                .iter()
                .zip(SCALES)
                .map(|(residual, scale)| (residual.unwrap_or(0.0) / scale).powi(2).ln_1p())
                .sum::<f64>()
        };
        found.iter().zip(&self.weights).map(|(residuals, weight)| weight * of_point(residuals)).sum::<f64>()
            + self.springs(calibration).iter().map(|spring| spring.stiffness * spring.stretch.powi(2)).sum::<f64>()
    }

    /// The pull on each unknown, and a stiff one on each efficiency that some point has above 1.
    fn springs(&self, calibration: &Calibration) -> Vec<Spring> {
        let unknowns = &self.slopes.unknowns;
        let log = |calibration: &Calibration, at: usize| calibration.0[&unknowns[at].0][&unknowns[at].1].ln();
        let rest = |at: usize| if unknowns[at].1 == "base" { log(self.start, at) } else { 0.0 };
        let pulls = (0..unknowns.len()).map(|at| Spring {
            unknowns: vec![at],
            stretch: log(calibration, at) - rest(at),
            stiffness: PULL,
        });
        let products = self.slopes.rows.iter().flat_map(|row| {
            EFFICIENCIES
                .map(|name| row.iter().map(|entry| entry.0).filter(|&at| unknowns[at].0 == name).collect::<Vec<_>>())
        });
        let ceilings = products.collect::<std::collections::BTreeSet<_>>().into_iter().map(|product| Spring {
            stretch: product.iter().map(|&at| log(calibration, at)).sum::<f64>() - 0.95_f64.ln(),
            unknowns: product,
            stiffness: 2e4,
        });
        pulls.chain(ceilings.filter(|ceiling| ceiling.stretch > 0.0)).collect()
    }

    /// The changes that minimize the loss if the slopes hold, by reweighted least squares.
    fn step(&self, calibration: &Calibration, found: &[Residuals], damping: f64) -> Vec<f64> {
        let size = self.slopes.unknowns.len();
        let mut changes = vec![0.0; size];
        let mut springs = self.springs(calibration);
        for _ in 0..12 {
            // Each row of the normal equations ends with its right-hand side.
            let mut system = vec![vec![0.0; size + 1]; size];
            let mut add = |slopes: &[(usize, f64)], residual: f64, weight: f64| {
                for &(row, slope) in slopes {
                    slopes.iter().for_each(|&(column, other)| system[row][column] += weight * slope * other);
                    system[row][size] -= weight * slope * residual;
                }
            };
            for ((&point, residuals), weight) in self.chosen.iter().zip(found).zip(&self.weights) {
                for (metric, residual) in
                    residuals.iter().enumerate().filter_map(|(metric, residual)| Some((metric, (*residual)?)))
                {
                    let slopes: Vec<(usize, f64)> =
                        self.slopes.rows[point].iter().map(|(at, slopes)| (*at, slopes[metric])).collect();
                    let expected = residual + slopes.iter().map(|(at, slope)| slope * changes[*at]).sum::<f64>();
                    add(&slopes, residual, weight / (SCALES[metric].powi(2) + expected.powi(2)));
                }
            }
            for spring in &springs {
                add(&spring.unknowns.iter().map(|&at| (at, 1.0)).collect::<Vec<_>>(), spring.stretch, spring.stiffness);
            }
            (0..size).for_each(|at| add(&[(at, 1.0)], 0.0, damping));
            changes = solve(system);
            // A ceiling that this step would break holds in the next try.
            let named = self
                .slopes
                .unknowns
                .iter()
                .zip(&changes)
                .map(|((name, factor), &change)| (name.as_str(), factor.as_str(), change));
            for mut spring in self.springs(&scaled(calibration, named)).into_iter().skip(size) {
                spring.stretch -= spring.unknowns.iter().map(|&at| changes[at]).sum::<f64>();
                if !springs.iter().skip(size).any(|known| known.unknowns == spring.unknowns) {
                    springs.push(spring);
                }
            }
        }
        changes
    }
}
