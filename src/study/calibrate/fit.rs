//! Chooses the unknowns that the benchmarks can tell apart, and fits their logarithms by damped Gauss–Newton.

use rayon::prelude::*;

use super::replay::Replay;
use super::unknowns::Unknowns;
use crate::algebra::{dot, solve};
use crate::cost::Tuning;
use crate::error::Error;

/// What is fitted of each run: the first of each list that it has, with the scatter of its logarithm about any
/// smooth model. A mean TTFT holds a cold server's first requests. ITL is never used: it is per chunk.
const TARGETS: [&[(&str, f64)]; 2] = [
    &[("ttft_p50", 0.08), ("ttft_mean", 0.2)],
    &[("tpot_mean", 0.03), ("tpot_p50", 0.03), ("e2e_mean", 0.03), ("e2e_p50", 0.04)],
];
/// The scatter that a run of so many requests has again, by luck.
const FEW_REQUESTS: f64 = 10.0;
/// The error in speed that no fit removes. Near capacity it is a large one in the wait, which then counts for less.
const SPEED_ERROR: f64 = 0.02;
/// The change of a logarithm by which slopes are measured: wide enough to step over a queue's noise.
const NUDGE: f64 = 0.1;
const MOST_ROUNDS: usize = 12;
/// An unknown is fitted only if the benchmarks alone fix its logarithm within this, and within four spreads.
const LOOSEST: f64 = 0.7;
/// The degrees of freedom of the prior, a Student's t: the start is mostly near, but once it is seen to be far
/// off, it holds little back.
const FREEDOM: f64 = 2.0;

pub struct Fit {
    pub unknowns: Unknowns,
    /// For those that are fitted.
    pub values: Vec<Option<f64>>,
}

impl Fit {
    pub fn new(unknowns: Unknowns, replays: &[&Replay]) -> Result<Self, Error> {
        let mut problem =
            Problem { unknowns: &unknowns, replays, chosen: (0..unknowns.each.len()).collect(), scales: Vec::new() };
        let start = vec![0.0; problem.chosen.len()];
        let slopes = problem.slopes(&start, &problem.residuals(&start)?)?;
        problem.scales = scales(replays, &slopes);
        problem.chosen = problem.distinct(&slopes);
        let values = problem.values(&problem.descend()?);
        Ok(Self { unknowns, values })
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

/// Its `logs` are those of the chosen unknowns over their starts.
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

    /// Logarithms of simulated over measured. A figure that the simulation lacks is far too late.
    fn residuals(&self, logs: &[f64]) -> Result<Vec<f64>, Error> {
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

    /// For each chosen unknown, those of all residuals.
    fn slopes(&self, logs: &[f64], here: &[f64]) -> Result<Vec<Vec<f64>>, Error> {
        let of_unknown = |at: usize| {
            let mut nudged = logs.to_vec();
            nudged[at] += NUDGE;
            Ok(self.residuals(&nudged)?.iter().zip(here).map(|(there, here)| (there - here) / NUDGE).collect())
        };
        (0..logs.len()).into_par_iter().map(of_unknown).collect()
    }

    /// Gram–Schmidt with pivoting: takes the unknown that would move the figures most in a way that
    /// those taken so far cannot, until none is left that the benchmarks can see.
    fn distinct(&self, slopes: &[Vec<f64>]) -> Vec<usize> {
        let scaled = |slopes: &Vec<f64>| slopes.iter().zip(&self.scales).map(|(slope, scale)| slope / scale).collect();
        let (mut rests, mut chosen): (Vec<Vec<f64>>, _) = (slopes.iter().map(scaled).collect(), Vec::new());
        loop {
            let length = |at: usize| dot(&rests[at], &rests[at]).sqrt();
            let spread = |at: usize| self.unknowns.each[at].spread;
            let seen = (0..rests.len()).filter(|&at| length(at) * LOOSEST.min(4.0 * spread(at)) > 1.0);
            let Some(best) = seen.max_by(|&a, &b| (length(a) * spread(a)).total_cmp(&(length(b) * spread(b)))) else {
                return chosen;
            };
            let unit: Vec<f64> = rests[best].iter().map(|entry| entry / length(best)).collect();
            for rest in &mut rests {
                let along = dot(rest, &unit);
                rest.iter_mut().zip(&unit).for_each(|(entry, unit)| *entry -= along * unit);
            }
            chosen.push(best);
        }
    }

    /// Grows with the square of a small error and in line with a large one, so that one odd run cannot drag the rest.
    fn loss(&self, logs: &[f64], residuals: &[f64]) -> f64 {
        residuals.iter().zip(&self.scales).map(|(residual, scale)| (residual / scale).hypot(1.0)).sum::<f64>()
            + (FREEDOM + logs.len() as f64) / 2.0 * (self.distance(logs) / FREEDOM).ln_1p()
    }

    /// From the start, in spreads, squared.
    fn distance(&self, logs: &[f64]) -> f64 {
        self.chosen.iter().zip(logs).map(|(&at, log)| (log / self.unknowns.each[at].spread).powi(2)).sum()
    }

    fn descend(&self) -> Result<Vec<f64>, Error> {
        let mut logs = vec![0.0; self.chosen.len()];
        let mut here = self.residuals(&logs)?;
        for _ in 0..MOST_ROUNDS {
            let (loss, changes) = (self.loss(&logs, &here), self.step(&logs, &here, &self.slopes(&logs, &here)?));
            let mut gain = 0.0;
            for share in [1.0, 0.5, 0.2] {
                let next: Vec<f64> = logs.iter().zip(&changes).map(|(log, change)| log + share * change).collect();
                let there = self.residuals(&next)?;
                gain = loss - self.loss(&next, &there);
                if gain > 0.0 {
                    (logs, here) = (next, there);
                    break;
                }
            }
            if gain < 0.05 {
                break;
            }
        }
        Ok(logs)
    }

    /// The changes that minimize the loss if the slopes hold, by reweighted least squares. None exceeds a factor of e.
    fn step(&self, logs: &[f64], here: &[f64], slopes: &[Vec<f64>]) -> Vec<f64> {
        let mut changes = vec![0.0; logs.len()];
        // The first pass is held back only a little, so that it can find a minimum far from the start.
        let mut stiffness = 0.1;
        for _ in 0..20 {
            let weight = |(at, scale): (usize, &f64)| {
                let expected =
                    here[at] + slopes.iter().zip(&changes).map(|(slopes, change)| slopes[at] * change).sum::<f64>();
                1.0 / (scale * scale.hypot(expected))
            };
            let weights: Vec<f64> = self.scales.iter().enumerate().map(weight).collect();
            let row = |(at, own): (usize, &Vec<f64>)| {
                let weighted: Vec<f64> = own.iter().zip(&weights).map(|(slope, weight)| slope * weight).collect();
                let pull = stiffness * self.unknowns.each[self.chosen[at]].spread.powi(-2);
                let mut row: Vec<f64> = slopes.iter().map(|other| dot(&weighted, other)).collect();
                row[at] += pull;
                row.push(-dot(&weighted, here) - pull * logs[at]);
                row
            };
            changes = solve(slopes.iter().enumerate().map(row).collect());
            let next: Vec<f64> = logs.iter().zip(&changes).map(|(log, change)| log + change).collect();
            stiffness = (FREEDOM + logs.len() as f64) / (FREEDOM + self.distance(&next));
        }
        changes.into_iter().map(|change| change.clamp(-1.0, 1.0)).collect()
    }
}
