//! What a trace is like, for `ttft show`.

use rustc_hash::FxHashMap;
use serde::Serialize;
use ttft_sim::time::Nanos;
use ttft_sim::workload::busiest_minute;

use super::{Row, TraceFile};
use ttft_experiment::metrics::interpolated;

const STRETCHES: u64 = 12;
const MINUTE: Nanos = Nanos(60_000_000_000);

/// Statistics of a trace. A figure that needs times is NaN if the trace has none.
#[derive(Debug, Serialize)]
pub struct Description {
    pub format: &'static str,
    pub columns: Vec<String>,
    pub requests: usize,
    pub skipped_rows: usize,
    pub start_s: f64,
    pub end_s: f64,
    /// Requests a second: the mean, and that of the busiest minute.
    pub rate: f64,
    pub peak_rate: f64,
    /// The coefficient of variation of the gaps between requests, and the `workload.burstiness` that gives the same.
    pub gap_cv: f64,
    pub burstiness: f64,
    /// The rate in each of several stretches of equal length.
    pub rate_over_time: Vec<Stretch>,
    pub prompt_tokens: Lengths,
    pub reasoning_tokens: Lengths,
    pub answer_tokens: Lengths,
    /// The share of all prompt tokens that one cache without limits would find; NaN if the trace does not say.
    pub best_hit_rate: f64,
}

#[derive(Debug, Serialize)]
pub struct Stretch {
    pub start_s: f64,
    pub rate: f64,
}

#[derive(Debug, Serialize)]
pub struct Lengths {
    pub mean: f64,
    pub min: f64,
    pub p10: f64,
    pub p50: f64,
    pub p90: f64,
    pub p95: f64,
    pub p99: f64,
    pub max: f64,
}

impl TraceFile {
    /// Describes some of the trace's rows, which must be in order, on a clock that runs `speedup` times as fast.
    pub fn describe(&self, rows: &[Row], speedup: f64) -> Description {
        let (first, last) = (rows[0].arrival, rows[rows.len() - 1].arrival);
        let (span, gaps) = (last - first, (rows.len() - 1) as f64);
        let seconds = |time: Nanos| if self.has_times { time.secs() / speedup } else { f64::NAN };
        let rate = if span == Nanos::ZERO { f64::NAN } else { gaps / seconds(span) };
        let squares: f64 =
            rows.windows(2).map(|pair| (seconds(pair[1].arrival - pair[0].arrival) * rate - 1.0).powi(2)).sum();
        let before = |stretch: u64| {
            rows.partition_point(|row| stretch == STRETCHES || row.arrival < first + span.share(stretch, STRETCHES))
        };
        let stretch = |at: u64| Stretch {
            start_s: seconds(first + span.share(at, STRETCHES)),
            rate: (before(at + 1) - before(at)) as f64 * STRETCHES as f64 / seconds(span),
        };
        let minute = Nanos::from_f64(MINUTE.0 as f64 * speedup);
        Description {
            format: self.format.name(),
            columns: self.columns.clone(),
            requests: self.with_turns(rows).count(),
            skipped_rows: self.skipped.0,
            start_s: seconds(first),
            end_s: seconds(last),
            rate,
            peak_rate: if span >= minute { busiest_minute(rows, speedup) as f64 / MINUTE.secs() } else { f64::NAN },
            gap_cv: (squares / gaps).sqrt(),
            burstiness: gaps / squares,
            rate_over_time: (0..STRETCHES).filter(|_| rate.is_finite()).map(stretch).collect(),
            prompt_tokens: lengths(self.with_turns(rows).map(|row| row.prompt)),
            reasoning_tokens: lengths(self.with_turns(rows).map(|row| row.reasoning)),
            answer_tokens: lengths(self.with_turns(rows).map(|row| row.answer)),
            best_hit_rate: if self.has_prefixes || self.has_cached { self.best_hit_rate(rows) } else { f64::NAN },
        }
    }

    /// The share of the prompt tokens that one cache without limits would find.
    /// A prompt's last token is always computed.
    fn best_hit_rate(&self, rows: &[Row]) -> f64 {
        let mut known = FxHashMap::default();
        let hits = self.with_turns(rows).map(|row| {
            let extra = &self.extras[row.extra as usize];
            let found = extra.prefix.iter().map(|segment| {
                let end = known.entry(segment.prefix_id.0).or_insert(0);
                std::mem::replace(end, segment.end.max(*end)).min(segment.end)
            });
            u64::from(found.fold(extra.cached, u32::max).min(row.prompt - 1))
        });
        hits.sum::<u64>() as f64 / self.with_turns(rows).map(|row| u64::from(row.prompt)).sum::<u64>() as f64
    }
}

fn lengths(tokens: impl Iterator<Item = u32>) -> Lengths {
    let mut tokens: Vec<u32> = tokens.collect();
    tokens.sort_unstable();
    let at = |share: f64| interpolated(tokens.len(), 100.0 * share, |place| tokens[place].into());
    let [min, p10, p50, p90, p95, p99, max] = [0.0, 0.1, 0.5, 0.9, 0.95, 0.99, 1.0].map(at);
    let mean = tokens.iter().map(|&tokens| u64::from(tokens)).sum::<u64>() as f64 / tokens.len() as f64;
    Lengths { mean, min, p10, p50, p90, p95, p99, max }
}
