//! The uncounted tasks that bring an empty fleet to its steady state.
//!
//! The lead-in is cut into stretches. Each stretch is half as long as all earlier stretches together.
//! The lead-in ends once it has lasted many times as long as the mean task, and two stretches in a row are alike.

use crate::time::Nanos;

/// The least length of the lead-in, as a multiple of the mean task's duration.
const LIFETIMES: f64 = 8.0;
/// The number of tasks in the first stretch, other tenants' included.
/// The whole lead-in has at least `FEWEST_OWN` of the scenario's own tasks.
const FIRST_LOOK: u32 = 128;
const FEWEST_OWN: u32 = 16;
/// Two stretches are alike if their tasks in flight, and their cache hits, differ by at most chance plus this share.
const ALIKE: f64 = 0.02;
/// The lead-in is cut short at `MOST_TASKS` tasks, or at `MOST_IN_FLIGHT` tasks in flight, which take about a gigabyte.
/// After `LONGEST`, the lead-in ends and counts as settled.
const MOST_TASKS: u32 = 3_000_000;
const MOST_IN_FLIGHT: usize = 500_000;
const LONGEST: Nanos = Nanos(10 * Nanos::YEAR.0);
/// In this time a load 3% over a rate limit uses up the minute's allowance that a run begins with.
const QUOTA_SETTLING: Nanos = Nanos(2_000_000_000_000);
const MOST_FOR_QUOTA: u32 = 200_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    GoingOn,
    /// A stretch has ended, and the fleet is still changing.
    Unsettled,
    Settled,
    CutShort,
}

/// Totals since the start of the lead-in.
#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    time: Nanos,
    /// The summed seconds in flight of the scenario's own tasks. `flight_of_all` includes other tenants' requests.
    flight: f64,
    flight_of_all: f64,
    /// The responses, and the sum of the cached shares of their prompts.
    responses: f64,
    hits: f64,
}

/// The means of one stretch.
#[derive(Clone, Copy, Debug)]
struct Stretch {
    in_flight: f64,
    responses: f64,
    hit_share: f64,
}

#[derive(Debug)]
pub struct LeadIn {
    /// The number of lead-in tasks that have begun.
    pub tasks: u32,
    next_look: u32,
    has_quota: bool,
    totals: Totals,
    at_last_look: Totals,
    last_stretch: Option<Stretch>,
}

impl LeadIn {
    pub fn new(has_quota: bool) -> Self {
        let totals = Totals::default();
        Self { tasks: 0, next_look: FIRST_LOOK, has_quota, totals, at_last_look: totals, last_stretch: None }
    }

    pub fn note_response(&mut self, cached: u32, prompt: u32) {
        self.totals.responses += 1.0;
        self.totals.hits += f64::from(cached) / f64::from(prompt);
    }

    /// Judges the lead-in's progress when one of the scenario's own tasks is due. `in_flight` counts the scenario's
    /// calls in flight. `others` counts the requests that other tenants have sent so far. `in_fleets` counts all
    /// tenants' requests that the fleets hold.
    pub fn look(&mut self, in_flight: usize, others: u32, in_fleets: usize, now: Nanos) -> Progress {
        let (all, elapsed) = (self.tasks.saturating_add(others), (now - self.totals.time).secs());
        self.totals.flight += in_flight as f64 * elapsed;
        self.totals.flight_of_all += in_flight.max(in_fleets) as f64 * elapsed;
        self.totals.time = now;
        if now > LONGEST {
            return Progress::Settled;
        }
        if self.tasks >= MOST_TASKS || in_flight >= MOST_IN_FLIGHT {
            return Progress::CutShort;
        }
        if all < self.next_look {
            return Progress::GoingOn;
        }
        self.next_look = all.saturating_add(all / 2);
        let stretch = self.totals.since(std::mem::replace(&mut self.at_last_look, self.totals));
        let is_alike = self.last_stretch.replace(stretch).is_some_and(|last| !last.differs_from(stretch));
        // By Little's law, the mean task's duration is the summed time in flight divided by the number of tasks.
        let is_long = now.secs() >= LIFETIMES * self.totals.flight / f64::from(self.tasks)
            && self.tasks as usize > 2 * in_flight
            && self.tasks >= FEWEST_OWN;
        let lives_on_allowance = self.has_quota && now < QUOTA_SETTLING && self.tasks < MOST_FOR_QUOTA;
        if is_alike && is_long && !lives_on_allowance { Progress::Settled } else { Progress::Unsettled }
    }
}

impl Totals {
    fn since(self, earlier: Self) -> Stretch {
        let responses = self.responses - earlier.responses;
        let in_flight = (self.flight_of_all - earlier.flight_of_all) / (self.time - earlier.time).secs();
        Stretch { in_flight, responses, hit_share: (self.hits - earlier.hits) / responses }
    }
}

impl Stretch {
    /// Whether two stretches differ by more than chance and `ALIKE` allow.
    /// A stretch without time or without responses has NaN for a mean, and such a mean never counts as different.
    fn differs_from(self, next: Self) -> bool {
        let misses = 1.0 - self.hit_share.midpoint(next.hit_share);
        let hits_by_chance = 2.0 * (misses * (1.0 - misses) / self.responses).sqrt();
        (next.in_flight - self.in_flight).abs() > ALIKE * self.in_flight + self.in_flight.sqrt() + 1.0
            || (next.hit_share - self.hit_share).abs() > ALIKE + hits_by_chance
    }
}
