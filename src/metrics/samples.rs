//! What is kept of each request, and the figures of any group of them.

use super::percentiles::Sorted;
use super::summary::{Bucket, Turn, Window};
use super::{Clock, Outcome, Record, Stats};
use crate::time::Nanos;

/// The upper ends of the prompt-size buckets.
const BUCKETS: [u32; 7] = [128, 512, 2048, 8192, 32_768, 131_072, u32::MAX];
const WINDOWS: usize = 60;

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// In the order of `Clock`.
    pub clocks: [Nanos; 5],
    prompt: u32,
    /// Seconds.
    arrival: f32,
    turn: u16,
    attempts: u16,
    pub class: u8,
    pub completed: bool,
    has_tpot: bool,
}

/// Of the requests that count, but for the unfinished.
#[derive(Debug, Default)]
pub struct Samples(pub Vec<Sample>);

impl Samples {
    pub fn add(&mut self, record: &Record) {
        let tpot = record.tpot();
        self.0.push(Sample {
            clocks: [record.ttfb, record.ttft, record.ttfat, tpot.unwrap_or_default(), record.e2e],
            prompt: record.prompt,
            arrival: record.arrival.secs() as f32,
            turn: record.turn,
            attempts: record.attempts as u16,
            class: record.class,
            completed: record.outcome == Outcome::Completed,
            has_tpot: tpot.is_some(),
        });
    }

    pub fn sorted(&self, clock: Clock, chosen: impl Fn(&Sample) -> bool) -> Sorted {
        self.times(clock, chosen).into_iter().collect()
    }

    pub fn stats(&self, clock: Clock, chosen: impl Fn(&Sample) -> bool) -> Stats {
        Stats::of(self.times(clock, chosen))
    }

    fn times(&self, clock: Clock, chosen: impl Fn(&Sample) -> bool) -> Vec<Nanos> {
        let samples = self.0.iter().filter(|sample| chosen(sample) && (sample.has_tpot || clock != Clock::Tpot));
        samples.map(|sample| sample.clocks[clock as usize]).collect()
    }

    pub fn agree(&self, one: Clock, other: Clock) -> bool {
        self.0.iter().all(|sample| sample.clocks[one as usize] == sample.clocks[other as usize])
    }

    pub fn by_prompt(&self) -> Vec<Bucket> {
        let mut groups = BUCKETS.map(|_| Vec::new());
        for sample in &self.0 {
            groups[BUCKETS.partition_point(|&most| most < sample.prompt)].push(sample.clocks[Clock::Ttft as usize]);
        }
        let bounds = std::iter::once(0).chain(BUCKETS).zip(BUCKETS);
        let bucket = |((above, most), times): ((u32, u32), Vec<Nanos>)| Bucket {
            min_tokens: above + 1,
            max_tokens: most.min(crate::workload::MAX_TOKENS),
            requests: times.len(),
            ttft_all_ms: Stats::of(times),
        };
        bounds.zip(groups).filter(|(_, times)| !times.is_empty()).map(bucket).collect()
    }

    pub fn by_turn(&self) -> Vec<Turn> {
        let turns = self.0.iter().map(|sample| usize::from(sample.turn) + 1).max().unwrap_or(0);
        let turn = |(turn, group): (usize, Self)| Turn {
            turn,
            requests: group.0.len(),
            mean_prompt_tokens: group.0.iter().map(|sample| f64::from(sample.prompt)).sum::<f64>()
                / group.0.len() as f64,
            ttft_all_ms: group.stats(Clock::Ttft, |_| true),
        };
        (1..).zip(self.split(turns, |sample| sample.turn.into())).map(turn).collect()
    }

    /// Equal windows of the time of sending, from `start` to the last request.
    pub fn timeline(&self, start: Nanos) -> Vec<Window> {
        let start = start.secs();
        let width =
            (self.0.iter().map(|sample| f64::from(sample.arrival)).fold(start, f64::max) - start) / WINDOWS as f64;
        let groups =
            self.split(WINDOWS, |sample| (((f64::from(sample.arrival) - start) / width) as usize).min(WINDOWS - 1));
        let window = |(at, group): (usize, Self)| Window {
            start_s: start + width * at as f64,
            end_s: start + width * (at + 1) as f64,
            requests: group.0.len(),
            attempts: group.0.iter().map(|sample| u64::from(sample.attempts)).sum(),
            completed: group.0.iter().filter(|sample| sample.completed).count(),
            ttft_all_ms: group.stats(Clock::Ttft, |_| true),
        };
        groups.into_iter().enumerate().map(window).filter(|window| window.requests > 0).collect()
    }

    fn split(&self, count: usize, place: impl Fn(&Sample) -> usize) -> Vec<Self> {
        let mut groups: Vec<Self> = (0..count).map(|_| Self::default()).collect();
        self.0.iter().for_each(|sample| groups[place(sample)].0.push(*sample));
        groups
    }
}
