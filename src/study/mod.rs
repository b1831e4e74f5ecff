//! All that runs many simulations: every point of a scenario, in parallel; and plans, explanations and comparisons.

mod bill;
pub mod calibrate;
mod capacity;
pub mod compare;
pub mod course;
pub mod explain;
mod in_order;
pub mod plan;
mod results;
mod sampling;
mod trial;
mod warnings;

use capacity::{Capacities, Utilization};
use in_order::InOrder;
use rayon::prelude::*;
pub use results::{Point, Results};
pub use trial::{Bench, Trial};

use crate::error::Error;
use crate::metrics::{Collector, Gaps, Record, Summary, Usage};
use crate::scenario::{Resolved, Scenario};
use crate::sim::{Gauges, simulate};
use crate::trust::Trust;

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
    /// Whether `records` is to be called.
    fn wants_records(&self) -> bool {
        false
    }

    /// Some more of those that count, in order of arrival. A point's repeats come in order, each at least once.
    fn records(&self, _point: usize, _repeat: u32, _records: &[Record]) -> Result<(), Error> {
        Ok(())
    }

    fn repeat_done(&self) {}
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
    let capacities = Capacities::default();
    let judged: Vec<_> = threads(options)?.install(|| {
        let points = points.par_iter().with_max_len(1).enumerate();
        points.map(|(index, point)| evaluate(scenario, index, point, options.stepwise, observer, &capacities)).collect()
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
    let (summary, usages) = run_point(scenario, index, point, stepwise, observer)?;
    let providers = point.setup.providers.iter().zip(&usages).enumerate();
    let utilizations: Vec<Utilization> = providers
        .map(|(at, (provider, usage))| match at == 0 || usage.attempts > 0 {
            true => capacities.utilization(&point.setup, provider, &summary),
            false => Utilization::default(),
        })
        .collect();
    Ok(judge(point, summary, &usages, &utilizations))
}

/// Adds what depends on the utilization and on the providers, and says how far to trust it all.
fn judge(point: &Resolved, mut summary: Summary, usages: &[Usage], utilizations: &[Utilization]) -> Point {
    let setup = &point.setup;
    // A prompt that is too long takes no time in the measurement of capacity, either.
    let taken = |usage: &Usage| {
        (usage.attempts - usage.refused.total() + usage.refused.too_long) as f64 / summary.requests.offered as f64
    };
    let loads: Vec<f64> =
        utilizations.iter().zip(usages).map(|(utilization, usage)| utilization.with(taken(usage).min(1.0))).collect();
    summary.utilization = utilizations[0].with(1.0);
    let load_warnings = warnings::load(&summary, setup, &loads, utilizations);
    let keeps_up = summary.utilization.is_finite() && load_warnings.iter().all(|warning| warning.code != "overloaded");
    if keeps_up
        && setup.workload.rate().is_some()
        && setup.workload.drain
        && summary.throughput_by_sending.window_s > 0.0
    {
        summary.throughput = summary.throughput_by_sending;
    }
    summary.set_goodput_rates();
    let pools = setup.primary().pools().zip(&usages[0].pools).zip(utilizations[0].of_pools(1.0));
    summary.pools =
        pools.map(|((pool, used), load)| bill::pool(&summary, pool, used, usages[0].seconds, load)).collect();
    let busiest = summary.pools[utilizations[0].busiest()];
    (summary.bound, summary.step_shares) = (busiest.bound, busiest.step_shares);
    bill::settle(&mut summary, setup, usages, &loads);
    summary.gpus = summary.providers[0].gpus;

    let trust = |provider: usize| Trust::judge(point, provider, &summary, &usages[provider]);
    let (own, mut warnings) = (trust(0), [load_warnings, warnings::diagnose(&summary, setup, usages)].concat());
    warnings.extend(sampling::diagnose(&summary, setup, keeps_up || setup.workload.rate().is_none()));
    for provider in (0..usages.len()).filter(|&provider| provider == 0 || usages[provider].attempts > 0) {
        let new: Vec<_> = trust(provider).warnings.into_iter().filter(|warning| !warnings.contains(warning)).collect();
        warnings.extend(new);
    }
    summary.warnings = [warnings, point.warnings.clone()].concat();
    Point { params: point.params().clone(), summary, trust: own }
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
    let mut usages = vec![Usage::default(); setup.providers.len()];
    for repeat in 0..setup.repeats {
        let mut in_order =
            observer.wants_records().then(|| InOrder::new(|records| observer.records(index, repeat, records)));
        let used = simulate(setup, repeat, stepwise, &mut gaps, &mut Gauges::none(), &mut |record| {
            let counts = collector.add(record);
            in_order.iter_mut().for_each(|in_order| in_order.add(record, counts));
        });
        let used = used.map_err(|problem| scenario.locate(&problem, point))?;
        usages.iter_mut().zip(&used).for_each(|(usage, used)| usage.merge(used));
        collector.end_repeat();
        in_order.map_or(Ok(()), InOrder::finish)?;
        observer.repeat_done();
    }
    Ok((collector.summarize(gaps.stats(), &point.objectives, setup.follows_script()), usages))
}
