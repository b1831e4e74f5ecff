//! Readings of the first provider at even intervals. Readings are taken between events, and change no result.

use crate::time::Nanos;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    pub time: Nanos,
    /// Requests on all replicas that are not in a batch.
    pub waiting: u32,
    /// Each pool's replicas that are loaded and take requests.
    pub serving: [u32; 2],
    /// The serving and draining replicas of the pool that decodes.
    /// `running` counts the requests in their batches, and `kv_blocks` counts the blocks that their requests hold.
    pub decoding_replicas: u32,
    pub running: u32,
    pub kv_blocks: u64,
}

#[derive(Debug)]
pub struct Gauges {
    every: Nanos,
    until: Nanos,
    pub(super) next: Nanos,
    pub readings: Vec<Reading>,
}

impl Gauges {
    pub fn none() -> Self {
        Self { every: Nanos::NEVER, until: Nanos::ZERO, next: Nanos::NEVER, readings: Vec::new() }
    }

    /// Plans about `count` readings, from the start to `until`.
    pub fn new(count: u64, until: Nanos) -> Self {
        let every = Nanos((until.0 / count).max(1));
        Self { every, until, next: Nanos(every.0 / 2), readings: Vec::new() }
    }

    pub(super) fn add(&mut self, reading: Reading) {
        self.readings.push(reading);
        self.next = Some(self.next + self.every).filter(|&next| next <= self.until).unwrap_or(Nanos::NEVER);
    }
}
