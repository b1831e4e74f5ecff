//! Another layout or router that needs far fewer GPUs than a plan's own.

use ttft_sim::cluster::Routing;

use super::designs::Design;
use super::estimate::Demand;
use super::screen::Screen;
use super::search::Search;
use super::steady::Judge;
use super::{Sought, candidates};
use crate::Trial;
use ttft_formats::deployment::launch::obstacle;
use ttft_scenario::{Edit, PoolEdit, Single};
use ttft_text::error::Error;

/// Only a fleet with at most this share of the plan's GPUs is named.
const MUCH_CHEAPER: f64 = 0.8;
const MOST_TRIED: usize = 3;
/// The estimate is hopeful by about as much for every layout, but is trusted to be so by this factor at most.
const MOST_HOPEFUL: f64 = 1.25;

pub struct Cheaper {
    pub edits: Vec<Edit>,
    pub trial: Trial,
}

pub fn cheaper(chosen: &Trial, judge: &Judge) -> Result<Option<Cheaper>, Error> {
    let (point, gpus) = (&judge.given, chosen.summary().gpus as f64);
    let (demand, given) = (Demand::of(point), Single { params: toml::Table::new(), scenario: judge.scenario.clone() });
    let Some(own) = Design::new(given.clone(), &demand).filter(|_| chosen.has_hardware()) else { return Ok(None) };
    let design = |edits: Vec<Edit>| Some((Design::new(given.with(&edits).ok()?, &demand)?, edits));
    let (cap, hopeful) = (MUCH_CHEAPER * gpus, (gpus / own.least_cost(false)).clamp(1.0, MOST_HOPEFUL));

    let entry = point.setup.primary().entry();
    let router = if point.setup.workload.contents.has_prefixes() { Routing::CacheAware } else { Routing::LeastLoaded };
    let may_help = entry.routing != router && own.least_cost(false) <= cap;
    let routed = may_help.then(|| design(vec![PoolEdit::Router(router).of(entry.scheduler.role)])).flatten();
    let own_layout = point.subjects[0].deployed.as_ref().map(|deployed| deployed.layout);
    let layouts = candidates::possible_layouts(&judge.scenario)?.into_iter();
    let layouts =
        layouts.filter(|&layout| Some(layout) != own_layout && obstacle(&point.subjects[0].engine, layout).is_none());
    let is_change = |edit: &Edit| point.setting(&edit.entry().0) != Some(edit.entry().1);
    let mut others: Vec<_> = layouts
        .filter_map(|layout| design(candidates::edits(&judge.scenario, layout).into_iter().filter(is_change).collect()))
        .collect();
    others.retain(|(design, _)| hopeful * design.least_cost(false) <= cap / MUCH_CHEAPER.sqrt());
    others.sort_by(|a, b| a.0.least_cost(false).total_cmp(&b.0.least_cost(false)));

    let screen = Screen { runner: judge.runner, is_priced: false, engine: &point.subjects[0].engine };
    for (design, edits) in routed.into_iter().chain(others).take(MOST_TRIED) {
        if screen.fleet(&design, Some(cap))?.is_some() {
            let judge = Judge::new(design.single.scenario, judge.runner)?;
            let least = judge.least();
            let found = Search::new(judge).edge(Sought::Replicas, least)?.held();
            if let Some(trial) = found.filter(|trial| trial.summary().gpus as f64 <= cap) {
                return Ok(Some(Cheaper { edits, trial }));
            }
        }
    }
    Ok(None)
}
