//! Everything that runs many simulations: a scenario's points in parallel, plans, explanations and comparisons.

mod bill;
pub mod calibrate;
mod capacity;
pub mod compare;
pub mod course;
pub mod explain;
pub mod fit;
mod in_order;
#[cfg(test)]
mod invariants;
mod judge;
mod lasting;
mod load;
pub mod plan;
mod recovery;
mod results;
mod sampling;
mod trial;
pub mod trust;
mod warnings;

use std::borrow::Cow;

use capacity::{Capacities, Utilization};
use in_order::InOrder;
use rayon::prelude::*;
pub use results::{PackedPoint, Point, Results};
pub use trial::{Runner, Trial};
use ttft_sim::cluster::{Gauges, simulate};
use ttft_sim::interrupt;
use ttft_sim::record::{Gaps, Record, Usage};

use ttft_experiment::metrics::{Collector, Stats, Summary};
use ttft_scenario::{Resolved, Scenario};
use ttft_text::error::Error;

/// How to run a scenario. No option changes a result.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The number of threads to use. The default is one for each core.
    pub jobs: Option<usize>,
    /// Switches off the engine's two shortcuts, the cohort and fast-forward. The run is slower and gives the same
    /// results. It uses the same scheduler, so it is not an independent reference engine.
    pub stepwise: bool,
}

impl Options {
    #[doc(hidden)]
    pub fn new(jobs: Option<usize>, stepwise: bool) -> Self {
        Self { jobs, stepwise }
    }
}

/// How hard a fleet is tested beyond its own run. A plan's answer is tested thoroughly.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rigour {
    Quick,
    Thorough,
}

/// Follows a run from the threads that do it.
pub trait Observer: Sync {
    /// Whether `records` is to be called.
    fn wants_records(&self) -> bool {
        false
    }

    /// Receives the next records of counted requests, in order of arrival.
    /// A point's repeats come in order, and each repeat causes at least one call.
    fn records(&self, _point: usize, _repeat: u32, _records: &[Record]) -> Result<(), Error> {
        Ok(())
    }

    fn repeat_done(&self) {}
}

impl Observer for () {}

pub fn threads(options: Options) -> Result<rayon::ThreadPool, Error> {
    const MOST: usize = 1024;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(options.jobs.unwrap_or(0).min(MOST));
    pool.start_handler(interrupt::heirs())
        .build()
        .map_err(|cause| Error::system(format!("cannot start threads: {cause}")))
}

pub fn run(
    scenario: &Scenario,
    points: &[Resolved],
    options: Options,
    observer: &dyn Observer,
) -> Result<Results, Error> {
    let capacities = Capacities::default();
    let judged: Vec<Result<Point, Error>> = threads(options)?.install(|| {
        let points = points.par_iter().with_max_len(1).enumerate();
        let evaluate = |(index, point): (usize, &Resolved)| {
            let judged = evaluate(scenario, index, point, options.stepwise, observer, &capacities)?;
            let mut judged = in_the_long_run(judged, scenario, point, &capacities, Rigour::Quick)?;
            judged.trust.verdict_flips = trust::would_flip(&judged, scenario, point, &capacities);
            Ok(judged)
        };
        points.map(evaluate).collect()
    });
    Ok(Results::new(scenario.name(), judged.into_iter().collect::<Result<_, _>>()?))
}

/// Runs one point, and judges it.
fn evaluate(
    scenario: &Scenario,
    index: usize,
    point: &Resolved,
    stepwise: bool,
    observer: &dyn Observer,
    capacities: &Capacities,
) -> Result<Point, Error> {
    // An overloaded fleet has no steady state, so it gets no lead-in.
    let is_swamped = || capacities.foresee(&point.setup).is_some_and(|load| load.with(1.0) >= load::OVERLOADED);
    let mut point = Cow::Borrowed(point);
    let is_swamped = point.setup.workload.leads_in && !load::may_shed(&point.setup) && is_swamped();
    if is_swamped {
        point.to_mut().setup.workload.leads_in = false;
    }
    let (summary, usages) = run_point(scenario, index, &point, stepwise, observer)?;
    let providers = point.setup.providers.iter().zip(&usages).enumerate();
    let utilizations: Vec<Utilization> = providers
        .map(|(at, (provider, usage))| match at == 0 || usage.attempts > 0 {
            true => capacities.utilization(&point.setup, provider, &summary),
            false => Utilization::default(),
        })
        .collect();
    Ok(judge::judge(&point, summary, &usages, &utilizations, is_swamped))
}

/// Adds what the point's own run is too short to show: the steady state of its traffic, and whether the fleet
/// recovers from a push.
fn in_the_long_run(
    mut judged: Point,
    scenario: &Scenario,
    point: &Resolved,
    capacities: &Capacities,
    rigour: Rigour,
) -> Result<Point, Error> {
    let summary = &mut judged.summary;
    if let Some(steady) = lasting::point(point, summary, rigour) {
        lasting::amend(
            summary,
            &point.setup.workload,
            &evaluate(scenario, 0, &steady, false, &(), capacities)?.summary,
        );
        summary.miss_if_overloaded();
    }
    if let Some(warning) = recovery::diagnose(summary, &point.setup, rigour) {
        summary.warnings.insert(0, warning);
    }
    if point.setup.workload.has_rate() {
        summary.miss_if_overloaded();
    }
    Ok(judged)
}

/// The figures of a point's requests, and what each provider did.
pub fn run_point(
    scenario: &Scenario,
    index: usize,
    point: &Resolved,
    stepwise: bool,
    observer: &dyn Observer,
) -> Result<(Summary, Vec<Usage>), Error> {
    let setup = &point.setup;
    let mut collector = Collector::new(&setup.workload);
    let mut gaps = Gaps::new(setup.workload.warmup);
    let mut usages = Vec::new();
    for repeat in 0..setup.repeats {
        let mut in_order =
            observer.wants_records().then(|| InOrder::new(|records| observer.records(index, repeat, records)));
        let used = simulate(setup, repeat, stepwise, &mut gaps, &mut Gauges::none(), &mut |record| {
            let counts = collector.add(record);
            in_order.iter_mut().for_each(|in_order| in_order.add(record, counts));
        });
        let used = used.map_err(|error| scenario.locate(error, point))?;
        match repeat {
            0 => usages = used,
            _ => usages.iter_mut().zip(&used).for_each(|(usage, used): (&mut Usage, _)| usage.merge(used)),
        }
        collector.end_repeat();
        in_order.map_or(Ok(()), InOrder::finish)?;
        observer.repeat_done();
    }
    Ok((collector.summarize(Stats::of_gaps(gaps), &point.objectives, setup.follows_script()), usages))
}
