//! The edge of what a candidate holds: its smallest fleet, or its highest load.

use super::Sought;
use super::bracket::Bracket;
use super::steady::{Judge, Size, holds, may_hold, tightest};
use crate::error::Error;
use crate::scenario::MAX_RANKS;
use crate::study::Trial;
use crate::study::warnings::OVERLOADED;
use crate::workload::Arrivals;

/// The highest load is found to within this factor, and looked for up to so many times the given one.
const PRECISION: f64 = 1.01;
const MOST_LOAD: f64 = 1e4;
/// With so few requests on a rank, they hardly ever meet.
const ALONE: f64 = 0.05;
/// Trials are lengthened if sampling error may cost more than this factor, and more than a replica.
const LUCK: f64 = 1.1;

pub enum Edge {
    Holds(Box<Trial>),
    /// A trial in which requests are alone, and an objective is missed all the same.
    Floor(Box<Trial>),
}

pub struct Search<'a> {
    pub judge: Judge<'a>,
    /// Every trial that it has made.
    pub tried: Vec<Trial>,
    /// Whether the highest load that was tried holds.
    pub is_unbounded: bool,
}

impl<'a> Search<'a> {
    pub fn new(judge: Judge<'a>) -> Self {
        Self { judge, tried: Vec::new(), is_unbounded: false }
    }

    /// `replicas` is the fleet whose rate is sought, or the fewest to try.
    pub fn edge(&mut self, sought: Sought, replicas: u32) -> Result<Edge, Error> {
        loop {
            let edge = match sought {
                Sought::Rate => self.highest_load(replicas, None)?,
                Sought::Replicas => self.fewest_replicas(replicas)?,
            };
            if !self.rests_on_luck(&edge) || !self.judge.lengthen() {
                return Ok(edge);
            }
            self.tried.clear();
        }
    }

    fn rests_on_luck(&self, edge: &Edge) -> bool {
        let each = |trial: &Trial| trial.resolved.setup.workload.rate().unwrap_or(1.0) / f64::from(trial.replicas());
        match edge {
            Edge::Floor(floor) => may_hold(floor),
            Edge::Holds(held) => self.tried.iter().any(|trial| {
                let is_far = each(trial) > LUCK * each(held) && trial.replicas() + 1 != held.replicas();
                is_far && trial.summary().slo_met == Some(true) && may_hold(trial)
            }),
        }
    }

    /// Nothing below `least` is tried, nor a fleet that cannot keep up.
    fn fewest_replicas(&mut self, least: u32) -> Result<Edge, Error> {
        let (provider, size) = (self.judge.given.setup.primary(), |replicas| Size { replicas, load: 1.0 });
        let (least, most) = (least.max(provider.loading.prewarmed), self.most_replicas());
        let needed = self.judge.foresee(size(least))?.map_or(0.0, |load| load * f64::from(least) / OVERLOADED);
        let mut replicas = (needed as u32).saturating_add(1).clamp(least, most.max(least));
        let (mut too_few, mut enough, mut bracket) = (replicas - 1, None::<Trial>, Bracket::default());
        loop {
            let trial = self.run(size(replicas))?;
            bracket.note(1.0 / f64::from(replicas), &trial);
            if holds(&trial) {
                enough = Some(trial);
            } else {
                too_few = replicas;
                if enough.is_none() && (replicas >= most || self.is_floor(&trial)) {
                    return Ok(Edge::Floor(trial.into()));
                }
                let ample = ((f64::from(replicas) * easing(&trial)) as u32).min(most);
                if let Some(floor) = self.probe(size(ample), &mut bracket)? {
                    return Ok(Edge::Floor(floor.into()));
                }
            }
            let guess = (1.0 / bracket.guess()).ceil() as u32;
            replicas = match enough {
                Some(trial) if trial.replicas() == too_few + 1 => return Ok(Edge::Holds(trial.into())),
                Some(ref trial) => guess.clamp(too_few + 1, trial.replicas() - 1),
                None => guess.clamp(too_few + 1, 4 * too_few).min(most),
            };
        }
    }

    /// `known` is a trial of these replicas at the given load that holds, where one fewer does not.
    pub fn highest_load(&mut self, replicas: u32, known: Option<&Trial>) -> Result<Edge, Error> {
        let size = |load| Size { replicas, load };
        let capacity = match (self.judge.foresee(size(1.0))?, self.judge.foresee(size(2.0))?) {
            (Some(once), Some(twice)) => 1.0 + (OVERLOADED - once) / (twice - once),
            _ => f64::INFINITY,
        };
        // Below a hundredth of other tenants' rate, ours makes no difference.
        let setup = &self.judge.given.setup;
        let others = setup.primary().background.as_ref().zip(setup.workload.rate());
        let lowest = others.map_or(0.0, |(others, rate)| others.rate / 100.0 / rate).clamp(1e-6, 1.0);
        let (mut good, mut too_high, mut bracket) =
            (known.map(|trial| (1.0, trial.clone())), capacity, Bracket::default());
        known.iter().for_each(|trial| bracket.note(1.0, trial));
        // The load on each replica was too high with one fewer.
        let first = known.map_or(1.0, |_| f64::from(replicas.max(2)) / f64::from(replicas.max(2) - 1));
        let (mut load, margin) = (first.min(capacity / PRECISION.sqrt()).max(lowest), PRECISION.sqrt());
        loop {
            let trial = self.run(size(load))?;
            bracket.note(load, &trial);
            if holds(&trial) {
                good = Some((load, trial));
            } else {
                too_high = load;
                if good.is_none() && (load <= lowest || self.is_floor(&trial)) {
                    return Ok(Edge::Floor(trial.into()));
                }
                let light = size((load / easing(&trial)).max(lowest));
                if let Some(floor) = good.is_none().then(|| self.probe(light, &mut bracket)).transpose()?.flatten() {
                    return Ok(Edge::Floor(floor.into()));
                }
            }
            load = match good {
                None => bracket.guess().clamp(load / 4.0, load / margin).max(lowest),
                Some((held, trial)) if too_high <= held * PRECISION || held >= MOST_LOAD => {
                    self.is_unbounded = held >= MOST_LOAD;
                    return Ok(Edge::Holds(trial.into()));
                }
                Some((held, ref trial)) => {
                    // An overloaded trial takes long, and says little.
                    let full = held / trial.summary().utilization.min(0.9);
                    bracket.guess().min(full).max(held * margin).min(too_high / margin)
                }
            };
        }
    }

    fn run(&mut self, size: Size) -> Result<Trial, Error> {
        let trial = self.judge.run(size)?;
        self.tried.push(trial.clone());
        Ok(trial)
    }

    fn most_replicas(&self) -> u32 {
        MAX_RANKS as u32 / self.judge.given.setup.primary().rules.ranks
    }

    /// Whether requests are alone in this trial that missed, and it is no better than the one before.
    fn is_floor(&self, missed: &Trial) -> bool {
        let has_gained = |before: &Trial| tightest(missed).value_ms < 0.99 * tightest(before).value_ms;
        let utilization = missed.summary().utilization;
        let is_idle = on_a_rank(missed) <= ALONE && (utilization < ALONE || utilization.is_nan());
        is_idle && self.tried.iter().nth_back(1).is_some_and(|before| !has_gained(before))
    }

    /// After a first miss, a short run at ease often shows a floor at once, unless caches must fill first.
    fn probe(&self, at_ease: Size, bracket: &mut Bracket) -> Result<Option<Trial>, Error> {
        let has_prefixes = self.judge.given.setup.workload.contents.has_prefixes();
        if self.tried.len() > 1 || !self.judge.is_adjustable() || has_prefixes {
            return Ok(None);
        }
        let brief = ["workload.requests=1000", "workload.warmup=0", "repeats=1"].map(String::from);
        let trial = self.judge.run_with(&[self.judge.sized(at_ease), brief.to_vec()].concat())?;
        if holds(&trial) {
            bracket.note(0.0, &trial);
        }
        Ok(trial.summary().slo.iter().any(|verdict| verdict.interval.low > verdict.limit_ms).then_some(trial))
    }
}

/// The mean number of requests in flight there.
fn on_a_rank(trial: &Trial) -> f64 {
    let (setup, summary) = (&trial.resolved.setup, trial.summary());
    let in_flight = match setup.workload.arrivals {
        Arrivals::Closed { clients, .. } => clients.into(),
        _ if summary.requests.completed == 0 => 0.0,
        _ => (summary.throughput_by_sending.requests_per_s * summary.e2e_ms.mean / 1e3)
            .min(summary.requests.offered as f64),
    };
    in_flight / f64::from(trial.replicas()) / f64::from(setup.primary().rules.ranks)
}

/// The factor by which the load on a replica must fall for requests to be alone.
fn easing(trial: &Trial) -> f64 {
    on_a_rank(trial).max(1.0) / ALONE
}
