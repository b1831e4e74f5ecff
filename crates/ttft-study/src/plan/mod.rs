//! The smallest fleet that meets the objectives, or the highest rate that a fleet holds.

mod bracket;
mod candidates;
mod cheaper;
mod curves;
mod designs;
mod estimate;
mod hourly;
mod margins;
mod screen;
mod search;
mod steady;
#[cfg(test)]
mod tests;

pub use candidates::{edits as layout_edits, possible_layouts};
pub use cheaper::Cheaper;
pub use hourly::Stretch;
use margins::margins;
pub use margins::{Margins, ModelRange};
use rayon::prelude::*;
pub use screen::{Progress, Watcher};
use search::{Edge, Search};
use steady::Judge;
pub use steady::{may_hold, tightest};
use ttft_sim::cluster::ReasoningPolicy;
use ttft_sim::time::Nanos;

use super::{Runner, Trial};
use ttft_experiment::metrics::{Clock, MeanParts, Verdict};
use ttft_scenario::{Edit, Scenario, Single};
use ttft_text::error::Error;
use ttft_text::warning::{Code, Warning};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sought {
    Replicas,
    Rate,
}

/// What a plan chooses among, beside the scenario's own points.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Choices {
    Given,
    Layouts,
    /// Engines, layouts, limits, routers, and one pool or two.
    Designs,
}

/// So many of the best candidates get a curve.
const MOST_CURVES: usize = 6;

#[derive(Clone, Copy)]
pub struct Question {
    pub sought: Sought,
    pub choices: Choices,
    /// Whether the best candidates are also simulated from idle to full, for a picture.
    pub wants_curves: bool,
    /// The number of replicas in each pool that are taken to be dead.
    pub down: Option<u32>,
    /// If given, the plan also finds a fleet for each stretch of this length.
    pub every: Option<Nanos>,
}

pub struct Plan {
    pub sought: Sought,
    /// Whether costs are in dollars an hour, rather than in GPUs.
    pub is_priced: bool,
    /// Each question's candidates, the best first.
    pub questions: Vec<Vec<Candidate>>,
    /// The index of the question that has the most expensive answer, or no answer.
    pub hardest: usize,
    pub answer: Answer,
    /// What the search for the hardest question did, if there was one.
    pub search: Option<Progress>,
    pub warnings: Vec<Warning>,
}

pub struct Candidate {
    pub params: toml::Table,
    pub fate: Fate,
    /// The fleets that were tried for this candidate.
    pub tried: Vec<Trial>,
    pub curve: Vec<Trial>,
}

pub enum Fate {
    Holds(Box<Trial>),
    /// No fleet meets the objectives. The trial shows the floor that the candidate cannot get below.
    Unreachable(Box<Trial>),
    Unfit(String),
}

/// What is known about the hardest question's best candidate.
pub enum Answer {
    Fleet(Box<Margins>),
    /// The objective that is missed, and the parts of the wait at its percentile.
    /// The wait ends at the first token, or at the answer's first token.
    Floor(Box<(Verdict, MeanParts)>),
}

pub fn plan(scenario: &Scenario, question: Question, runner: &Runner, watch: Watcher) -> Result<Plan, Error> {
    let sought = question.sought;
    let keys = if sought == Sought::Rate { &["workload.rate"][..] } else { &["fleet.replicas", "prefill.replicas"] };
    let mut rivals = candidates::by_question(scenario, keys, question.choices == Choices::Layouts)?;
    let (mut searches, engine) = (Vec::new(), screen::own_engine(&rivals[0][0]));
    for rivals in rivals.iter_mut().filter(|_| question.choices == Choices::Designs) {
        let (finalists, progress) = screen::finalists(rivals, question, runner, watch)?;
        *rivals = finalists;
        searches.push(progress);
    }
    let search = |at: usize, single: &Single| {
        search(single, question, runner, searches.get(at).map_or([0; 2], |found| found.least_for(single)))
    };
    let searched: Vec<Vec<_>> = rivals
        .par_iter()
        .enumerate()
        .map(|(at, rivals)| rivals.par_iter().with_max_len(1).map(|single| search(at, single)).collect())
        .collect();
    let mut searched =
        searched.into_iter().map(|rivals| rivals.into_iter().collect()).collect::<Result<Vec<Vec<_>>, _>>()?;
    if let Some(at) = searched.iter().position(|rivals| rivals.iter().all(|(candidate, _)| candidate.trial().is_none()))
    {
        return Err(rivals[at][0].scenario.sole().expect_err("it did not fit before"));
    }

    let trials = || searched.iter().flatten().filter_map(|(candidate, _)| candidate.trial());
    let is_priced = trials().all(|trial| trial.usd_per_hour().is_some());
    let autoscales =
        rivals.iter().flatten().any(|single| !candidates::without_autoscaling(&single.scenario).is_empty());
    let warnings = warnings(trials(), is_priced, autoscales);
    let rank = |candidate: &Candidate| {
        let ((fate, cost, strain), trial) = (candidate.rank(sought, is_priced), candidate.trial());
        let is_design = question.choices == Choices::Designs && fate == 0;
        (fate, cost, trial.filter(|_| is_design).map(|trial| screen::upheaval(trial, &engine)), strain)
    };
    let by_rank = |a: &Candidate, b: &Candidate| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal);
    searched.iter_mut().for_each(|rivals| rivals.sort_by(|a, b| by_rank(&a.0, &b.0)));
    let hardest = (0..searched.len()).max_by(|&a, &b| by_rank(&searched[a][0].0, &searched[b][0].0)).unwrap_or(0);
    let answer = match &searched[hardest][0] {
        (Candidate { fate: Fate::Holds(trial), .. }, Some(search)) => {
            let schedule = question.every.map(|every| hourly::schedule(&search.judge, every)).transpose()?;
            let may_be_cheaper = question.choices == Choices::Given && sought == Sought::Replicas;
            // The cheaper layout is only a hint, so the plan stands even if that cannot be simulated.
            let cheaper = || may_be_cheaper.then(|| cheaper::cheaper(trial, &search.judge).ok()?).flatten();
            let (margins, cheaper) = rayon::join(|| margins(trial, search, sought), cheaper);
            Answer::Fleet(Margins { schedule: schedule.unwrap_or_default(), cheaper, ..margins? }.into())
        }
        (candidate, _) => Answer::Floor(floor(candidate.trial().expect("some candidate fits"), runner)?.into()),
    };
    for (candidate, search) in searched[hardest].iter_mut().take(if question.wants_curves { MOST_CURVES } else { 0 }) {
        if let Some((trial, search)) = candidate.trial().zip(search.as_ref()) {
            candidate.curve = curves::curve(&search.judge, trial)?;
        }
    }
    let with_trials = |(candidate, search): (Candidate, Option<Search>)| Candidate {
        tried: search.map_or(Vec::new(), |search| search.tried),
        ..candidate
    };
    let questions = searched.into_iter().map(|rivals| rivals.into_iter().map(with_trials).collect()).collect();
    Ok(Plan { sought, is_priced, questions, hardest, answer, search: searches.into_iter().nth(hardest), warnings })
}

/// Plans one candidate. No pool is tried with fewer replicas than `fewest`.
fn search<'a>(
    single: &Single,
    question: Question,
    runner: &'a Runner,
    fewest: [u32; 2],
) -> Result<(Candidate, Option<Search<'a>>), Error> {
    let candidate = |fate| Candidate { params: single.params.clone(), fate, tried: Vec::new(), curve: Vec::new() };
    let sought = question.sought;
    let judge = match Judge::new(candidates::fixed(&single.scenario, question)?, runner) {
        Ok(judge) => judge,
        Err(error) => {
            return Ok((candidate(Fate::Unfit(error.unfit_reason().map(String::from).ok_or(error.clone())?)), None));
        }
    };
    candidates::check_objectives(&single.scenario, &judge.given)?;
    if sought == Sought::Rate && !judge.given.setup.workload.rate().is_some_and(f64::is_finite) {
        let remedy = "give workload.rate, or a trace whose requests are spread over time";
        return Err(single.scenario.refuse("workload", "--max-rate needs a rate to raise", remedy));
    }
    question.every.map_or(Ok(()), |every| hourly::check(&judge, every))?;
    let replicas = if sought == Sought::Rate {
        judge.given.setup.primary().replicas()
    } else {
        [0, 1].map(|at| judge.least()[at].max(fewest[at]))
    };
    let mut search = Search::new(judge);
    let fate = match search.edge(sought, replicas)? {
        Edge::Holds(trial) => Fate::Holds(trial),
        Edge::Floor(trial) => Fate::Unreachable(trial),
    };
    Ok((candidate(fate), Some(search)))
}

/// The objective that is missed, and the parts of its wait. Parts end at the first readable token. So for an objective
/// on the answer, the trial is run again with the reasoning hidden, which makes that token the answer's first.
fn floor(trial: &Trial, runner: &Runner) -> Result<(Verdict, MeanParts), Error> {
    let (verdict, setup) = (tightest(trial), &trial.resolved.setup);
    if !matches!(verdict.clock, Clock::Ttfat | Clock::E2e) || setup.hides_reasoning() && setup.summaries().is_none() {
        return Ok((verdict.clone(), verdict.ttft_parts));
    }
    let patient = [
        Edit::Reasoning(ReasoningPolicy::Hide),
        Edit::EndlessPatience,
        Edit::FirstByteTimeout(Nanos::NEVER),
        Edit::IdleTimeout(Nanos::NEVER),
        Edit::FallbackAfter(Nanos::NEVER),
    ];
    let hidden = runner.run(trial.scenario.with(&patient)?)?;
    let same = hidden.summary().slo.iter().find(|other| other.objective() == verdict.objective());
    Ok((verdict.clone(), same.unwrap_or(verdict).ttft_parts))
}

fn warnings<'a>(trials: impl Iterator<Item = &'a Trial>, is_priced: bool, autoscales: bool) -> Vec<Warning> {
    let points: Vec<_> = trials.map(|trial| &trial.resolved).collect();
    let lets_decode_crawl = points.iter().any(|point| {
        let is_about_decode = |clock| matches!(clock, Clock::Ttfat | Clock::Tpot | Clock::E2e);
        point.setup.workload.contents.has_reasoning()
            && !point.objectives.iter().any(|objective| is_about_decode(objective.clock))
    });
    let gpu = |at: usize| points[at].subjects[0].deployed.as_ref().map(|deployed| &deployed.gpu);
    let price = |at: usize| points[at].setup.primary().pool.gpu_hour_price.filter(|_| is_priced);
    let warnings = [
        (
            autoscales,
            Code::AutoscaleOff,
            "A plan is for a fleet of fixed size, so the autoscaler was left out. Its answer is what autoscale.max must reach; --hourly gives a schedule, and `ttft run` shows what the autoscaler does.",
        ),
        (
            lets_decode_crawl,
            Code::NoDecodeObjective,
            "Requests reason, but [slo] has no objective on ttfat, tpot or e2e. So a fleet passes even if its decode crawls. Add one, such as ttfat = { p95 = \"60s\" }.",
        ),
        (
            (0..points.len()).any(|at| gpu(at) != gpu(0)) && (0..points.len()).all(|at| price(at) == price(0)),
            Code::NoPrice,
            "The candidates have different GPUs but no prices of their own, and so are ranked by how many they take. Give each a hardware.price_per_gpu_hour, in [cases], to rank them by cost.",
        ),
    ];
    warnings
        .into_iter()
        .filter(|warning| warning.0)
        .map(|(_, code, message)| Warning::new(code, message.to_owned()))
        .collect()
}

impl Plan {
    pub fn chosen(&self) -> &Candidate {
        &self.questions[self.hardest][0]
    }

    /// A fleet's cost, in dollars an hour or in GPUs. Under `--max-rate`, the cost is divided by the request rate.
    pub fn cost(&self, trial: &Trial) -> f64 {
        cost(trial, self.sought, self.is_priced)
    }

    /// Whether the model's error cannot tell a candidate from the `best` of its rivals. Their costs then differ by
    /// less than their median errors in token time together. Candidates of one deployment share their error.
    pub fn is_tied(&self, candidate: &Candidate, best: &Candidate) -> bool {
        let (Fate::Holds(own), Fate::Holds(best)) = (&candidate.fate, &best.fate) else { return false };
        let is_same = own.resolved.subjects[0].settings == best.resolved.subjects[0].settings;
        let error = own.point.trust.error_pct.tpot_p50.hypot(best.point.trust.error_pct.tpot_p50) / 100.0;
        !std::ptr::eq(own, best)
            && self.cost(own) <= self.cost(best) * if is_same || error.is_nan() { 1.0 } else { 1.0 + error }
    }
}

fn cost(trial: &Trial, sought: Sought, is_priced: bool) -> f64 {
    let fleet = trial.usd_per_hour().filter(|_| is_priced).unwrap_or(trial.summary().gpus as f64);
    fleet / trial.resolved.setup.workload.rate().filter(|_| sought == Sought::Rate).unwrap_or(1.0)
}

impl Candidate {
    pub fn trial(&self) -> Option<&Trial> {
        match &self.fate {
            Fate::Holds(trial) | Fate::Unreachable(trial) => Some(trial),
            Fate::Unfit(_) => None,
        }
    }

    /// The key that sorts candidates. Candidates that hold come first, by cost and then by latency.
    /// Unreachable ones follow, with the nearest first. Candidates that do not fit come last.
    fn rank(&self, sought: Sought, is_priced: bool) -> (u8, f64, f64) {
        match &self.fate {
            Fate::Holds(trial) => (0, cost(trial, sought, is_priced), tightest(trial).strain()),
            Fate::Unreachable(trial) => (1, 0.0, tightest(trial).strain()),
            Fate::Unfit(_) => (2, 0.0, 0.0),
        }
    }
}
