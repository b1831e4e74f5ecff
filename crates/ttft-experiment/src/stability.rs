//! Whether a fleet keeps up with steady traffic, and whether it recovers from the worst burst that a day may bring.
//!
//! The simulator answers both, so no rule has to know about caches, retries or KV memory. The fleet is warmed up, and
//! a copy of it gets the burst. If the copy does not recover, or if the load is above the measured capacity, another
//! copy runs on without a burst. The two then tell a metastable fleet from an overloaded one.

use rayon::prelude::*;
use ttft_sim::cluster::Setup;
use ttft_sim::workload::Contents;

use crate::capacity::{Capacities, Mix};
use crate::driver::Driver;
use crate::metrics::Throughput;
use crate::steady::{Bounds, Ending};
use crate::stretch::{Interruption, Spacing, Stretch};
use crate::traffic::Traffic;
use crate::verdict::{Effort, Feedback, Stability};

/// The burst's extra work over any span from its start, in standard deviations of the work that arrives in that span.
/// Chance exceeds *z* deviations with a probability near exp(−*z*²/2), which is one in a million here. A day has
/// about ten thousand independent spans, so it brings such a burst about once in a hundred days.
const DEVIATIONS: f64 = 5.3;
/// A thorough test adds bursts that are larger by this factor.
const THOROUGH_BURST: f64 = 1.15;
/// A burst lasts for two lifetimes of the mean task, or for this many arrivals if that is longer.
const BURST_ARRIVALS: u64 = 1000;
/// A fleet has this many times the burst's length to show that it drains, and four times as long again to finish.
const WATCHED: u64 = 8;
/// The throughput of an overloaded fleet is measured over this many requests, or over four batches if that is more.
const MEASURED: u64 = 3000;

/// A fleet's stability, and what the tests saw.
pub struct Evidence<'a> {
    pub stability: Stability,
    /// The provider with the longest queue.
    pub fullest: usize,
    /// How a metastable fleet's backlog sustains itself.
    pub feedback: Option<Feedback>,
    /// The number of tasks that met a queue because of the burst. It measures how long the fleet remembers.
    pub memory: u64,
    pub state: State<'a>,
}

pub enum State<'a> {
    /// The fleet at the end of its warm-up, from where a run may go on.
    Warm(Box<Driver<'a>>, Ending),
    /// The fleet has no steady state. Its throughput is not measured under `Effort::Screen`.
    Behind(Option<Throughput>, Mix),
}

/// What came of a burst.
struct Recovery {
    memory: u64,
    /// The last stretch, if the fleet was not calm again by then.
    stuck: Option<Stretch>,
}

pub struct Test<'a, 'b> {
    /// A setup with a steady rate, and fleets that stay the same.
    pub setup: &'a Setup,
    pub capacities: &'b Capacities,
    pub effort: Effort,
    pub stepwise: bool,
}

impl<'a> Test<'a, '_> {
    pub fn run(&self) -> Evidence<'a> {
        let (traffic, mut driver) = (Traffic::of(self.setup), Driver::new(self.setup, 0, self.stepwise));
        let (ending, calm) = driver.warm_up(&traffic, self.bounds(0));
        if self.is_behind(ending, &calm) {
            return self.overloaded(driver, &calm, &traffic);
        }
        let Recovery { memory, stuck } = self.bursts(&driver, &calm, &traffic);
        let is_above_capacity = self.load(&calm) >= 1.0;
        let mut last = calm;
        if stuck.is_some() || is_above_capacity && last.turned_away == 0 {
            // Only the fleet's own arrivals can overrule its capacity. Even ones leave out the collapse by chance.
            let spacing = if is_above_capacity { Spacing::Own } else { Spacing::Even };
            let (mut control, least) = (driver.clone(), WATCHED * burst_length(&last, &traffic));
            let (ending, stretch) = control.settle(spacing, &traffic, self.bounds(least));
            if self.is_behind(ending, &stretch) {
                return self.overloaded(control, &stretch, &traffic);
            }
            last = stretch;
        }
        let feedback = stuck.filter(|stuck| is_worse(stuck, &last, 4.0)).map(|stuck| feedback(&stuck, &last));
        let (load, is_saturated) = (self.load(&last), last.queued_share() > 0.9);
        let sheds = last.turned_away > 0 && (load >= 1.0 || last.least_quota_used.secs() > 30.0);
        let stability = if !sheds && is_saturated && load * last.attempts_a_request().max(1.0) >= 1.0 {
            Stability::Overloaded
        } else if feedback.is_some() {
            Stability::Metastable
        } else if sheds {
            Stability::Shedding
        } else {
            Stability::Stable
        };
        Evidence { stability, fullest: last.fullest, feedback, memory, state: State::Warm(driver.into(), ending) }
    }

    /// The first provider's utilization, if it got every request once.
    fn load(&self, stretch: &Stretch) -> f64 {
        let rate = self.setup.workload.rate().unwrap_or_default();
        self.capacities.utilization(self.setup, self.setup.primary(), rate, stretch.mix()).with(1.0)
    }

    /// A trace with prefixes is sent in its own order, so only a whole lap shows that the fleet is behind.
    /// An engine with no limit on its batch never queues, so it is not watched for long if it is above capacity.
    fn bounds(&self, least: u64) -> Bounds {
        let grace = match self.setup.workload.contents {
            Contents::Trace { rows, stride: 1, .. } => rows,
            _ => 0,
        };
        let most = if least > 0 { 4 * least + grace } else { Bounds::WARM_UP.most };
        let most = if self.capacities.swamps_endless_batch(self.setup) { most.min(10 * MEASURED) } else { most };
        Bounds { least, most, grace }
    }

    fn is_behind(&self, ending: Ending, last: &Stretch) -> bool {
        ending == Ending::Behind || ending == Ending::Unsettled && last.turned_away == 0 && self.load(last) >= 1.0
    }

    fn overloaded(&self, mut driver: Driver, last: &Stretch, traffic: &Traffic) -> Evidence<'a> {
        let mut state = State::Behind(None, last.mix());
        if self.effort > Effort::Screen && !driver.is_broken {
            let requests = traffic.affordable(MEASURED).max(4 * last.running().min(50_000.0) as u64);
            // The first stretch lets the mix of long and short requests settle.
            let mut send =
                || driver.send(Spacing::Own, |stretch| stretch.served.max(stretch.requests as u64) >= requests);
            send();
            let stretch = send();
            state = State::Behind(Some(stretch.throughput()), stretch.mix());
        }
        Evidence { stability: Stability::Overloaded, fullest: last.fullest, feedback: None, memory: 0, state }
    }

    /// Gives copies of a warm fleet the bursts that the effort asks for, and returns the worst outcome.
    /// Whether a small fleet recovers rests on chance, so it gets more bursts than a large one.
    fn bursts(&self, warm: &Driver, calm: &Stretch, traffic: &Traffic) -> Recovery {
        let count = match self.effort {
            Effort::Screen => 0,
            Effort::Standard => 1,
            Effort::Thorough => 1 + (2 * BURST_ARRIVALS).div_ceil(1 + 2 * calm.open() as u64).min(4) as u32,
        };
        let variance = self.setup.workload.dispersion() + traffic.variability.clamp(0.3, 3.0);
        let one = |number: u32| {
            let mut driver = warm.clone();
            driver.uncounted += number << 20;
            let size = DEVIATIONS * variance.sqrt() * if number == 0 { 1.0 } else { THOROUGH_BURST };
            burst(driver, size, calm, traffic)
        };
        let recoveries: Vec<Recovery> = (0..count).into_par_iter().map(one).collect();
        let memory = recoveries.iter().map(|recovery| recovery.memory).sum::<u64>() / u64::from(count.max(1));
        Recovery { memory, stuck: recoveries.into_iter().find_map(|recovery| recovery.stuck) }
    }
}

/// The arrivals in one lifetime of the mean task, other tenants' included.
fn lifetime(calm: &Stretch) -> u64 {
    calm.open().max(calm.in_flight()) as u64
}

fn burst_length(calm: &Stretch, traffic: &Traffic) -> u64 {
    (traffic.affordable(WATCHED * BURST_ARRIVALS) / WATCHED).max(2 * lifetime(calm)).max(10)
}

/// Sends a burst and then evenly spaced tasks, until the fleet is calm again or has stopped draining.
fn burst(mut driver: Driver, size: f64, calm: &Stretch, traffic: &Traffic) -> Recovery {
    let (length, from) = (burst_length(calm, traffic), driver.uncounted);
    let each = lifetime(calm).max(length / 10);
    let (mut sent, mut memory, mut last_in_flight, mut peak) = (0, 0, calm.in_flight(), 0.0_f64);
    loop {
        let spacing = if sent < length { Spacing::Burst { from, size } } else { Spacing::Even };
        let stretch = driver.send(spacing, |stretch| stretch.arrivals >= each || stretch.interruption.is_some());
        sent += stretch.arrivals;
        let is_queueing = is_worse(&stretch, calm, 1.5);
        let is_filling = stretch.in_flight() > last_in_flight + last_in_flight.sqrt();
        memory += if is_queueing { stretch.tasks } else { 0 };
        if sent <= 2 * length {
            peak = peak.max(stretch.in_flight());
        }
        let is_draining = stretch.in_flight() < peak && stretch.troubled_share() < calm.troubled_share() + 0.2;
        let deadline = match stretch.in_flight() > 3.0 * peak {
            true => 0,
            false => WATCHED * length * if is_draining { 4 } else { 1 },
        };
        let is_calm = !is_queueing && !is_filling && sent >= 2 * lifetime(calm);
        if stretch.interruption == Some(Interruption::OutOfTime) || stretch.interruption.is_none() && is_calm {
            return Recovery { memory, stuck: None };
        } else if stretch.interruption.is_some() || sent >= deadline {
            // Near capacity, a backlog that does drain takes longer than any test can wait.
            let by_chance = 2.0 * (traffic.variability * sent as f64).sqrt() + peak / 10.0;
            let has_drained = is_draining && stretch.interruption.is_none() && peak - stretch.in_flight() > by_chance;
            return Recovery { memory, stuck: (!has_drained).then_some(stretch) };
        }
        last_in_flight = stretch.in_flight();
    }
}

/// Whether a stretch has `factor` times the queue of a calm one, or clearly more requests in trouble.
fn is_worse(stretch: &Stretch, calm: &Stretch, factor: f64) -> bool {
    stretch.waiting() > factor * (calm.waiting() + 1.0 + calm.running() / 50.0)
        || stretch.troubled_share() > calm.troubled_share() + factor / 20.0
}

fn feedback(stuck: &Stretch, calm: &Stretch) -> Feedback {
    if stuck.attempts_a_request() > 1.2 * calm.attempts_a_request() {
        Feedback::Retries
    } else if 1.0 - stuck.cached_share() > 1.2 * (1.0 - calm.cached_share()) {
        Feedback::CacheMisses
    } else {
        Feedback::Crowding
    }
}
