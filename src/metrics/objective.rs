//! Service-level objectives.

use serde::Serialize;

use super::parts::PartsByTtft;
use super::samples::{Sample, Samples};
use super::{Interval, MeanParts};
use crate::time::Nanos;
use crate::units::readable_ms;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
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
    /// Nothing for one of all requests.
    pub class: Option<u8>,
    pub clock: Clock,
    pub percentile: f64,
    pub limit: Nanos,
}

#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    pub class: Option<String>,
    pub clock: Clock,
    pub percentile: f64,
    pub limit_ms: f64,
    pub value_ms: f64,
    pub interval: Interval,
    /// The share of the requests that took longer than the limit, or never got there.
    pub late_share: f64,
    pub goodput: Goodput,
    /// The share that is not good, over the share that the percentile allows.
    pub error_budget_used: f64,
    pub met: bool,
    /// Of the requests whose TTFT lies at its percentile.
    #[serde(skip)]
    pub ttft_parts: MeanParts,
}

/// The requests that were completed, and in time.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Goodput {
    pub share: f64,
    pub requests_per_s: f64,
    #[serde(skip)]
    requests: f64,
}

impl Objective {
    /// An objective with no request to judge it by is not met.
    pub fn judge(
        &self,
        samples: &Samples,
        batches: &[Samples],
        parts: &PartsByTtft,
        class_names: &[String],
    ) -> Verdict {
        let times = samples.sorted(self.clock, |sample| self.covers(sample));
        let (limit_ms, value_ms) = (self.limit.ms(), times.percentile(self.percentile));
        let of_batch =
            |batch: &Samples| batch.sorted(self.clock, |sample| self.covers(sample)).percentile(self.percentile);
        let rank =
            |percent: f64| percent / 100.0 * samples.0.iter().filter(|sample| self.covers(sample)).count() as f64;
        let near = (50.0 - self.percentile / 2.0).clamp(0.05, 2.5);
        let goodput = goodput(&[*self], samples, self.class);
        Verdict {
            class: self.class.map(|class| class_names[usize::from(class)].clone()),
            clock: self.clock,
            percentile: self.percentile,
            limit_ms,
            value_ms,
            interval: Interval::of_positive(value_ms, &batches.iter().map(of_batch).collect::<Vec<_>>())
                .up_to(times.percentile(100.0)),
            ttft_parts: parts.between(rank(self.percentile - near), rank(self.percentile + near)),
            late_share: times.share_later_than(self.limit),
            goodput,
            error_budget_used: if goodput.share == 1.0 {
                0.0
            } else {
                100.0 * (1.0 - goodput.share) / (100.0 - self.percentile)
            },
            met: value_ms <= limit_ms,
        }
    }

    fn covers(&self, sample: &Sample) -> bool {
        self.class.is_none_or(|class| class == sample.class)
    }
}

/// Of one class, or of all requests. Where a clock has several percentiles, a request is held to
/// the highest: half of them are meant to miss a median's limit.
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
    /// `rate` is that of the point's `completed` requests.
    pub fn set_rate(&mut self, rate: f64, completed: u64) {
        self.requests_per_s = if self.requests == 0.0 { 0.0 } else { rate * self.requests / completed as f64 };
    }
}

/// Nothing if there is no objective.
pub fn all_met<'a>(verdicts: impl IntoIterator<Item = &'a Verdict>) -> Option<bool> {
    verdicts.into_iter().map(|verdict| verdict.met).reduce(|all, met| all && met)
}

impl Verdict {
    /// Its interval's safe side over its limit. Without a figure, there is no meeting it.
    pub fn strain(&self) -> f64 {
        if self.value_ms.is_nan() { f64::INFINITY } else { self.interval.high.max(self.value_ms) / self.limit_ms }
    }

    /// What it limits, such as "ttft p95".
    pub fn figure(&self) -> String {
        let class = self.class.as_ref().map_or(String::new(), |class| format!("{class}: "));
        format!("{class}{} p{}", self.clock.name(), self.percentile)
    }

    /// The objective in words, such as "ttft p95 ≤ 8 s".
    pub fn objective(&self) -> String {
        format!("{} ≤ {}", self.figure(), readable_ms(self.limit_ms))
    }
}
