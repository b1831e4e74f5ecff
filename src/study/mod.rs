//! Runs every point of a scenario, in parallel.

mod capacity;
mod results;

use std::collections::BTreeMap;

use rayon::prelude::*;
pub use results::{Point, Results};

use crate::error::Error;
use crate::metrics::{Collector, Gaps, Record, Summary, diagnose};
use crate::scenario::{Resolved, Scenario};
use crate::sim::{Findings, simulate};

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

pub fn threads(options: Options) -> Result<rayon::ThreadPool, Error> {
    const MOST: usize = 1024;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(options.jobs.unwrap_or(0).min(MOST)).build();
    pool.map_err(|cause| Error::Io(format!("error: cannot start threads: {cause}")))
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
            points.map(|(index, point)| run_point(scenario, index, point, options, observer)).collect()
        },
    );

    let points = points.iter().zip(&identities).zip(runs).map(|((point, identity), run)| {
        let (mut summary, findings) = run?;
        summary.utilization = capacity::utilization(&point.setup, &summary, capacities[identity]);
        summary.warnings = diagnose(&summary, &point.setup, findings);
        summary.warnings.extend(point.warnings.iter().cloned());
        Ok(Point::new(point.params().clone(), summary))
    });
    Ok(Results::new(scenario.name(), points.collect::<Result<_, Error>>()?))
}

fn run_point(
    scenario: &Scenario,
    index: usize,
    point: &Resolved,
    options: Options,
    observer: &dyn Observer,
) -> Result<(Summary, Findings), Error> {
    let setup = &point.setup;
    let mut collector = Collector::new(setup);
    let mut gaps = Gaps::new(setup.workload.warmup);
    let mut findings = Findings { kv_full_batch: None };
    let keep = observer.wants_records();
    for repeat in 0..setup.repeats {
        let mut records = Vec::new();
        let found = simulate(setup, repeat, options.stepwise, &mut gaps, |record| {
            if collector.add(&record) && keep {
                records.push(record);
            }
        });
        let found = found.map_err(|problem| scenario.locate(&problem, point))?;
        findings.kv_full_batch = findings.kv_full_batch.max(found.kv_full_batch);
        collector.end_repeat();
        records.sort_unstable_by_key(|record| record.id);
        observer.repeat_done(index, repeat, &records)?;
    }
    Ok((collector.summarize(gaps.stats(), &point.objectives), findings))
}
