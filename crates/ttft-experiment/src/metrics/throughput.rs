//! Rates, over a window that leaves out a run's empty start and its drain.

use serde::{Deserialize, Serialize};
use ttft_sim::record::{Outcome, Record};
use ttft_sim::time::Nanos;
use ttft_sim::workload::{Arrivals, Workload};

use crate::Sampling;

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Throughput {
    pub requests_per_s: f64,
    pub output_tokens_per_s: f64,
    /// The length of the window, summed over the repeats.
    pub window_s: f64,
}

/// The requests that were completed in a window, their output tokens, and the window's length.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    requests: u64,
    tokens: u64,
    window: Nanos,
}

/// Measures throughput. The meter also sees the requests of the warm-up, because they can finish inside the window.
#[derive(Debug, Default)]
pub struct Meter {
    /// When each request of the repeat in progress completed, and its output tokens.
    completions: Vec<(Nanos, u32)>,
    /// When the repeat's first and last tasks began, and when its last request was sent.
    arrivals: Option<[Nanos; 3]>,
    quickest: Option<Nanos>,
    /// The two tallies, each summed over all repeats.
    by_sending: Tally,
    by_completion: Tally,
}

impl Meter {
    pub fn add(&mut self, record: &Record, warmup: Nanos) {
        let [first, last, sent] = self.arrivals.unwrap_or([record.task_start; 3]);
        self.arrivals = Some([first.min(record.task_start), last.max(record.task_start), sent.max(record.arrival)]);
        if record.outcome == Outcome::Completed {
            self.completions.push((record.arrival + record.e2e, record.outputs()));
            self.quickest = Some(self.quickest.map_or(record.e2e, |quickest| quickest.min(record.e2e)));
            // The first task opens the window, and is not counted in it.
            if record.task > 0 && record.task_start >= warmup {
                self.by_sending.add(record.outputs());
            }
        }
    }

    /// Adds a repeat to both tallies. Each window lasts for as long as tasks kept beginning. In an open loop, the
    /// window of completions starts later by the quickest response, since nothing can finish sooner. A burst has no
    /// steady part, because most of its requests finish after it. So a burst is measured to its last completion.
    pub fn end_repeat(&mut self, workload: &Workload, sampling: Sampling) {
        let completions = std::mem::take(&mut self.completions);
        let (Some([first, last, sent]), quickest) = (self.arrivals.take(), self.quickest.take()) else { return };
        let start = first.max(sampling.counts_from);
        self.by_sending.window += last.max(start) - start;

        let lag = quickest.filter(|_| !matches!(workload.arrivals, Arrivals::Closed { .. })).unwrap_or_default();
        let inside =
            |(from, to): (Nanos, Nanos)| completions.iter().filter(move |(time, _)| from < *time && *time <= to);
        let stop = if sampling.drains { Nanos::NEVER } else { workload.duration };
        let steady = ((first + lag).max(start), (last + lag).min(stop));
        let whole = (start, completions.iter().fold(sent, |end, (time, _)| end.max(*time)));
        let (from, to) = if 2 * inside(steady).count() <= inside(whole).count() { whole } else { steady };
        self.by_completion.window += to.max(from) - from;
        inside((from, to)).for_each(|&(_, tokens)| self.by_completion.add(tokens));
    }

    /// Counts the requests of the tasks that began in the window, however late those requests completed.
    /// This count is right for a fleet that keeps up, and the run then need not outlast its longest response.
    pub fn by_sending(&self) -> Throughput {
        self.by_sending.rates()
    }

    /// Counts the requests that completed in the window.
    pub fn by_completion(&self) -> Throughput {
        self.by_completion.rates()
    }
}

impl Tally {
    fn add(&mut self, tokens: u32) {
        self.requests += 1;
        self.tokens += u64::from(tokens);
    }

    fn rates(self) -> Throughput {
        let window_s = self.window.secs();
        Throughput {
            requests_per_s: self.requests as f64 / window_s,
            output_tokens_per_s: self.tokens as f64 / window_s,
            window_s,
        }
    }
}
