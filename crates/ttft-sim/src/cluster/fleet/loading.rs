//! Cold starts: whether a replica has its model loaded, and how long it has been paid for.
//!
//! Turning cold needs no event. A replica is found to be cold when it is next looked at.

use crate::time::Nanos;
use crate::workload::Distribution;

#[derive(Clone, Debug)]
pub struct Loading {
    pub starts_cold: bool,
    /// The number of replicas, counted from the first, that start loaded and stay loaded.
    pub prewarmed: u32,
    /// The time from the order to load until the replica takes requests.
    pub cold_start: Distribution,
    /// The time to read memory-mapped weights. A replica's first request waits for this reading.
    pub page_in: Nanos,
    pub idle_timeout: Nanos,
}

impl Default for Loading {
    fn default() -> Self {
        Self {
            starts_cold: false,
            prewarmed: 0,
            cold_start: Distribution::default(),
            page_in: Nanos::ZERO,
            idle_timeout: Nanos::NEVER,
        }
    }
}

impl Loading {
    pub fn can_be_cold(&self) -> bool {
        self.starts_cold || self.idle_timeout != Nanos::NEVER
    }
}

/// One replica's latest period of uptime. Moments that have not been fixed yet are `Nanos::NEVER`.
#[derive(Clone, Copy, Debug)]
pub struct Uptime {
    ordered: Nanos,
    pub ready: Nanos,
    /// When the replica's first request has finished reading the weights.
    paged_in: Nanos,
    /// When the replica turns cold, unless a request comes first.
    until: Nanos,
    idle_timeout: Nanos,
}

impl Uptime {
    pub fn new(loading: &Loading, replica: u32) -> Self {
        let is_prewarmed = replica < loading.prewarmed;
        let idle_timeout = if is_prewarmed { Nanos::NEVER } else { loading.idle_timeout };
        let until = if loading.starts_cold && !is_prewarmed { Nanos::ZERO } else { idle_timeout };
        let paged_in = if is_prewarmed { Nanos::ZERO } else { Nanos::NEVER };
        Self { ordered: Nanos::ZERO, ready: Nanos::ZERO, paged_in, until, idle_timeout }
    }

    pub fn is_cold(&self, now: Nanos) -> bool {
        now >= self.until
    }

    pub fn is_ready(&self, now: Nanos) -> bool {
        self.ready <= now && !self.is_cold(now)
    }

    /// Whether the replica has never been loaded.
    pub fn is_new(&self) -> bool {
        self.until == Nanos::ZERO
    }

    pub fn load(&mut self, now: Nanos, cold_start: Nanos) {
        (self.ordered, self.ready, self.paged_in) = (now, now + cold_start, Nanos::NEVER);
        self.until = self.ready + self.idle_timeout;
    }

    /// Notes that the replica has a request, and returns when the replica can start on that request.
    pub fn occupy(&mut self, now: Nanos, page_in: Nanos) -> Nanos {
        self.until = Nanos::NEVER;
        self.paged_in = self.paged_in.min(now.max(self.ready) + page_in);
        self.paged_in.max(now)
    }

    /// Notes that the replica's last request has left. A replica that is loading goes on loading.
    pub fn vacate(&mut self, now: Nanos) {
        self.until = now.max(self.paged_in) + self.idle_timeout;
    }

    pub fn stop(&mut self, now: Nanos) {
        self.until = now;
    }

    /// How much of the uptime lies between `from` and `to`.
    pub fn between(&self, from: Nanos, to: Nanos) -> Nanos {
        let from = from.max(self.ordered);
        self.until.min(to).max(from) - from
    }
}
