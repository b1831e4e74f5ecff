//! `plan --search`: from many designs to the few that are planned in full.
//!
//! Designs are taken in the order of their estimates. Each gets one short trial of the largest fleet that costs no more
//! than the best so far, and is dropped if that fails. The best then have their limits and routers varied.

use std::ops::ControlFlow;

use rayon::prelude::*;

use super::designs::{self, Design};
use super::estimate::Demand;
use super::search::Search;
use super::steady::{Judge, Size, holds, tightest};
use super::{Question, Sought, candidates};
use crate::load::OVERLOADED;
use crate::{Runner, Trial};
use ttft_scenario::Single;
use ttft_text::error::Error;

/// So many designs are tried at a time, whatever the number of threads, so that every machine finds the same.
const WAVE: usize = 2;
const TUNED: usize = 2;
const FINALISTS: usize = 3;
/// Two pools get this much room in their first trial, since the estimate only guesses their best proportion.
const ROOM_FOR_TWO_POOLS: f64 = 1.15;
/// A prefill pool is taken to meet its objective at this share of its capacity.
const PREFILL_LOAD: f64 = 0.7;

/// How far a search has come.
#[derive(Clone, Default)]
pub struct Progress {
    /// The designs that were weighed, those that the estimate could not rule out so far, and those that were simulated.
    pub weighed: usize,
    pub open: usize,
    pub simulated: usize,
    /// The best design's `params`, and its fleet.
    pub best: Option<(toml::Table, Trial)>,
    /// The `params` of the scenario's own design, among the finalists.
    pub own: Option<toml::Table>,
    pub is_interrupted: bool,
    /// Each finalist's `params`, and the fleet that short trials found for it.
    fleets: Vec<(toml::Table, [u32; 2])>,
}

/// Is told of a search's progress, and may stop it.
pub type Watcher<'a> = &'a (dyn Fn(&Progress) -> ControlFlow<()> + Sync);

pub struct Screen<'a> {
    pub runner: &'a Runner,
    pub is_priced: bool,
    /// The scenario's own engine, which wins a tie.
    pub engine: &'a str,
}

/// The designs that are worth a full plan. `rivals` are the scenario's own points for one question.
pub fn finalists(
    rivals: &[Single],
    question: Question,
    runner: &Runner,
    watch: Watcher,
) -> Result<(Vec<Single>, Progress), Error> {
    let (mut progress, mut own, mut open, mut demands) = (Progress::default(), Vec::new(), Vec::new(), Vec::new());
    for (at, rival) in rivals.iter().enumerate() {
        let given = Single { scenario: candidates::fixed(&rival.scenario, question)?, ..rival.clone() };
        let roomy = candidates::roomy(&given.scenario, "--search")?;
        candidates::check_objectives(&given.scenario, &roomy)?;
        demands.push(Demand::of(&roomy));
        let (designs, weighed) = designs::all(&given, &roomy, &demands[at])?;
        progress.weighed += weighed + 1;
        open.extend(designs.into_iter().map(|design| (design, at)));
        own.extend(Design::new(given, &demands[at]).map(|design| (design, at)));
    }
    let is_priced = open.iter().chain(&own).all(|(design, _)| design.pools().all(|pool| pool.gpu_hour_price.is_some()));
    let screen = Screen { runner, is_priced, engine: &own_engine(&rivals[0]) };
    let by_estimate =
        |a: &(Design, usize), b: &(Design, usize)| a.0.least_cost(is_priced).total_cmp(&b.0.least_cost(is_priced));
    own.sort_by(by_estimate);
    open.extend(own.iter().cloned());
    open.sort_by(by_estimate);
    let hopeful = open.first().map(|(design, _)| design.single.clone());

    let mut held: Vec<(Design, usize, Trial)> = Vec::new();
    while !open.is_empty() && !progress.is_interrupted {
        let cap = held.first().map(|(design, _, trial)| design.cost_of(trial.replicas(), is_priced));
        let wave: Vec<_> = open.drain(..WAVE.min(open.len())).collect();
        progress.simulated += wave.len();
        let tried =
            wave.into_par_iter().map(|(design, at)| Ok(screen.fleet(&design, cap)?.map(|trial| (design, at, trial))));
        held.extend(tried.collect::<Result<Vec<_>, Error>>()?.into_iter().flatten());
        let best = screen.rank(&mut held);
        open.retain(|(design, _)| design.least_cost(is_priced) <= best);
        progress.report(&held, open.len(), watch);
    }
    let mut tuned: Vec<_> = held.drain(..TUNED.min(held.len())).map(|found| (found.0.variations(), found)).collect();
    while tuned.iter().any(|(variations, _)| !variations.is_empty()) && !progress.is_interrupted {
        progress.simulated += tuned.iter().filter(|(variations, _)| !variations.is_empty()).count();
        tuned.par_iter_mut().try_for_each(|(variations, (design, at, trial))| {
            let varied = variations.pop().map(|edit| design.single.with(&[edit])).transpose()?;
            let Some(varied) = varied.and_then(|single| Design::new(single, &demands[*at])) else { return Ok(()) };
            let cost = design.cost_of(trial.replicas(), is_priced);
            let cheaper = screen.fleet(&varied, Some(0.999 * cost))?;
            if let Some(cheaper) = cheaper.filter(|own| varied.cost_of(own.replicas(), is_priced) < cost) {
                (*design, *trial) = (varied, cheaper);
            }
            Ok::<_, Error>(())
        })?;
        let mut so_far: Vec<_> = tuned.iter().map(|(_, found)| found.clone()).collect();
        screen.rank(&mut so_far);
        progress.report(&so_far, tuned.iter().map(|(variations, _)| variations.len()).sum(), watch);
    }
    held.extend(tuned.into_iter().map(|(_, found)| found));
    screen.rank(&mut held);

    progress.fleets = held.iter().map(|(design, _, trial)| (design.single.params.clone(), trial.replicas())).collect();
    let most = if progress.is_interrupted { 1 } else { FINALISTS };
    let mut finalists: Vec<Single> = held.into_iter().take(most).map(|(design, ..)| design.single).collect();
    finalists.extend(hopeful.filter(|_| finalists.is_empty()));
    // The scenario's own design shows what the search has gained. If nothing can hold, it shows why.
    let own =
        own.into_iter().next().map(|(design, _)| design.single).or(finalists.is_empty().then(|| rivals[0].clone()));
    if let Some(own) = own.filter(|_| !progress.is_interrupted || finalists.is_empty()) {
        progress.own = Some(own.params.clone());
        finalists.extend(finalists.iter().all(|other| other.params != own.params).then_some(own));
    }
    Ok((finalists, progress))
}

pub fn own_engine(given: &Single) -> String {
    given.scenario.given("engine.kind").and_then(toml::Value::as_str).unwrap_or("vllm").to_owned()
}

/// What a design asks of its user beyond its cost: two pools to run, and another `engine` to learn.
pub fn upheaval(trial: &Trial, engine: &str) -> [bool; 2] {
    [trial.replicas()[1] > 0, trial.resolved.subjects[0].engine != engine]
}

impl Progress {
    /// The fleet that a finalist's full plan starts from. Short trials err by less than a fifth.
    pub fn least_for(&self, finalist: &Single) -> [u32; 2] {
        let found = self.fleets.iter().find(|(params, _)| *params == finalist.params);
        found.map_or([0; 2], |(_, fleet)| fleet.map(|replicas| replicas * 4 / 5))
    }

    fn report(&mut self, held: &[(Design, usize, Trial)], open: usize, watch: Watcher) {
        (self.open, self.best) =
            (open, held.first().map(|(design, _, trial)| (design.single.params.clone(), trial.clone())));
        self.is_interrupted = watch(self).is_break();
    }
}

impl Screen<'_> {
    /// Sorts by cost, then by how much the user would have to change, and then by latency, and returns the lowest cost.
    fn rank(&self, held: &mut [(Design, usize, Trial)]) -> f64 {
        let key = |(design, _, trial): &(Design, usize, Trial)| {
            (design.cost_of(trial.replicas(), self.is_priced), upheaval(trial, self.engine), tightest(trial).strain())
        };
        held.sort_by(|a, b| key(a).partial_cmp(&key(b)).unwrap_or(std::cmp::Ordering::Equal));
        held.first().map_or(f64::INFINITY, |best| key(best).0)
    }

    /// A design's smallest fleet by short trials, or `None` if no fleet that costs about `cap` or less holds.
    pub fn fleet(&self, design: &Design, cap: Option<f64>) -> Result<Option<Trial>, Error> {
        let judge = Judge::new(design.single.scenario.clone(), self.runner)?.brief();
        let (least, mut search) = (judge.least(), Search::new(judge));
        if let Some(cap) = cap {
            let size = Size { replicas: self.largest(design, cap), load: 1.0 };
            let is_swamped = |loads: [f64; 2]| loads.iter().any(|&load| load >= OVERLOADED);
            let is_too_small = size.replicas.iter().zip(least).any(|(&count, least)| count < least);
            if is_too_small || search.judge.foresee(size)?.is_some_and(is_swamped) || !holds(&search.run(size)?) {
                return Ok(None);
            }
        }
        Ok(search.rough_edge(Sought::Replicas, least)?.held())
    }

    /// The largest fleet within a cost. Two pools share it in the proportion of their estimates.
    fn largest(&self, design: &Design, cap: f64) -> [u32; 2] {
        match (&design.unit_costs(self.is_priced)[..], &design.needs[..]) {
            (&[decode, prefill], [for_decode, for_prefill]) => {
                let (cap, own) = (ROOM_FOR_TWO_POOLS * cap, prefill * for_prefill.replicas / PREFILL_LOAD);
                let prefills = (cap * own / (own + decode * for_decode.replicas) / prefill).round().max(1.0);
                let decodes = ((cap - prefills * prefill) / decode).floor();
                [decodes as u32, ((cap - decodes * decode) / prefill) as u32]
            }
            (costs, _) => [(cap / costs[0] + 1e-9) as u32, 0],
        }
    }
}
