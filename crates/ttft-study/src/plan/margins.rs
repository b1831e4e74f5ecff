//! What lies around a plan's fleet: a replica fewer, a higher load, one pool for two, and the ends of the model's error.

use ttft_sim::cost::Pace;

use super::search::{Edge, Search};
use super::steady::{Judge, Size};
use super::{Cheaper, Sought, Stretch};
use crate::Trial;
use ttft_text::error::Error;
use ttft_text::warning::Code;

#[derive(Default)]
pub struct Margins {
    /// For each pool, the trial with one replica fewer in that pool.
    pub one_fewer: [Option<Trial>; 2],
    /// For an open loop, the trial at the highest load that the fleet holds; and whether an even higher load may hold.
    pub highest: Option<Trial>,
    pub is_unbounded: bool,
    /// Whether the fleet fails to recover from a push at the next higher rate that was tried.
    pub is_at_cliff: bool,
    pub model_range: Option<ModelRange>,
    /// For a fleet of two pools, the smallest single pool that holds, in the layout of either.
    /// The inner `None` means that no single pool holds.
    pub colocated: Option<Option<Trial>>,
    pub schedule: Vec<Stretch>,
    pub cheaper: Option<Cheaper>,
}

/// The plan's answers at the two ends of the model's error.
pub struct ModelRange {
    pub pace: Pace,
    /// The answer if steps are faster by that pace. It is `None` only by chance, since faster steps meet any objective.
    pub faster: Option<Trial>,
    /// The answer if steps are slower, or `None` if no fleet holds then.
    pub slower: Option<Trial>,
}

pub fn margins(chosen: &Trial, search: &Search, sought: Sought) -> Result<Margins, Error> {
    let replicas = chosen.replicas();
    let model_range =
        || chosen.point.trust.slower.map(|pace| model_range(&search.judge, sought, replicas, pace)).transpose();
    if sought == Sought::Rate {
        let rate = |trial: &Trial| trial.resolved.setup.workload.rate().unwrap_or(0.0);
        let next =
            search.tried.iter().filter(|trial| rate(trial) > rate(chosen)).min_by(|a, b| rate(a).total_cmp(&rate(b)));
        let is_at_cliff = next.is_some_and(|trial| trial.summary().warns_of(&[Code::Cliff]));
        return Ok(Margins {
            model_range: model_range()?,
            is_unbounded: search.is_unbounded,
            is_at_cliff,
            ..Margins::default()
        });
    }
    let one_fewer = |pool: usize| {
        let mut fewer = replicas;
        fewer[pool] = fewer[pool].saturating_sub(1);
        (replicas[pool] > search.judge.least()[pool])
            .then(|| search.clone().run(Size { replicas: fewer, load: 1.0 }))
            .transpose()
    };
    let highest = || {
        let mut raised = Search::new(search.judge.clone());
        let is_open = chosen.resolved.setup.workload.rate().is_some_and(f64::is_finite);
        let mut raise = || {
            let edge = raised.highest_load(replicas, Some(chosen))?;
            raised.confirm(Sought::Rate, edge)
        };
        let highest = is_open.then(&mut raise).transpose()?.and_then(Edge::held);
        // The chosen fleet has been judged at its own load already.
        let rate = |trial: &Trial| trial.resolved.setup.workload.rate();
        Ok::<_, Error>((
            highest.map(|trial| if rate(&trial) > rate(chosen) { trial } else { chosen.clone() }),
            raised.is_unbounded,
        ))
    };
    let (model_range, (highest, decode, prefill, colocated)) =
        rayon::join(model_range, || (highest(), one_fewer(0), one_fewer(1), colocated(&search.judge)));
    let (highest, is_unbounded) = highest?;
    let (one_fewer, model_range, colocated) = ([decode?, prefill?], model_range?, colocated?);
    Ok(Margins { one_fewer, highest, is_unbounded, model_range, colocated, ..Margins::default() })
}

fn model_range(judge: &Judge, sought: Sought, replicas: [u32; 2], pace: Pace) -> Result<ModelRange, Error> {
    let least = if sought == Sought::Rate { replicas } else { judge.least() };
    // The hopeful end of the range needs no thorough test.
    let (faster, slower) = rayon::join(
        || Search::roughly(judge.at_pace(pace.inverse())).rough_edge(sought, least),
        || Search::roughly(judge.at_pace(pace)).edge(sought, replicas),
    );
    Ok(ModelRange { pace, faster: faster?.held(), slower: slower?.held() })
}

fn colocated(judge: &Judge) -> Result<Option<Option<Trial>>, Error> {
    let mut best = None;
    for scenario in judge.scenario.colocated()? {
        // A prefill layout may have no room to decode in.
        let Ok(judge) = Judge::new(scenario, judge.runner) else { continue };
        let least = judge.least();
        let found = Search::new(judge).edge(Sought::Replicas, least)?.held();
        let cost = |trial: &Trial| trial.gpu_usd_per_hour().unwrap_or(trial.summary().gpus as f64);
        best = Some(found.into_iter().chain(best.flatten()).min_by(|a, b| cost(a).total_cmp(&cost(b))));
    }
    Ok(best)
}
