//! Service-level objectives.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use ttft_sim::time::Nanos;
use ttft_sim::workload::Workload;

use super::parts::PartsByTtft;
use super::percentiles::Sorted;
use super::samples::{Sample, Samples};
use super::{Interval, MeanParts};
use crate::Slo;

/// With this many requests beyond a percentile, a wide interval is not for lack of requests.
const MANY_BEYOND: f64 = 200.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Clock {
    Ttfb,
    Ttft,
    Ttfat,
    Tpot,
    E2e,
}

impl Clock {
    pub const ALL: [Self; 5] = [Self::Ttfb, Self::Ttft, Self::Ttfat, Self::Tpot, Self::E2e];

    pub fn name(self) -> &'static str {
        ["ttfb", "ttft", "ttfat", "tpot", "e2e"][self as usize]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Objective {
    /// The class that the objective covers, or `None` if it covers all requests.
    pub class: Option<u8>,
    pub clock: Clock,
    pub percentile: f64,
    pub limit: Nanos,
    /// The objective must hold in each stretch of the run that is this long. `Nanos::NEVER` means the run as a whole.
    pub window: Nanos,
}

/// How a run did against one objective.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Attainment {
    pub class: Option<String>,
    pub clock: Clock,
    pub percentile: f64,
    pub limit_ms: f64,
    pub value_ms: f64,
    pub interval: Interval,
    /// The start and end of the worst window, in seconds of the run. `value_ms` and `interval` describe this window.
    /// `None` means that they describe the whole run.
    pub window_s: Option<[f64; 2]>,
    /// The share of the requests that took longer than the limit, or whose clock never stopped.
    pub late_share: f64,
    pub goodput: Goodput,
    /// The share of requests that are not goodput, divided by the share that the percentile allows to miss.
    pub error_budget_used: f64,
    /// `None` without conversations. A lost user sends no more turns, so the percentile alone would hardly notice.
    #[serde(default)]
    pub lost_users: Option<LostUsers>,
    pub met: bool,
    /// Whether the interval is wide although many requests lie beyond the percentile. Congestion then comes in rare
    /// spells, and another run may well have a worse one.
    #[serde(skip)]
    pub has_high_variance: bool,
    /// The mean parts of the requests whose TTFT lies near the objective's percentile.
    #[serde(skip)]
    pub ttft_parts: MeanParts,
}

/// The share of the conversations that ended early because their user left, or a turn timed out or was refused.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct LostUsers {
    pub share: f64,
    pub interval: Interval,
}

/// The requests that were completed within the objectives' limits.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Goodput {
    pub share: f64,
    pub requests_per_s: f64,
    #[serde(skip)]
    requests: f64,
}

impl Objective {
    /// Judges the objective. An objective that covers no request is not met.
    pub fn judge(
        &self,
        samples: &Samples,
        batches: &[Samples],
        parts: &PartsByTtft,
        workload: &Workload,
        start: Nanos,
    ) -> Attainment {
        let window_s = self.worst_window(samples, start);
        let is_judged = |sample: &Sample| {
            self.covers(sample) && window_s.is_none_or(|[from, to]| (from..to).contains(&sample.arrival()))
        };
        let times = samples.sorted(self.clock, is_judged);
        let (limit_ms, value_ms) = (self.limit.ms(), times.percentile(self.percentile));
        let of_batch = |batch: &Samples| batch.sorted(self.clock, is_judged).percentile(self.percentile);
        let rank =
            |percent: f64| percent / 100.0 * samples.0.iter().filter(|sample| self.covers(sample)).count() as f64;
        let near = (50.0 - self.percentile / 2.0).clamp(0.05, 2.5);
        let goodput = goodput(&[*self], samples, self.class);
        let interval = Interval::of_positive(value_ms, &batches.iter().map(of_batch).collect::<Vec<_>>());
        let interval = interval.down_to(times.percentile(0.0)).up_to(times.percentile(100.0));
        let beyond =
            samples.0.iter().filter(|sample| is_judged(sample)).count() as f64 * (1.0 - self.percentile / 100.0);
        let lost_users = workload.contents.has_conversations().then(|| {
            let share = self.lost_users(samples);
            let of_batches: Vec<f64> = batches.iter().map(|batch| self.lost_users(batch)).collect();
            LostUsers { share, interval: Interval::around(share, &of_batches).down_to(0.0).up_to(1.0) }
        });
        Attainment {
            class: self.class.map(|class| workload.class_names[usize::from(class)].clone()),
            clock: self.clock,
            percentile: self.percentile,
            limit_ms,
            value_ms,
            interval,
            has_high_variance: interval.is_wide() && beyond >= MANY_BEYOND,
            ttft_parts: parts.between(rank(self.percentile - near), rank(self.percentile + near)),
            window_s,
            late_share: match window_s {
                Some(_) => samples.sorted(self.clock, |sample| self.covers(sample)).share_later_than(self.limit),
                None => times.share_later_than(self.limit),
            },
            goodput,
            error_budget_used: if goodput.share == 1.0 {
                0.0
            } else {
                100.0 * (1.0 - goodput.share) / (100.0 - self.percentile)
            },
            lost_users,
            met: value_ms <= limit_ms && lost_users.is_none_or(|lost| 100.0 * lost.share <= 100.0 - self.percentile),
        }
    }

    /// The start and end of the window with the worst percentile, in seconds.
    /// A window with too few requests to put ten beyond the percentile is joined to the next window.
    fn worst_window(&self, samples: &Samples, start: Nanos) -> Option<[f64; 2]> {
        if self.window == Nanos::NEVER {
            return None;
        }
        let (start, width, enough) = (start.secs(), self.window.secs(), 1000.0 / (100.0 - self.percentile));
        let mut windows: BTreeMap<u64, Vec<Nanos>> = BTreeMap::new();
        for sample in samples.0.iter().filter(|sample| self.covers(sample) && sample.has(self.clock)) {
            let at = ((sample.arrival() - start) / width) as u64;
            windows.entry(at).or_default().push(sample.clocks[self.clock as usize]);
        }
        let mut left: usize = windows.values().map(Vec::len).sum();
        let mut joined: Vec<([u64; 2], Vec<Nanos>)> = Vec::new();
        for (at, times) in windows {
            let count = times.len();
            match joined.last_mut().filter(|(_, earlier)| (earlier.len().min(left) as f64) < enough) {
                Some(([_, last], earlier)) => {
                    *last = at;
                    earlier.extend(times);
                }
                None => joined.push(([at, at], times)),
            }
            left -= count;
        }
        let values =
            joined.into_iter().map(|(ends, times)| (ends, Sorted::from_iter(times).percentile(self.percentile)));
        let ([first, last], _) = values.max_by(|a, b| a.1.total_cmp(&b.1))?;
        Some([first, last + 1].map(|at| start + at as f64 * width))
    }

    fn lost_users(&self, samples: &Samples) -> f64 {
        let tasks = || samples.0.iter().filter(|sample| self.covers(sample)).filter_map(|sample| sample.loses_user);
        tasks().filter(|&is_lost| is_lost).count() as f64 / tasks().count().max(1) as f64
    }

    fn covers(&self, sample: &Sample) -> bool {
        self.class.is_none_or(|class| class == sample.class)
    }
}

/// The goodput of one class, or of all requests. If a clock has objectives at several percentiles, a request is held to
/// the limit of the highest percentile, because half of all requests are meant to miss a median's limit.
pub fn goodput(objectives: &[Objective], samples: &Samples, class: Option<u8>) -> Goodput {
    if objectives.is_empty() {
        return Goodput { share: f64::NAN, requests_per_s: f64::NAN, requests: f64::NAN };
    }
    let outranks = |other: &Objective, own: &Objective| {
        (other.class, other.clock) == (own.class, own.clock) && other.percentile > own.percentile
    };
    let limits: Vec<&Objective> =
        objectives.iter().filter(|own| !objectives.iter().any(|other| outranks(other, own))).collect();
    let is_good = |sample: &&Sample| {
        sample.completed
            && limits.iter().all(|objective| {
                !objective.covers(sample) || sample.clocks[objective.clock as usize] <= objective.limit
            })
    };
    let chosen = || samples.0.iter().filter(|sample| class.is_none_or(|class| class == sample.class));
    let requests = chosen().filter(is_good).count() as f64;
    Goodput { share: requests / chosen().count() as f64, requests_per_s: f64::NAN, requests }
}

impl Goodput {
    /// The goodput with its requests per second. `rate` is the rate of the point's `completed` requests.
    pub fn at(self, rate: f64, completed: u64) -> Self {
        Self {
            requests_per_s: if self.requests == 0.0 { 0.0 } else { rate * self.requests / completed as f64 },
            ..self
        }
    }
}

impl Attainment {
    /// The upper end of the figure's interval over the limit, or the same for the lost users if that is higher.
    /// With spells, the end is taken to lie twice as far out. The ratio is infinite if there is no figure.
    pub fn ratio(&self) -> f64 {
        let of_users = self.lost_users.map_or(0.0, |lost| lost.interval.high.max(lost.share) / self.allowance());
        let high = self.interval.high.max(self.value_ms);
        let of_time =
            if self.has_high_variance && high.is_finite() { high * high / self.value_ms } else { high } / self.limit_ms;
        if self.value_ms.is_nan() { f64::INFINITY } else { of_time.max(of_users) }
    }

    pub fn slo(&self) -> Slo {
        match (self.met, self.ratio() <= 1.0) {
            (false, _) => Slo::Missed,
            (true, false) => Slo::Undecided,
            (true, true) => Slo::Met,
        }
    }

    /// Whether the objective is missed because it loses too many users, although its figure is within the limit.
    pub fn loses_users(&self) -> bool {
        !self.met && self.value_ms <= self.limit_ms
    }

    /// Whether the objective is missed although some requests were counted for it.
    pub fn is_missed_by_figure(&self) -> bool {
        !self.met && !self.value_ms.is_nan()
    }

    /// Whether the objective is missed by more than chance explains.
    pub fn is_clearly_missed(&self) -> bool {
        self.interval.low > self.limit_ms || self.lost_users.is_some_and(|lost| lost.interval.low > self.allowance())
    }

    /// The share that the objective's percentile leaves out.
    pub fn allowance(&self) -> f64 {
        1.0 - self.percentile / 100.0
    }
}
