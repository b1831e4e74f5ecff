//! Runs every point of a scenario, in parallel.

mod capacity;
mod results;
mod warnings;

use std::collections::BTreeMap;

use rayon::prelude::*;
pub use results::{Point, Results};

use crate::error::Error;
use crate::metrics::{Collector, Gaps, Record, Summary};
use crate::scenario::{Resolved, Scenario};
use crate::sim::{Findings, simulate};
use crate::trust::Trust;
use crate::workload::Arrivals;

/// How to run a scenario. No option changes a result.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Threads to use; by default, one for each core.
    pub jobs: Option<usize>,
    /// Use the plain reference engine, which visits every sequence at every step.
    pub stepwise: bool,
}

/// Follows a run from the threads that do it.
pub trait Observer: Sync {
    /// Whether `repeat_done` is to get the records.
    fn wants_records(&self) -> bool {
        false
    }

    /// A point's repeats end in order. The records are those that count, in order of arrival.
    fn repeat_done(&self, _point: usize, _repeat: u32, _records: &[Record]) -> Result<(), Error> {
        Ok(())
    }
}

impl Observer for () {}

impl Scenario {
    /// Simulates every point. Nothing is written.
    pub fn run(&self, options: Options) -> Result<Results, Error> {
        run(self, &self.points()?, options, &())
    }
}

pub fn threads(options: Options) -> Result<rayon::ThreadPool, Error> {
    const MOST: usize = 1024;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(options.jobs.unwrap_or(0).min(MOST)).build();
    pool.map_err(|cause| Error::system(format!("cannot start threads: {cause}")))
}

pub fn run(
    scenario: &Scenario,
    points: &[Resolved],
    options: Options,
    observer: &dyn Observer,
) -> Result<Results, Error> {
    let identities: Vec<String> = points.iter().map(|point| capacity::identity(&point.setup)).collect();
    let distinct: BTreeMap<&String, &Resolved> = identities.iter().zip(points).collect();
    let (capacities, runs): (BTreeMap<_, _>, Vec<_>) = threads(options)?.join(
        || {
            distinct
                .par_iter()
                .map(|(&identity, point)| (identity, capacity::seconds_per_request(&point.setup)))
                .collect()
        },
        || {
            let points = points.par_iter().with_max_len(1).enumerate();
            points.map(|(index, point)| run_point(scenario, index, point, options.stepwise, observer)).collect()
        },
    );

    let points = points.iter().zip(&identities).zip(runs).map(|((point, identity), run)| {
        let (summary, findings) = run?;
        Ok(judge(point, summary, findings, capacities[identity]))
    });
    Ok(Results::new(scenario.name(), points.collect::<Result<_, Error>>()?))
}

/// Adds what takes the replicas' capacity, in seconds for each request, and says how far to trust it all.
fn judge(point: &Resolved, mut summary: Summary, findings: Findings, capacity: f64) -> Point {
    let setup = &point.setup;
    summary.utilization = capacity::utilization(setup, &summary, capacity);
    let is_open = !matches!(setup.workload.arrivals, Arrivals::Closed { .. });
    if is_open
        && setup.workload.drain
        && summary.utilization < warnings::OVERLOADED
        && summary.throughput_by_sending.window_s > 0.0
    {
        summary.throughput = summary.throughput_by_sending;
    }
    let trust = Trust::judge(&point.subject, setup, &summary, findings);
    summary.warnings = warnings::diagnose(&summary, setup, findings);
    summary.warnings.extend(trust.warning().into_iter().chain(point.warnings.iter().cloned()));
    Point { params: point.params().clone(), summary, trust }
}

/// A point's figures, but for its utilization and its warnings.
pub fn run_point(
    scenario: &Scenario,
    index: usize,
    point: &Resolved,
    stepwise: bool,
    observer: &dyn Observer,
) -> Result<(Summary, Findings), Error> {
    let setup = &point.setup;
    let mut collector = Collector::new(&setup.workload);
    let mut gaps = Gaps::new(setup.workload.warmup);
    let mut findings = Findings::default();
    let keep = observer.wants_records();
    for repeat in 0..setup.repeats {
        let mut records = Vec::new();
        let found = simulate(setup, repeat, stepwise, &mut gaps, |record| {
            if collector.add(&record) && keep {
                records.push(record);
            }
        });
        let found = found.map_err(|problem| scenario.locate(&problem, point))?;
        findings.merge(found);
        collector.end_repeat();
        records.sort_unstable_by_key(|record| record.id);
        observer.repeat_done(index, repeat, &records)?;
    }
    Ok((collector.summarize(gaps.stats(), &point.objectives, setup.gpus()), findings))
}
