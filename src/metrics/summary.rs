//! The figures of one point, in the shape that `summary.json` has them.

use serde::Serialize;

use super::throughput::Throughput;
use super::{MeanParts, Stats, Verdict, Warning};

#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub requests: Counts,
    pub tokens: Tokens,
    /// Over completed requests.
    pub ttft_ms: Stats,
    pub ttfb_ms: Stats,
    pub ttfat_ms: Stats,
    pub tpot_ms: Stats,
    pub itl_ms: Stats,
    pub e2e_ms: Stats,
    /// Over all but the unfinished.
    pub ttft_all_ms: Stats,
    pub ttfb_all_ms: Stats,
    pub ttfat_all_ms: Stats,
    pub e2e_all_ms: Stats,
    pub tail_ratio: TailRatio,
    pub ttft_parts_ms: MeanParts,
    /// Over the requests from p45 to p55, and from p92.5 to p97.5.
    pub ttft_median_parts_ms: MeanParts,
    pub ttft_tail_parts_ms: MeanParts,
    pub ttft_by_prompt: Vec<Bucket>,
    pub throughput: Throughput,
    /// Takes its place once the fleet is known to keep up.
    #[serde(skip)]
    pub throughput_by_sending: Throughput,
    pub utilization: f64,
    pub gpus: u64,
    pub slo_met: Option<bool>,
    pub slo: Vec<Verdict>,
    pub warnings: Vec<Warning>,
    /// TTFTs in rising order, each standing for an equal share of the requests: for the plots.
    #[serde(skip)]
    pub ttft_curve: Vec<f32>,
}

impl Summary {
    pub fn warns_of(&self, codes: &[&str]) -> bool {
        self.warnings.iter().any(|warning| codes.contains(&warning.code))
    }

    /// Whether the objectives were met, and not just because the run was short.
    pub fn is_safely_met(&self) -> bool {
        self.slo_met == Some(true)
            && !self.warns_of(&["overloaded"])
            && 20 * self.requests.unfinished <= self.requests.offered
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Counts {
    pub offered: u64,
    pub completed: u64,
    pub rejected: u64,
    pub timed_out: u64,
    pub failed: u64,
    pub unanswered: u64,
    pub unfinished: u64,
    pub attempts: u64,
    pub fell_back: u64,
    pub preemptions: u64,
    /// Completed requests whose answer the context cut short.
    pub cut_short: u64,
}

impl Counts {
    /// Requests that ended without an answer.
    pub fn lost(&self) -> u64 {
        self.offered - self.completed - self.unfinished
    }
}

/// Of completed requests, but for `wasted`.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Tokens {
    pub prompt: u64,
    pub cached: u64,
    pub reasoning: u64,
    pub answer: u64,
    /// Generated for requests that timed out or never answered.
    pub wasted: u64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct TailRatio {
    pub p95_p50: f64,
    pub p99_p50: f64,
}

/// The requests whose prompts have from `min_tokens` to `max_tokens`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Bucket {
    pub min_tokens: u32,
    pub max_tokens: u32,
    pub requests: usize,
    pub ttft_all_ms: Stats,
}
