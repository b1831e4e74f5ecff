//! The edge of what a candidate holds: its smallest fleet, or its highest load.

use super::bracket::Bracket;
use super::steady::{Judge, Size, holds, tightest};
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

    /// Nothing below `least` is tried, nor a fleet that cannot keep up.
    pub fn fewest_replicas(&mut self, least: u32) -> Result<Edge, Error> {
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
                if let Some(floor) =
                    enough.is_none().then(|| self.floor(&trial, replicas >= most, &mut bracket)).transpose()?.flatten()
                {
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
            (Some(once), Some(twice)) => (1.0 + (OVERLOADED - once) / (twice - once)).max(1e-6),
            _ => f64::INFINITY,
        };
        let (mut good, mut too_high, mut bracket) =
            (known.map(|trial| (1.0, trial.clone())), capacity, Bracket::default());
        known.iter().for_each(|trial| bracket.note(1.0, trial));
        // The load on each replica was too high with one fewer.
        let first = known.map_or(1.0, |_| f64::from(replicas.max(2)) / f64::from(replicas.max(2) - 1));
        let (mut load, margin) = (first.min(capacity / PRECISION.sqrt()), PRECISION.sqrt());
        loop {
            let trial = self.run(size(load))?;
            bracket.note(load, &trial);
            if holds(&trial) {
                good = Some((load, trial));
            } else {
                too_high = load;
                if let Some(floor) =
                    good.is_none().then(|| self.floor(&trial, load < 1e-6, &mut bracket)).transpose()?.flatten()
                {
                    return Ok(Edge::Floor(floor.into()));
                }
            }
            load = match good {
                None => bracket.guess().clamp(load / 4.0, load / margin),
                Some((held, trial)) if too_high <= held * PRECISION || held >= MOST_LOAD => {
                    self.is_unbounded = held >= MOST_LOAD;
                    return Ok(Edge::Holds(trial.into()));
                }
                Some((held, _)) => bracket.guess().max(held * margin).min(too_high / margin),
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

    /// A floor, if this trial that missed shows that no other will hold.
    fn floor(&self, missed: &Trial, is_last: bool, bracket: &mut Bracket) -> Result<Option<Trial>, Error> {
        let (setup, summary) = (&missed.resolved.setup, missed.summary());
        let in_flight = match setup.workload.arrivals {
            Arrivals::Closed { clients, .. } => clients.into(),
            _ if summary.requests.completed == 0 => 0.0,
            _ => (summary.throughput_by_sending.requests_per_s * summary.e2e_ms.mean / 1e3)
                .min(summary.requests.offered as f64),
        };
        let alone_on = in_flight / ALONE / f64::from(setup.primary().rules.ranks);
        let has_gained = |before: &Trial| tightest(missed).value_ms < 0.99 * tightest(before).value_ms;
        let is_idle =
            f64::from(missed.replicas()) >= alone_on && (summary.utilization < ALONE || summary.utilization.is_nan());
        if is_last || is_idle && self.tried.iter().nth_back(1).is_some_and(|before| !has_gained(before)) {
            return Ok(Some(missed.clone()));
        }
        // A short run on an ample fleet often settles it at once, unless caches must fill first.
        if self.tried.len() > 1 || !self.judge.is_adjustable() || setup.workload.contents.has_prefixes() {
            return Ok(None);
        }
        let ample = (alone_on.max(f64::from(missed.replicas()) / ALONE) as u32).min(self.most_replicas());
        let brief = ["workload.requests=1000", "workload.warmup=0", "repeats=1"].map(String::from);
        let floor =
            self.judge.run_with(&[self.judge.sized(Size { replicas: ample, load: 1.0 }), brief.to_vec()].concat())?;
        if holds(&floor) {
            bracket.note(0.0, &floor);
        }
        Ok(floor.summary().slo.iter().any(|verdict| verdict.interval.low > verdict.limit_ms).then_some(floor))
    }
}
