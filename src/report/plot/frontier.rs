//! A plan's fleets: what each costs, and how long its users wait.

use super::axis::{Axis, Unit};
use super::canvas::Spot;
use super::figure::{Body, COLOURS, Figure, Marks, Panel};
use super::y_axis;
use crate::report::labels::{describe, tail};
use crate::study::Trial;
use crate::study::plan::{Candidate, Fate, Plan, Sought, tightest};

/// The number of candidates that get a colour and a name of their own.
const NAMED: usize = 6;

pub fn frontier(plan: &Plan) -> Option<Figure> {
    let (verdict, candidates) = (tightest(plan.chosen().trial()?), &plan.questions[plan.hardest]);
    let spot = |trial: &Trial| {
        let same = trial.summary().slo.iter().find(|other| other.objective() == verdict.objective())?;
        Some((plan.cost(trial), same.strain() * same.limit_ms))
    };
    let meets_the_others = |trial: &Trial| {
        let mut others = trial.summary().slo.iter().filter(|other| other.objective() != verdict.objective());
        verdict.strain() > 1.0 || others.all(|other| other.strain() <= 1.0)
    };
    let spots = |candidate: &Candidate| {
        let keeping_up = candidate.tried.iter().filter(|trial| trial.summary().is_steady() && meets_the_others(trial));
        // Fleets that miss by far are left out, as they would flatten all the others.
        let farthest = 2.0 * verdict.limit_ms * verdict.strain().max(1.0);
        keeping_up.filter_map(spot).filter(|spot| spot.1 <= farthest).collect::<Vec<Spot>>()
    };
    let tried: Vec<(String, Vec<Spot>)> = candidates
        .iter()
        .map(|candidate| (tail(&describe(&candidate.params), 56), spots(candidate)))
        .filter(|(_, spots)| !spots.is_empty())
        .collect();
    let (named, others) = tried.split_at(tried.len().min(NAMED));
    let mut legend: Vec<_> = named.iter().map(|(label, _)| label.clone()).zip(COLOURS).collect();
    let mut series: Vec<Vec<Spot>> = named.iter().map(|(_, spots)| spots.clone()).collect();
    if !others.is_empty() {
        legend.push((format!("{} others", others.len()), COLOURS[7]));
        series.push(others.iter().flat_map(|(_, spots)| spots.clone()).collect());
    }
    let mut all: Vec<Spot> = series.concat();
    all.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    let costs: Vec<f64> = all.iter().map(|spot| spot.0).collect();
    let mut best = f64::INFINITY;
    all.retain(|spot| spot.1 < best && std::mem::replace(&mut best, spot.1) > 0.0);

    if let Fate::Holds(chosen) = &plan.chosen().fate {
        legend.push(("the plan".to_owned(), COLOURS[6]));
        series.push(spot(chosen).into_iter().collect());
    }

    let what = if plan.is_priced { "dollars an hour" } else { "GPUs" };
    let what = if plan.sought == Sought::Rate { format!("{what} for each request a second") } else { what.to_owned() };
    let x = Axis::fitting(&what, Unit::Plain, costs);
    let limit = vec![vec![(0.0, verdict.limit_ms)]];
    let y = y_axis(&verdict.figure(), Unit::Milliseconds, &[Panel::lines("", series.clone()), Panel::lines("", limit)]);
    let guide = Some([(x.value(0.0), verdict.limit_ms), (x.value(1.0), verdict.limit_ms)]);
    (!series.is_empty()).then(|| Figure {
        name: "frontier",
        title: "Cost against latency".to_owned(),
        note: "Each mark is a fleet that was simulated, keeps up, comes near and meets any other objectives, at the upper end of its interval. The solid line is the frontier: those that no other beats in both. The dashed line is the objective.".to_owned(),
        legend,
        body: Body::Panels { x, y: Some(y), panels: vec![Panel { marks: Marks::Points, guide, frontier: all, ..Panel::lines("", series) }] },
    })
}
