//! Chooses the unknowns that the benchmarks can tell apart, and fits their logarithms.

use nalgebra::DVector;
use rayon::prelude::*;

use super::replay::Replay;
use super::unknowns::Unknowns;
use crate::fit::{self, Slopes};
use ttft_formats::tuning::Tuning;
use ttft_text::error::Error;

/// The figures that are fitted. From each list, the fit takes the first figure that a run has.
/// The number is the scatter of the figure's logarithm about any smooth model.
/// A mean TTFT includes a cold server's first requests. ITL is never used, because it is measured per chunk.
const TARGETS: [&[(&str, f64)]; 2] = [
    &[("ttft_p50", 0.08), ("ttft_mean", 0.2)],
    &[("tpot_mean", 0.03), ("tpot_p50", 0.03), ("e2e_mean", 0.03), ("e2e_p50", 0.04)],
];
/// In a run of this many requests, sampling error is as large as the scatter in `TARGETS`.
const FEW_REQUESTS: f64 = 10.0;
/// The relative error in speed that no fit removes.
/// Near capacity it causes a large error in the wait, so the wait counts for less there.
const SPEED_ERROR: f64 = 0.02;
/// The change in a logarithm that is used to measure slopes. It is wide enough to step over a queue's noise.
const NUDGE: f64 = 0.1;
const MOST_ROUNDS: usize = 12;
/// An unknown is fitted only if the benchmarks alone fix its logarithm to within this distance, and to within four
/// times its spread.
const LOOSEST: f64 = 0.7;
/// The degrees of freedom of the prior, which is a Student's t. The starting values are usually close.
/// Once the benchmarks show that they are far off, the heavy tail hardly holds the fit back.
const FREEDOM: f64 = 2.0;

pub struct Fit {
    pub unknowns: Unknowns,
    /// The fitted value of each unknown, or `None` for an unknown that was not fitted.
    pub values: Vec<Option<f64>>,
    /// What the fit has minimized.
    pub loss: f64,
}

impl Fit {
    pub fn new(unknowns: Unknowns, replays: &[&Replay]) -> Result<Self, Error> {
        let mut problem =
            Problem { unknowns: &unknowns, replays, chosen: (0..unknowns.each.len()).collect(), scales: Vec::new() };
        let start = vec![0.0; problem.chosen.len()];
        let slopes = problem.error_slopes(&start, &problem.errors(&start)?)?;
        problem.scales = scales(replays, &slopes);
        problem.chosen = problem.distinct(&slopes);
        let (logs, loss) = fit::minimize(&problem, problem.chosen.len(), MOST_ROUNDS)?;
        Ok(Self { values: problem.values(&logs), loss, unknowns })
    }

    pub fn tuning(&self) -> Tuning {
        self.unknowns.tuning(&self.values)
    }
}

fn targets(replay: &Replay) -> impl Iterator<Item = (&'static str, f64)> {
    TARGETS
        .iter()
        .filter_map(|list| list.iter().copied().find(|(name, _)| replay.benchmark.measured_ms.contains_key(*name)))
}

/// The error to expect in each residual.
fn scales(replays: &[&Replay], slopes: &[Vec<f64>]) -> Vec<f64> {
    let scatters = replays.iter().flat_map(|replay| {
        targets(replay).map(|(_, scatter)| scatter * (1.0 + FEW_REQUESTS / replay.benchmark.completed as f64).sqrt())
    });
    let amplified =
        |at: usize| SPEED_ERROR * (slopes.iter().map(|slopes| slopes[at]).sum::<f64>().abs() - 1.0).max(0.0);
    scatters.enumerate().map(|(at, scatter)| scatter.hypot(amplified(at))).collect()
}

/// The least-squares problem of a fit. Each of its `logs` is the logarithm of a chosen unknown over its starting value.
struct Problem<'a> {
    unknowns: &'a Unknowns,
    replays: &'a [&'a Replay],
    chosen: Vec<usize>,
    scales: Vec<f64>,
}

impl Problem<'_> {
    fn values(&self, logs: &[f64]) -> Vec<Option<f64>> {
        let mut values = vec![None; self.unknowns.each.len()];
        self.chosen.iter().zip(logs).for_each(|(&at, log)| values[at] = Some(self.unknowns.each[at].start * log.exp()));
        values
    }

    /// The logarithm of simulated over measured, for each target.
    /// A figure that the simulation lacks gets a large error, as if it were far too late.
    fn errors(&self, logs: &[f64]) -> Result<Vec<f64>, Error> {
        let tuning = self.unknowns.tuning(&self.values(logs));
        let of_run = |replay: &&Replay| {
            let figures = replay.predict(Some(&tuning))?;
            let residual = |(name, _)| {
                Some((figures[name] / replay.benchmark.measured_ms[name]).ln()).filter(|log| log.is_finite())
            };
            Ok(targets(replay).map(|target| residual(target).unwrap_or(10.0)).collect())
        };
        Ok(self.replays.par_iter().map(of_run).collect::<Result<Vec<Vec<f64>>, Error>>()?.concat())
    }

    /// For each chosen unknown, the slopes of all errors.
    fn error_slopes(&self, logs: &[f64], here: &[f64]) -> Result<Vec<Vec<f64>>, Error> {
        let of_unknown = |at: usize| {
            let mut nudged = logs.to_vec();
            nudged[at] += NUDGE;
            Ok(self.errors(&nudged)?.iter().zip(here).map(|(there, here)| (there - here) / NUDGE).collect())
        };
        (0..logs.len()).into_par_iter().map(of_unknown).collect()
    }

    /// Chooses the unknowns to fit, by Gram–Schmidt with pivoting. Each round takes the unknown that moves the figures
    /// most in a way that those already taken cannot. The choice ends when the benchmarks can see none of the rest.
    fn distinct(&self, slopes: &[Vec<f64>]) -> Vec<usize> {
        let scaled = |slopes: &Vec<f64>| DVector::from_fn(slopes.len(), |at, _| slopes[at] / self.scales[at]);
        let (mut rests, mut chosen): (Vec<DVector<f64>>, _) = (slopes.iter().map(scaled).collect(), Vec::new());
        loop {
            let length = |at: usize| rests[at].norm();
            let spread = |at: usize| self.unknowns.each[at].spread;
            let seen = (0..rests.len()).filter(|&at| length(at) * LOOSEST.min(4.0 * spread(at)) > 1.0);
            let Some(best) = seen.max_by(|&a, &b| (length(a) * spread(a)).total_cmp(&(length(b) * spread(b)))) else {
                return chosen;
            };
            let unit = rests[best].normalize();
            rests.iter_mut().for_each(|rest| *rest -= &unit * rest.dot(&unit));
            chosen.push(best);
        }
    }

    /// The squared distance of these logarithms from the start, in spreads.
    fn distance(&self, logs: &[f64]) -> f64 {
        self.chosen.iter().zip(logs).map(|(&at, log)| (log / self.unknowns.each[at].spread).powi(2)).sum()
    }
}

/// The residuals are the errors, and then the logarithms themselves, which the prior pulls to 0.
impl fit::Problem for Problem<'_> {
    fn residuals(&self, logs: &[f64]) -> Result<Vec<f64>, Error> {
        Ok([&self.errors(logs)?, logs].concat())
    }

    fn slopes(&self, logs: &[f64], here: &[f64]) -> Result<Vec<Slopes>, Error> {
        let by_unknown = self.error_slopes(logs, here)?;
        let of_error = |error: usize| by_unknown.iter().map(|slopes| slopes[error]).enumerate().collect();
        Ok((0..self.scales.len()).map(of_error).chain((0..logs.len()).map(|at| vec![(at, 1.0)])).collect())
    }

    /// The loss is quadratic in a small error and linear in a large one, so one odd run cannot drag the rest.
    fn loss(&self, residuals: &[f64]) -> f64 {
        let (errors, logs) = residuals.split_at(self.scales.len());
        errors.iter().zip(&self.scales).map(|(error, scale)| (error / scale).hypot(1.0)).sum::<f64>()
            + (FREEDOM + logs.len() as f64) / 2.0 * (self.distance(logs) / FREEDOM).ln_1p()
    }

    fn weights(&self, residuals: &[f64], is_first_pass: bool) -> Vec<f64> {
        let (errors, logs) = residuals.split_at(self.scales.len());
        // The first pass is held back only a little, so that it can find a minimum far from the start.
        let stiffness =
            if is_first_pass { 0.1 } else { (FREEDOM + logs.len() as f64) / (FREEDOM + self.distance(logs)) };
        let of_errors = errors.iter().zip(&self.scales).map(|(&error, scale)| 1.0 / (scale * scale.hypot(error)));
        of_errors.chain(self.chosen.iter().map(|&at| stiffness * self.unknowns.each[at].spread.powi(-2))).collect()
    }
}
