//! Gathers a point's records over its repeats, keeping only what the summary needs.

use super::parts::PartsByTtft;
use super::percentiles::Sorted;
use super::summary::{Bucket, Counts, Summary, TailRatio, Tokens};
use super::throughput::Meter;
use super::{Clock, MeanParts, Objective, Outcome, Record, Stats, Verdict};
use crate::time::Nanos;
use crate::workload::Workload;

/// Points of the curve that the CDF and the histogram are drawn from.
const CURVE_POINTS: usize = 2000;
/// The upper ends of the prompt-size buckets.
const BUCKETS: [u32; 7] = [128, 512, 2048, 8192, 32_768, 131_072, u32::MAX];

/// A request's clocks, in the order of `Clock`.
#[derive(Debug)]
struct Sample {
    clocks: [Nanos; 5],
    prompt: u32,
    completed: bool,
    has_tpot: bool,
}

pub struct Collector<'a> {
    workload: &'a Workload,
    samples: Vec<Sample>,
    counts: Counts,
    tokens: Tokens,
    parts: MeanParts,
    parts_by_ttft: PartsByTtft,
    meter: Meter,
}

impl<'a> Collector<'a> {
    pub fn new(workload: &'a Workload) -> Self {
        Self {
            workload,
            samples: Vec::new(),
            counts: Counts::default(),
            tokens: Tokens::default(),
            parts: MeanParts::default(),
            parts_by_ttft: PartsByTtft::default(),
            meter: Meter::default(),
        }
    }

    /// Returns whether the request counts, which those of the warm-up do not.
    pub fn add(&mut self, record: &Record) -> bool {
        self.meter.add(record, self.workload.warmup);
        if record.arrival < self.workload.warmup {
            return false;
        }
        self.count(record);
        if record.ttft != Nanos::NEVER {
            self.parts_by_ttft.add(record.ttft, &record.parts);
        }
        if record.outcome != Outcome::Unfinished {
            let tpot = record.tpot();
            self.samples.push(Sample {
                clocks: [record.ttfb, record.ttft, record.ttfat, tpot.unwrap_or_default(), record.e2e],
                prompt: record.prompt,
                completed: record.outcome == Outcome::Completed,
                has_tpot: tpot.is_some(),
            });
        }
        true
    }

    pub fn end_repeat(&mut self) {
        self.meter.end_repeat(self.workload);
    }

    /// The summary, but for its utilization and its warnings.
    pub fn summarize(self, itl_ms: Stats, objectives: &[Objective], gpus: u64) -> Summary {
        let mut slo: Vec<Verdict> = Vec::new();
        let mut ttft_curve = Vec::new();
        let [ttfb, ttft, ttfat, tpot, e2e] = Clock::ALL.map(|clock| {
            let all = self.sorted(clock, |_| true);
            slo.extend(
                objectives.iter().filter(|objective| objective.clock == clock).map(|objective| objective.judge(&all)),
            );
            if clock == Clock::Ttft {
                ttft_curve = all.thinned(CURVE_POINTS);
            }
            let all = all.stats();
            (if self.counts.lost() == 0 { all } else { self.sorted(clock, |sample| sample.completed).stats() }, all)
        });
        let parts_around = |percentile: f64, from: f64, to: f64| {
            let requests = if percentile.is_finite() { self.samples.len() as f64 } else { 0.0 };
            self.parts_by_ttft.between(from * requests, to * requests)
        };
        Summary {
            requests: self.counts,
            tokens: self.tokens,
            ttft_ms: ttft.0,
            ttfb_ms: ttfb.0,
            ttfat_ms: ttfat.0,
            tpot_ms: tpot.0,
            itl_ms,
            e2e_ms: e2e.0,
            ttft_all_ms: ttft.1,
            ttfb_all_ms: ttfb.1,
            ttfat_all_ms: ttfat.1,
            e2e_all_ms: e2e.1,
            tail_ratio: TailRatio { p95_p50: ttft.1.p95 / ttft.1.p50, p99_p50: ttft.1.p99 / ttft.1.p50 },
            ttft_parts_ms: self.parts,
            ttft_median_parts_ms: parts_around(ttft.1.p50, 0.45, 0.55),
            ttft_tail_parts_ms: parts_around(ttft.1.p95, 0.925, 0.975),
            ttft_by_prompt: self.buckets(),
            throughput: self.meter.by_completion(),
            throughput_by_sending: self.meter.by_sending(),
            utilization: f64::NAN,
            gpus,
            slo_met: (!slo.is_empty()).then(|| slo.iter().all(|verdict| verdict.met)),
            slo,
            warnings: Vec::new(),
            ttft_curve,
        }
    }

    fn count(&mut self, record: &Record) {
        let (counts, tokens) = (&mut self.counts, &mut self.tokens);
        counts.offered += 1;
        counts.attempts += 1;
        counts.preemptions += u64::from(record.preemptions);
        *match record.outcome {
            Outcome::Completed => &mut counts.completed,
            Outcome::Rejected => &mut counts.rejected,
            Outcome::TimedOut => &mut counts.timed_out,
            Outcome::Unanswered => &mut counts.unanswered,
            Outcome::Unfinished => &mut counts.unfinished,
        } += 1;
        if record.outcome == Outcome::Completed {
            counts.cut_short += u64::from(record.cut_short);
            tokens.prompt += u64::from(record.prompt);
            tokens.cached += u64::from(record.cached);
            tokens.reasoning += u64::from(record.reasoning);
            tokens.answer += u64::from(record.answer);
            self.parts.add(&record.parts);
        } else if record.outcome != Outcome::Unfinished {
            tokens.wasted += u64::from(record.outputs());
        }
    }

    fn sorted(&self, clock: Clock, chosen: impl Fn(&Sample) -> bool) -> Sorted {
        let samples = self.samples.iter().filter(|sample| chosen(sample) && (sample.has_tpot || clock != Clock::Tpot));
        samples.map(|sample| sample.clocks[clock as usize]).collect()
    }

    fn buckets(&self) -> Vec<Bucket> {
        let lower_ends = std::iter::once(0).chain(BUCKETS);
        let buckets = lower_ends.zip(BUCKETS).map(|(above, max_tokens)| {
            let times = self.sorted(Clock::Ttft, |sample| above < sample.prompt && sample.prompt <= max_tokens);
            let max_tokens = max_tokens.min(crate::workload::MAX_TOKENS);
            Bucket { min_tokens: above + 1, max_tokens, requests: times.len(), ttft_all_ms: times.stats() }
        });
        buckets.filter(|bucket| bucket.requests > 0).collect()
    }
}
