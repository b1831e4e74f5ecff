//! What one provider did in a run: the attempts that it took, the tokens that it bills, and its time.

use serde::{Deserialize, Serialize};

use super::Metered;
use crate::time::Nanos;

/// Why a provider gave no whole response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    TooLong,
    RateLimit,
    QueueFull,
    Down,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Refusals {
    pub too_long: u64,
    pub rate_limit: u64,
    pub queue_full: u64,
    pub down: u64,
}

/// What one provider did in a run. The attempts and tokens cover only the counted requests.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub attempts: u64,
    pub refused: Refusals,
    pub tokens: Metered,
    /// The part of `tokens` that led to no answer.
    pub wasted: Metered,
    pub preemptions: u64,
    /// The time from the warm-up's end to the last response.
    pub seconds: f64,
    /// Each pool's usage, in the order of `Provider::pools`.
    pub pools: [PoolUsage; 2],
    /// The longest prompt that reached a replica, in tokens.
    pub longest_prompt: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PoolUsage {
    pub cold_starts: u64,
    /// The time that replicas were paid for, within `Usage::seconds`. `most_replicas` is the most that were up at once.
    pub replica_seconds: f64,
    pub most_replicas: u32,
    pub busy: Busy,
    /// The largest batch on a rank whose KV memory was full.
    pub kv_full_batch: Option<u32>,
}

/// The time of all steps, summed over the ranks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Busy {
    pub total: Nanos,
    pub prefill: Nanos,
    pub decode: Nanos,
    pub interconnect: Nanos,
    pub offload: Nanos,
    /// The time of steps in which a lack of KV memory stopped admission. These steps count in the other fields too.
    pub kv_blocked: Nanos,
}

impl Refusals {
    pub fn total(self) -> u64 {
        self.too_long + self.rate_limit + self.queue_full + self.down
    }
}

impl Usage {
    pub fn add_attempt(&mut self, tokens: Metered, refusal: Option<Refusal>, is_wasted: bool) {
        self.attempts += 1;
        self.tokens += tokens;
        if is_wasted {
            self.wasted += tokens;
        }
        match refusal {
            Some(Refusal::TooLong) => self.refused.too_long += 1,
            Some(Refusal::RateLimit) => self.refused.rate_limit += 1,
            Some(Refusal::QueueFull) => self.refused.queue_full += 1,
            Some(Refusal::Down) => self.refused.down += 1,
            None => {}
        }
    }

    /// The share of the attempts that a rate limit refused.
    pub fn rate_limited_share(&self) -> f64 {
        self.refused.rate_limit as f64 / self.attempts.max(1) as f64
    }

    /// Adds another repeat.
    pub fn merge(&mut self, other: &Self) {
        self.attempts += other.attempts;
        self.refused.too_long += other.refused.too_long;
        self.refused.rate_limit += other.refused.rate_limit;
        self.refused.queue_full += other.refused.queue_full;
        self.refused.down += other.refused.down;
        self.tokens += other.tokens;
        self.wasted += other.wasted;
        self.preemptions += other.preemptions;
        self.seconds += other.seconds;
        self.pools.iter_mut().zip(&other.pools).for_each(|(pool, other)| pool.merge(other));
        self.longest_prompt = self.longest_prompt.max(other.longest_prompt);
    }
}

impl PoolUsage {
    fn merge(&mut self, other: &Self) {
        self.cold_starts += other.cold_starts;
        self.replica_seconds += other.replica_seconds;
        self.most_replicas = self.most_replicas.max(other.most_replicas);
        self.busy.total += other.busy.total;
        self.busy.prefill += other.busy.prefill;
        self.busy.decode += other.busy.decode;
        self.busy.interconnect += other.busy.interconnect;
        self.busy.offload += other.busy.offload;
        self.busy.kv_blocked += other.busy.kv_blocked;
        self.kv_full_batch = self.kv_full_batch.max(other.kv_full_batch);
    }
}
