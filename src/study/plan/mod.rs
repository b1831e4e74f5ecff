//! The smallest fleet that meets the objectives, or the highest rate that a fleet holds.

mod bracket;
mod candidates;
mod search;
mod steady;

use rayon::prelude::*;
use search::{Edge, Search};
use steady::{Judge, Size};
pub use steady::{may_hold, tightest};

use super::{Bench, Trial};
use crate::error::Error;
use crate::metrics::{Clock, MeanParts, Verdict, Warning};
use crate::scenario::{Scenario, Single};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sought {
    Replicas,
    Rate,
}

pub struct Plan {
    pub sought: Sought,
    /// Whether costs are in dollars an hour, rather than in GPUs.
    pub is_priced: bool,
    /// Each question's candidates, the best first.
    pub questions: Vec<Vec<Candidate>>,
    /// The question whose answer is dearest, or that has none.
    pub hardest: usize,
    pub answer: Answer,
    pub warnings: Vec<Warning>,
}

pub struct Candidate {
    pub params: toml::Table,
    pub fate: Fate,
    /// The fleets that were tried for it.
    pub tried: Vec<Trial>,
}

pub enum Fate {
    Holds(Box<Trial>),
    /// The trial shows its floor.
    Unreachable(Box<Trial>),
    Unfit(String),
}

/// What is known about the hardest question's best candidate.
pub enum Answer {
    Fleet(Box<Margins>),
    /// The objective that is missed, and the parts of the wait for the first token or answer token at its percentile.
    Floor(Box<(Verdict, MeanParts)>),
}

#[derive(Default)]
pub struct Margins {
    pub one_fewer: Option<Trial>,
    /// The highest load that its replicas hold, of an open loop; and whether even more may hold.
    pub highest: Option<Trial>,
    pub is_unbounded: bool,
    /// The share by which steps are slowed, and what is sought if they are; nothing if then no fleet holds.
    pub if_slower: Option<(f64, Option<Trial>)>,
}

pub fn plan(scenario: &Scenario, sought: Sought, all_layouts: bool, bench: &Bench) -> Result<Plan, Error> {
    let key = if sought == Sought::Rate { "workload.rate" } else { "fleet.replicas" };
    let rivals = candidates::by_question(scenario, key, all_layouts)?;
    let searched: Vec<Vec<_>> = rivals
        .par_iter()
        .map(|rivals| rivals.par_iter().with_max_len(1).map(|single| search(single, sought, bench)).collect())
        .collect();
    let mut searched =
        searched.into_iter().map(|rivals| rivals.into_iter().collect()).collect::<Result<Vec<Vec<_>>, _>>()?;
    if let Some(at) = searched.iter().position(|rivals| rivals.iter().all(|(candidate, _)| candidate.trial().is_none()))
    {
        return Err(rivals[at][0].scenario.sole().expect_err("it did not fit before"));
    }

    let trials = || searched.iter().flatten().filter_map(|(candidate, _)| candidate.trial());
    let is_priced = trials().all(|trial| trial.usd_per_hour().is_some());
    let warnings = warnings(trials(), is_priced);
    let rank = |candidate: &Candidate| candidate.rank(sought, is_priced);
    let by_rank = |a: &Candidate, b: &Candidate| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal);
    searched.iter_mut().for_each(|rivals| rivals.sort_by(|a, b| by_rank(&a.0, &b.0)));
    let hardest = (0..searched.len()).max_by(|&a, &b| by_rank(&searched[a][0].0, &searched[b][0].0)).unwrap_or(0);
    let answer = match &searched[hardest][0] {
        (Candidate { fate: Fate::Holds(trial), .. }, Some(search)) => {
            Answer::Fleet(margins(trial, search, sought)?.into())
        }
        (candidate, _) => Answer::Floor(floor(candidate.trial().expect("some candidate fits"), bench)?.into()),
    };
    let with_trials = |(candidate, search): (Candidate, Option<Search>)| Candidate {
        tried: search.map_or(Vec::new(), |search| search.tried),
        ..candidate
    };
    let questions = searched.into_iter().map(|rivals| rivals.into_iter().map(with_trials).collect()).collect();
    Ok(Plan { sought, is_priced, questions, hardest, answer, warnings })
}

fn search<'a>(single: &Single, sought: Sought, bench: &'a Bench) -> Result<(Candidate, Option<Search<'a>>), Error> {
    let candidate = |fate| Candidate { params: single.params.clone(), fate, tried: Vec::new() };
    let judge = match Judge::new(single.scenario.clone(), bench) {
        Ok(judge) => judge,
        Err(error) => {
            return Ok((candidate(Fate::Unfit(error.unfit_reason().map(String::from).ok_or(error.clone())?)), None));
        }
    };
    if judge.given.objectives.is_empty() {
        return Err(single.scenario.refuse(
            "slo",
            "a plan needs an objective",
            "add one under [slo], such as ttft = { p95 = \"2s\" }",
        ));
    }
    if sought == Sought::Rate && !judge.given.setup.workload.rate().is_some_and(f64::is_finite) {
        let remedy = "give workload.rate, or a trace whose requests are spread over time";
        return Err(single.scenario.refuse("workload", "--max-rate needs a rate to raise", remedy));
    }
    let (replicas, mut search) = (judge.given.setup.primary().replicas, Search::new(judge));
    let fate = match search.edge(sought, if sought == Sought::Rate { replicas } else { 1 })? {
        Edge::Holds(trial) => Fate::Holds(trial),
        Edge::Floor(trial) => Fate::Unreachable(trial),
    };
    Ok((candidate(fate), Some(search)))
}

fn margins(chosen: &Trial, search: &Search, sought: Sought) -> Result<Margins, Error> {
    let replicas = chosen.replicas();
    let held = |edge| if let Edge::Holds(trial) = edge { Some(*trial) } else { None };
    // One in ten of the measurements near it has a larger error.
    let error = Some(chosen.point.trust.error_pct.tpot_p90 / 100.0).filter(|error| error.is_finite());
    let if_slower = || {
        let slowed = |error: f64| Search::new(search.judge.slowed(1.0 + error)).edge(sought, replicas);
        error.map(|error| slowed(error).map(|edge| (error, held(edge)))).transpose()
    };
    if sought == Sought::Rate {
        return Ok(Margins { if_slower: if_slower()?, is_unbounded: search.is_unbounded, ..Margins::default() });
    }
    let one_fewer = || match search.tried.iter().find(|trial| trial.replicas() + 1 == replicas) {
        None if replicas > chosen.resolved.setup.primary().loading.prewarmed.max(1) => {
            search.judge.clone().run(Size { replicas: replicas - 1, load: 1.0 }).map(Some)
        }
        tried => Ok(tried.cloned()),
    };
    let highest = || {
        let mut raised = Search::new(search.judge.clone());
        let is_open = chosen.resolved.setup.workload.rate().is_some_and(f64::is_finite);
        let edge = is_open.then(|| raised.highest_load(replicas, Some(chosen))).transpose()?;
        Ok::<_, Error>((edge.and_then(held), raised.is_unbounded))
    };
    let (highest, (if_slower, one_fewer)) = rayon::join(highest, || (if_slower(), one_fewer()));
    let (highest, is_unbounded) = highest?;
    Ok(Margins { one_fewer: one_fewer?, highest, is_unbounded, if_slower: if_slower? })
}

/// Parts end at the first readable token. With the reasoning hidden, that is the answer's first.
fn floor(trial: &Trial, bench: &Bench) -> Result<(Verdict, MeanParts), Error> {
    let verdict = tightest(trial);
    if !matches!(verdict.clock, Clock::Ttfat | Clock::E2e) || trial.resolved.setup.hides_reasoning() {
        return Ok((verdict.clone(), verdict.ttft_parts));
    }
    let patient = [
        "reasoning.policy=hide",
        "client.first_byte_timeout=none",
        "gateway.idle_timeout=none",
        "gateway.fallback_after=none",
    ];
    let hidden = bench.run(trial.scenario.with(&patient)?)?;
    let same = hidden.summary().slo.iter().find(|other| other.objective() == verdict.objective());
    Ok((verdict.clone(), same.unwrap_or(verdict).ttft_parts))
}

fn warnings<'a>(trials: impl Iterator<Item = &'a Trial>, is_priced: bool) -> Vec<Warning> {
    let points: Vec<_> = trials.map(|trial| &trial.resolved).collect();
    let lets_decode_crawl = points.iter().any(|point| {
        let is_about_decode = |clock| matches!(clock, Clock::Ttfat | Clock::Tpot | Clock::E2e);
        point.setup.workload.contents.has_reasoning()
            && !point.objectives.iter().any(|objective| is_about_decode(objective.clock))
    });
    let gpu = |at: usize| points[at].subjects[0].deployed.as_ref().map(|deployed| &deployed.gpu);
    let price = |at: usize| points[at].setup.primary().gpu_hour_price.filter(|_| is_priced);
    let warnings = [
        (
            lets_decode_crawl,
            "no_decode_objective",
            "Requests reason, but [slo] has no objective on ttfat, tpot or e2e. So a fleet passes even if its decode crawls. Add one, such as ttfat = { p95 = \"60s\" }.",
        ),
        (
            (0..points.len()).any(|at| gpu(at) != gpu(0)) && (0..points.len()).all(|at| price(at) == price(0)),
            "no_price",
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

    /// An hour's dollars or the GPUs; under `--max-rate`, for each request a second.
    pub fn cost(&self, trial: &Trial) -> f64 {
        cost(trial, self.sought, self.is_priced)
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

    /// The cheapest first, and of those the quickest; then those that come nearest; then those that do not fit.
    fn rank(&self, sought: Sought, is_priced: bool) -> (u8, f64, f64) {
        match &self.fate {
            Fate::Holds(trial) => (0, cost(trial, sought, is_priced), tightest(trial).strain()),
            Fate::Unreachable(trial) => (1, 0.0, tightest(trial).strain()),
            Fate::Unfit(_) => (2, 0.0, 0.0),
        }
    }
}
