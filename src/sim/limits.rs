//! What a provider refuses: requests beyond its rate limits, or beyond the length of its queue.

use crate::time::Nanos;

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub requests_per_minute: Option<f64>,
    pub tokens_per_minute: Option<f64>,
    /// Requests that wait for each replica.
    pub queue: Option<u32>,
}

impl Limits {
    pub fn is_set(&self) -> bool {
        self.requests_per_minute.or(self.tokens_per_minute).is_some() || self.queue.is_some()
    }
}

/// A token bucket that holds a minute's allowance, starts full and refills evenly.
#[derive(Clone, Copy, Debug)]
struct Bucket {
    per_minute: f64,
    /// When it would be full again. Kept as a time, its sums are exact.
    full_at: Nanos,
}

const MINUTE: Nanos = Nanos(60_000_000_000);

impl Bucket {
    fn after(self, amount: u32, now: Nanos) -> Nanos {
        self.full_at.max(now) + Nanos((MINUTE.0 as f64 * f64::from(amount) / self.per_minute) as u64)
    }
}

/// What is left of the rate limits.
#[derive(Debug)]
pub struct Quota([Option<Bucket>; 2]);

impl Quota {
    pub fn new(limits: &Limits) -> Self {
        let bucket = |per_minute| Bucket { per_minute, full_at: Nanos::ZERO };
        Self([limits.requests_per_minute.map(bucket), limits.tokens_per_minute.map(bucket)])
    }

    /// For one request, and its prompt.
    pub fn has_room(&self, prompt: u32, now: Nanos) -> bool {
        self.0
            .iter()
            .zip([1, prompt])
            .all(|(bucket, amount)| bucket.is_none_or(|bucket| bucket.after(amount, now) <= now + MINUTE))
    }

    /// Takes so many requests and tokens.
    pub fn charge(&mut self, amounts: [u32; 2], now: Nanos) {
        for (bucket, amount) in self.0.iter_mut().zip(amounts) {
            bucket.iter_mut().for_each(|bucket| bucket.full_at = bucket.after(amount, now));
        }
    }
}
