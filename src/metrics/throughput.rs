//! Rates, over a window that leaves out a run's empty start and its drain.

use serde::Serialize;

use super::{Outcome, Record};
use crate::time::Nanos;
use crate::workload::{Arrivals, Workload};

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Throughput {
    pub requests_per_s: f64,
    pub output_tokens_per_s: f64,
    /// The length of the window, summed over the repeats.
    pub window_s: f64,
}

/// Sees every request of a run, those of the warm-up too: they finish inside the window.
#[derive(Debug, Default)]
pub struct Meter {
    /// Of the repeat in progress: when each request completed, and its output tokens.
    completions: Vec<(Nanos, u32)>,
    arrivals: Option<(Nanos, Nanos)>,
    quickest: Option<Nanos>,
    /// Of the repeats so far.
    requests: u64,
    tokens: u64,
    window: Nanos,
}

impl Meter {
    pub fn add(&mut self, record: &Record) {
        let (first, last) = self.arrivals.unwrap_or((record.arrival, record.arrival));
        self.arrivals = Some((first.min(record.arrival), last.max(record.arrival)));
        if record.outcome == Outcome::Completed {
            self.completions.push((record.arrival + record.e2e, record.outputs()));
            self.quickest = Some(self.quickest.map_or(record.e2e, |quickest| quickest.min(record.e2e)));
        }
    }

    /// The window lasts as long as the arrivals did. An open loop's starts later by the quickest
    /// response, since nothing can finish sooner. A burst, most of which finishes after the last
    /// arrival, has no steady part, and is measured to its last completion.
    pub fn end_repeat(&mut self, workload: &Workload) {
        let completions = std::mem::take(&mut self.completions);
        let (Some((first, last)), quickest) = (self.arrivals.take(), self.quickest.take()) else { return };
        let lag = quickest.filter(|_| !matches!(workload.arrivals, Arrivals::Closed { .. })).unwrap_or_default();
        let inside =
            |(from, to): (Nanos, Nanos)| completions.iter().filter(move |(time, _)| from < *time && *time <= to);
        let stop = if workload.drain { Nanos::NEVER } else { workload.duration };
        let steady = ((first + lag).max(workload.warmup), (last + lag).min(stop));
        let whole = (first.max(workload.warmup), completions.iter().fold(last, |end, (time, _)| end.max(*time)));
        let is_burst = 2 * inside(steady).count() <= inside(whole).count();
        let (from, to) = if is_burst { whole } else { steady };
        self.window += to.max(from) - from;
        self.requests += inside((from, to)).count() as u64;
        self.tokens += inside((from, to)).map(|&(_, tokens)| u64::from(tokens)).sum::<u64>();
    }

    pub fn throughput(&self) -> Throughput {
        let window_s = self.window.secs();
        Throughput {
            requests_per_s: self.requests as f64 / window_s,
            output_tokens_per_s: self.tokens as f64 / window_s,
            window_s,
        }
    }
}
