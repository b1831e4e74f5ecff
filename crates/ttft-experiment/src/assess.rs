//! One assessment: the run's figures, the fleet's stability, the verdict on the objectives, the bill and the findings.

use ttft_sim::cluster::Setup;
use ttft_sim::record::Usage;
use ttft_sim::time::Nanos;

use crate::capacity::{Capacities, Utilization};
use crate::findings::{self, Finding, Observed};
use crate::metrics::{Attainment, Judgement, Objective, Summary, Throughput};
use crate::run::{Observer, Run, Start};
use crate::stability::{Evidence, State, Test};
use crate::steady::Ending;
use crate::verdict::{Effort, Slo, Stability, Verdict};
use crate::{Experiment, RunError, cost};

#[derive(Clone, Debug)]
pub struct Assessment {
    pub summary: Summary,
    pub findings: Vec<Finding>,
    /// What each provider did.
    pub usages: Vec<Usage>,
    /// The number of tasks that met a queue because of the burst test. See `Experiment::tasks_needed`.
    pub memory: u64,
}

/// Assesses experiments, and remembers the capacities that it measures for them.
#[derive(Default)]
pub struct Assessor {
    stepwise: bool,
    capacities: Capacities,
}

/// The figures of an experiment's requests, without a verdict.
pub fn measure(experiment: Experiment, stepwise: bool) -> Result<Summary, RunError> {
    let run = Run::new(experiment, Start::of(experiment, stepwise).0, stepwise, &mut ())?;
    let judgement = Judgement::none(run.collector.throughput_by_completion());
    Ok(run.collector.summarize(judgement))
}

impl Assessor {
    /// `stepwise` switches the engine's shortcuts off, and changes no result.
    pub fn new(stepwise: bool) -> Self {
        Self { stepwise, capacities: Capacities::default() }
    }

    pub fn is_stepwise(&self) -> bool {
        self.stepwise
    }

    /// The utilization that each of the first provider's pools would have, if that is known without a run.
    pub fn foresee(&self, setup: &Setup) -> Option<[f64; 2]> {
        Some(self.capacities.foresee(setup)?.of_pools(1.0))
    }

    pub fn assess(
        &self,
        experiment: Experiment,
        effort: Effort,
        observer: &mut dyn Observer,
    ) -> Result<Assessment, RunError> {
        let Experiment { setup, sampling, .. } = experiment;
        let steady_setups = if effort > Effort::Screen { steady_setups(experiment) } else { Vec::new() };
        let evidence = self.stability(experiment, &steady_setups, effort);
        let stability = evidence.as_ref().map_or(Stability::Stable, |evidence| evidence.stability);
        let (fullest, feedback, memory) =
            evidence.as_ref().map_or((0, None, 0), |its| (its.fullest, its.feedback, its.memory));

        let (mut saturated, mut mix) = (None, None);
        let (start, ending) = match evidence.map(|evidence| evidence.state) {
            Some(State::Warm(driver, ending)) if sampling.warms_up => (Start::Warm(driver), ending),
            Some(State::Behind(throughput, its_mix)) => {
                (saturated, mix) = (throughput, Some(its_mix));
                (Start::Idle, Ending::Behind)
            }
            _ => Start::of(experiment, self.stepwise),
        };
        let run = Run::new(experiment, start, self.stepwise, observer)?;
        let (counts, attainments) = (run.collector.counts(), run.collector.attainments());

        // The long run can only overturn a verdict that is good, or give rates that this run is too short for.
        let is_cut_off = counts.unfinished > 0;
        let lacks_rates = ending != Ending::Behind && (!completes_all(stability) || is_cut_off && sampling.warms_up);
        let may_miss_later = stability.lasts() && slo(attainments).is_some_and(|slo| slo != Slo::Missed);
        let form = match effort > Effort::Screen && (lacks_rates || may_miss_later) {
            true => experiment.long_run(run.collector.task_lifetime_s(), is_cut_off),
            false => None,
        };
        // The worst window of one run says nothing about that of another.
        let objectives: Vec<Objective> =
            experiment.objectives.iter().filter(|objective| objective.window == Nanos::NEVER).copied().collect();
        let long = match &form {
            Some((setup, sampling)) => {
                let experiment = Experiment { setup, sampling: *sampling, objectives: &objectives };
                Some(Run::new(experiment, Start::of(experiment, self.stepwise).0, self.stepwise, &mut ())?)
            }
            None => None,
        };
        let mut missed_later: Vec<Attainment> =
            long.iter().flat_map(|long| long.collector.attainments()).cloned().collect();
        missed_later.retain(|attainment| may_miss_later && attainment.is_missed_by_figure());
        let slo =
            slo(attainments).map(|own| if stability.lasts() && missed_later.is_empty() { own } else { Slo::Missed });

        let mix = mix.unwrap_or_else(|| run.collector.mix());
        let rate = setup.workload.mean_rate().unwrap_or_else(|| run.collector.tasks_a_second());
        let utilization = |(at, (provider, usage)): (usize, (_, &Usage))| match at == 0 || usage.attempts > 0 {
            true => self.capacities.utilization(setup, provider, rate, mix),
            false => Utilization::default(),
        };
        let utilizations: Vec<_> = setup.providers.iter().zip(&run.usages).enumerate().map(utilization).collect();
        let for_rates = long.as_ref().filter(|_| lacks_rates).unwrap_or(&run);
        let keeps_up =
            if experiment.has_long_run() { ending != Ending::Behind } else { utilizations[0].with(1.0) < 1.0 };
        let throughput = saturated.unwrap_or_else(|| throughput(for_rates, keeps_up));
        // A run that is cut off has paid for tokens of requests that it does not count.
        let billed = if is_cut_off { for_rates } else { &run };
        let judgement = Judgement {
            verdict: Verdict { stability: Some(stability), slo, misses_later: !missed_later.is_empty() },
            missed_later: missed_later.iter().filter_map(|attainment| attainment.class.clone()).collect(),
            throughput,
            warm_up: run.warm_up,
            end_s: sampling.counts_from.secs() + run.usages[0].seconds / f64::from(sampling.repeats),
            bill: cost::bill(billed, throughput, &utilizations),
        };
        let observed = Observed {
            experiment,
            usages: &run.usages,
            busiest: utilizations[0].busiest(),
            fullest,
            feedback,
            is_unsettled: ending == Ending::Unsettled,
            missed_later: missed_later.first(),
            refused_later: long.as_ref().map(|long| long.usages[0].rate_limited_share()),
        };
        let summary = run.collector.summarize(judgement);
        Ok(Assessment { findings: findings::of(&summary, &observed), summary, usages: run.usages, memory })
    }

    /// Tests the first of `setups` that is not overloaded, or else the last.
    fn stability<'a>(&self, experiment: Experiment<'a>, setups: &'a [Setup], effort: Effort) -> Option<Evidence<'a>> {
        let test = |setup| Test { setup, capacities: &self.capacities, effort, stepwise: self.stepwise }.run();
        if experiment.setup.is_stationary() {
            return Some(test(experiment.setup));
        }
        let (last, earlier) = setups.split_last()?;
        let keeps_up = |evidence: &Evidence| completes_all(evidence.stability);
        Some(earlier.iter().map(test).find(keeps_up).unwrap_or_else(|| test(last)))
    }
}

/// The steady traffic that stands for an open loop which varies: at its highest rate that lasts, and at its mean rate.
/// A peak above capacity is no overload, since its backlog drains afterwards. The run itself shows that backlog.
fn steady_setups(experiment: Experiment) -> Vec<Setup> {
    let workload = &experiment.setup.workload;
    let is_needed = experiment.has_long_run() && !experiment.setup.is_stationary();
    let Some((rate, mean)) = workload.rate().zip(workload.mean_rate()).filter(|_| is_needed) else { return Vec::new() };
    let peak = workload.curve.as_ref().map(|curve| rate * curve.highest_over(workload.duration.secs() / 20.0));
    peak.into_iter().chain([mean]).filter(|&rate| rate > 0.0).map(|rate| experiment.at_steady_rate(rate)).collect()
}

/// Whether a fleet completes what it is sent, so that even a short run shows its rates.
fn completes_all(stability: Stability) -> bool {
    matches!(stability, Stability::Stable | Stability::Metastable)
}

fn slo(attainments: &[Attainment]) -> Option<Slo> {
    attainments.iter().map(Attainment::slo).max()
}

/// A fleet that `keeps_up` with an open loop completes its requests at the rate at which they are sent.
fn throughput(run: &Run, keeps_up: bool) -> Throughput {
    let Experiment { setup, sampling, .. } = run.collector.experiment;
    let by_sending = run.collector.throughput_by_sending();
    match keeps_up && setup.workload.rate().is_some() && sampling.drains && by_sending.window_s > 0.0 {
        true => by_sending,
        false => run.collector.throughput_by_completion(),
    }
}
