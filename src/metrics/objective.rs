//! Service-level objectives.

use serde::Serialize;

use super::percentiles::Sorted;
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
    pub clock: Clock,
    pub percentile: f64,
    pub limit: Nanos,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Verdict {
    pub clock: Clock,
    pub percentile: f64,
    pub limit_ms: f64,
    pub value_ms: f64,
    /// The share of the requests that took longer than the limit, or never got there.
    pub late_share: f64,
    pub met: bool,
}

impl Objective {
    /// An objective with no request to judge it by is not met.
    pub fn judge(&self, times: &Sorted) -> Verdict {
        let (limit_ms, value_ms) = (self.limit.ms(), times.percentile(self.percentile));
        let late_share = times.share_later_than(self.limit);
        Verdict {
            clock: self.clock,
            percentile: self.percentile,
            limit_ms,
            value_ms,
            late_share,
            met: value_ms <= limit_ms,
        }
    }
}

impl Verdict {
    /// The objective in words, such as "ttft p95 ≤ 8 s".
    pub fn objective(&self) -> String {
        format!("{} p{} ≤ {}", self.clock.name(), self.percentile, readable_ms(self.limit_ms))
    }
}
