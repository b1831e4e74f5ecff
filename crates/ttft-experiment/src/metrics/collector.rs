//! Gathers a point's records over its repeats, keeping only what the summary needs.

use indexmap::IndexMap;
use ttft_sim::record::{Busy, Outcome, Record};
use ttft_sim::time::Nanos;
use ttft_sim::workload::{Arrivals, Workload};

use super::objective::{self, Objective};
use super::parts::{PartSums, PartsByTtft};
use super::samples::Sample;
use super::summary::{ClassSummary, Counts, Summary, TailRatio, Tasks, Tokens};
use super::throughput::Meter;
use super::{Batch, CacheSaving, Clock, Cost, Intervals, Log, Stats, StepShares, Verdict};

/// Points of the curve that the CDF and the histogram are drawn from.
const CURVE_POINTS: usize = 2000;

pub struct Collector<'a> {
    workload: &'a Workload,
    log: Log,
    totals: Totals,
    /// The totals of each named class.
    classes: Vec<Totals>,
    meter: Meter,
    /// The duration of each task, if the workload has conversations.
    task_times: Option<Vec<Nanos>>,
    abandoned_tasks: u64,
}

#[derive(Debug, Default)]
struct Totals {
    counts: Counts,
    tokens: Tokens,
    parts: PartSums,
    parts_by_ttft: PartsByTtft,
}

impl<'a> Collector<'a> {
    pub fn new(workload: &'a Workload) -> Self {
        Self {
            workload,
            log: Log::default(),
            totals: Totals::default(),
            classes: workload.class_names.iter().map(|_| Totals::default()).collect(),
            meter: Meter::default(),
            task_times: workload.contents.has_conversations().then(Vec::new),
            abandoned_tasks: 0,
        }
    }

    /// Adds a record, and returns whether its request counts. Requests of the warm-up do not count.
    pub fn add(&mut self, record: &Record) -> bool {
        let warmup = self.workload.warmup;
        self.meter.add(record, warmup);
        if record.arrival < warmup {
            return false;
        }
        self.totals.add(record);
        if let Some(class) = self.classes.get_mut(usize::from(record.class)) {
            class.add(record);
        }
        if record.outcome != Outcome::Unfinished {
            self.log.add(record);
        }
        self.abandoned_tasks += u64::from(record.is_abandoned && record.task_start >= warmup);
        if let Some(times) = &mut self.task_times {
            times.extend(record.task_time.filter(|_| record.task_start >= warmup));
        }
        true
    }

    pub fn end_repeat(&mut self) {
        self.log.end_repeat();
        self.meter.end_repeat(self.workload);
    }

    /// Works out the figures that follow from the requests alone. `study` fills in the providers' figures.
    pub fn summarize(self, itl_ms: Stats, objectives: &[Objective], follows_script: bool) -> Summary {
        let (samples, Totals { counts, tokens, parts, .. }) = (&self.log.all(), &self.totals);
        let (counts, tokens, parts) = (*counts, *tokens, parts.mean());
        let (ttft_curve, ttft_all) = {
            let times = samples.sorted(Clock::Ttft, |_| true);
            (times.thinned(CURVE_POINTS), times.stats())
        };
        let (whole, batches) = (samples.batch(Some(ttft_all)), self.log.batches(follows_script));
        let batch_figures: Vec<Batch> = batches.iter().map(|batch| batch.batch(None)).collect();
        let [ttfb, ttft, ttfat, tpot, e2e] = Clock::ALL.map(|clock| {
            let all = whole.clocks[clock as usize];
            (if counts.lost() == 0 { all } else { samples.stats(clock, |sample| sample.completed) }, all)
        });
        let parts_around = |percentile: f64, from: f64, to: f64| {
            let requests = if percentile.is_finite() { samples.0.len() as f64 } else { 0.0 };
            self.totals.parts_by_ttft.between(from * requests, to * requests)
        };
        // Two cases take their intervals from whole repeats. A trace's bursts are not chance, so a trace is judged as
        // it is. An objective's window lies in just one stretch of a run.
        let is_trace = matches!(self.workload.arrivals, Arrivals::Trace(_));
        let repeats = self.log.batches(true);
        let judge = |objective: &Objective| {
            let totals = objective.class.map_or(&self.totals, |class| &self.classes[usize::from(class)]);
            let by_luck = if is_trace || objective.window != Nanos::NEVER { &repeats } else { &batches };
            objective.judge(samples, by_luck, &totals.parts_by_ttft, self.workload)
        };
        let slo: Vec<Verdict> = objectives.iter().map(judge).collect();
        let tasks = match &self.task_times {
            Some(times) => Tasks {
                ended: times.len() as u64,
                completed: times.iter().filter(|&&time| time != Nanos::NEVER).count() as u64,
                abandoned: self.abandoned_tasks,
                e2e_all_ms: Stats::of(times.clone()),
            },
            None => Tasks {
                ended: counts.offered - counts.unfinished,
                completed: counts.completed,
                abandoned: counts.abandoned,
                e2e_all_ms: e2e.1,
            },
        };
        Summary {
            requests: counts,
            tokens,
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
            intervals: Intervals::new(&whole, &batch_figures),
            ttft_parts_ms: parts,
            ttft_median_parts_ms: parts_around(ttft.1.p50, 0.45, 0.55),
            ttft_tail_parts_ms: parts_around(ttft.1.p95, 0.925, 0.975),
            ttft_by_prompt: samples.by_prompt(),
            ttft_by_turn: if self.task_times.is_some() { samples.by_turn() } else { Vec::new() },
            timeline: if follows_script { samples.timeline(self.workload.warmup) } else { Vec::new() },
            tasks,
            throughput: self.meter.by_completion(),
            throughput_by_sending: self.meter.by_sending(),
            user_tokens_per_s: 1e3 / tpot.0.p50,
            lead_in_s: f64::NAN,
            utilization: f64::NAN,
            bound: None,
            step_shares: StepShares::of(&Busy::default()),
            abandoned_gpu_share: f64::NAN,
            gpus: 0,
            cost: Cost::default(),
            cache_saving: CacheSaving::default(),
            pools: Vec::new(),
            providers: IndexMap::new(),
            slo_met: objective::all_met(&slo),
            goodput: objective::goodput(objectives, samples, None),
            classes: self.class_summaries(objectives, &slo),
            slo,
            warnings: Vec::new(),
            ttft_curve,
            whole,
            batches: batch_figures,
            start_effect: if follows_script { None } else { self.log.start_effect() },
            last_arrival_s: samples.last_arrival(),
            end_s: f64::NAN,
        }
    }

    fn class_summaries(&self, objectives: &[Objective], slo: &[Verdict]) -> IndexMap<String, ClassSummary> {
        let summary = |(class, (name, totals)): (u8, (&String, &Totals))| {
            let stats = |clock| {
                let counts = |sample: &Sample| sample.class == class && (sample.completed || clock != Clock::Tpot);
                self.log.all().stats(clock, counts)
            };
            let [ttfb_all_ms, ttft_all_ms, ttfat_all_ms, tpot_ms, e2e_all_ms] = Clock::ALL.map(stats);
            let summary = ClassSummary {
                requests: totals.counts,
                tokens: totals.tokens,
                ttfb_all_ms,
                ttft_all_ms,
                ttfat_all_ms,
                tpot_ms,
                e2e_all_ms,
                ttft_parts_ms: totals.parts.mean(),
                slo_met: objective::all_met(slo.iter().filter(|verdict| verdict.class.as_ref() == Some(name))),
                goodput: objective::goodput(objectives, &self.log.all(), Some(class)),
            };
            (name.clone(), summary)
        };
        (0..).zip(self.workload.class_names.iter().zip(&self.classes)).map(summary).collect()
    }
}

impl Totals {
    fn add(&mut self, record: &Record) {
        let Self { counts, tokens, parts, parts_by_ttft } = self;
        if record.ttft != Nanos::NEVER {
            parts_by_ttft.add(record.ttft, &record.parts);
        }
        counts.offered += 1;
        counts.attempts += u64::from(record.attempts);
        counts.reasoning_cut += u64::from(record.reasoning_cut);
        counts.fell_back += u64::from(record.fell_back);
        counts.preemptions += u64::from(record.preemptions);
        *match record.outcome {
            Outcome::Completed => &mut counts.completed,
            Outcome::Rejected => &mut counts.rejected,
            Outcome::TimedOut => &mut counts.timed_out,
            Outcome::Failed => &mut counts.failed,
            Outcome::Unanswered => &mut counts.unanswered,
            Outcome::Unfinished => &mut counts.unfinished,
        } += 1;
        tokens.wasted_output += u64::from(record.wasted);
        tokens.wasted_prompt += u64::from(record.wasted_prompt);
        if record.is_abandoned {
            counts.abandoned += 1;
            tokens.abandoned_output += u64::from(record.wasted);
            tokens.abandoned_prompt += u64::from(record.wasted_prompt);
        }
        if record.outcome == Outcome::Completed {
            counts.cut_short += u64::from(record.cut_short);
            counts.cache_hits += u64::from(record.cached > 0);
            tokens.prompt += u64::from(record.prompt);
            tokens.prompt_of_hits += if record.cached > 0 { record.prompt.into() } else { 0 };
            tokens.cached += u64::from(record.cached);
            tokens.reasoning += u64::from(record.reasoning);
            tokens.answer += u64::from(record.answer);
            parts.add(&record.parts);
        }
    }
}
